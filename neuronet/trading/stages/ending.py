"""How a job ends: it writes its report, and its results are told in a few lines."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neuronet.trading.outcome import Result
from neuronet.trading.runs.folder import PAGE, read_figures
from neuronet.trading.watcher import Watcher


@dataclass(frozen=True, repr=False)
class Outcome:
    folder: Path
    report: dict[str, Any]  # report.json
    result: Result | None  # the trades, curves and decisions; None if the nets only forecast

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    def __repr__(self) -> str:
        return f"<Outcome: {self.page}>"


def reported(folder: Path, report: Mapping[str, Any], result: Result | None) -> Outcome:
    from neuronet.trading.report import write_report  # matplotlib is slow to import

    write_report(folder, report, result)
    return Outcome(folder, read_figures(folder), result)


def say_outcome(watcher: Watcher, outcome: Outcome) -> None:
    report = outcome.report
    if "mse" in report.get("forecast", {}):
        say_errors(watcher, report, "The forecast's mean squared error")
    if trading := report.get("trading"):
        factor = trading["profit_factor"]
        rows = {"net profit": f"{trading['net_profit']:+,.2f}", "trades": f"{trading['trades']:,}"}
        rows["profit factor"] = "none" if factor is None else f"{factor:.2f}"
        _say_rows(watcher, f"Trading {_tested_on(report)}", rows)
        watcher.say(trading["luck"]["sentence"])
    watcher.say(f"Report: {outcome.page}")


def say_errors(watcher: Watcher, report: Mapping[str, Any], subject: str) -> None:
    """The forecast's, beside those of its baselines."""
    errors = {report["settings"]["model"]: report["forecast"]["mse"], **report["forecast"]["baselines"]}
    rows = {name.replace("_", " "): f"{error:.3f}" for name, error in errors.items()}
    _say_rows(watcher, f"{subject} {_tested_on(report)} (lower is better)", rows)


def _say_rows(watcher: Watcher, title: str, rows: Mapping[str, str]) -> None:
    watcher.say(f"\n{title}")
    for name, value in rows.items():
        watcher.say(f"  {name:<24}{value:>10}")


def _tested_on(report: Mapping[str, Any]) -> str:
    return f"on the {'synthetic ' if report['settings']['synthetic'] else ''}test period"
