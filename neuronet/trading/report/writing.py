"""Puts the report together and writes its files."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from types import NoneType
from typing import Any

import jinja2
import pandas as pd

from neuronet.arguments import require_type
from neuronet.files import FilePath, make_folder, replacing
from neuronet.trading.outcome import Result
from neuronet.trading.report import trading, training
from neuronet.trading.report.blocks import Section, Table, cell, image_address
from neuronet.trading.report.settings import runs_section, settings_tables
from neuronet.trading.runs.folder import DECISIONS, FIGURES, PAGE, TRADES
from neuronet.trading.tester.luck import luck
from neuronet.trading.tester.statistics import summary


def write_report(
    folder: FilePath,
    report: Mapping[str, Any] | None = None,
    result: Result | None = None,
    sections: Sequence[Section] = (),
) -> Path:
    """Writes the report's files, replacing any that are there, and returns the page's path.

    report.json holds `report` and, under "trading", the figures of `result`. It goes last, so a folder that has one is
    complete. The page shows the report's settings, forecast, epochs, curves and runs, and then `sections`.
    """
    require_type("The report", report, (Mapping, NoneType), "a dict, and a result must be given as result=")
    require_type("The result", result, (Result, NoneType), "what backtest returns")
    require_type("The sections", sections, (list, tuple), "a list")
    for section in sections:
        require_type("A section", section, Section, "a Section")
    folder, report = make_folder(folder), dict(report or {})
    settings = {name: value for name, value in report.get("settings", {}).items() if name != "terms" or not result}
    forecast = report.get("forecast") or {}
    page: dict[str, Any] = {"settings": settings}
    first, tables = [], settings_tables(settings)
    if result:
        chance = luck(result)
        figures = report["trading"] = summary(result, chance)
        first = trading.trading_sections(result, figures, chance)
        tables.insert(1, trading.terms_table(result))
        page |= {"verdict": chance.sentence, "edge": chance.edge, "headline": trading.headline(figures)}
        page |= {"symbol": result.terms.symbol, "tested": result.curve.index[[0, -1]]}
    elif "mse" in forecast:
        page["headline"] = training.forecast_headline(forecast)
    runs = runs_section(report.get("runs", ()))
    ordered = [*first[:1], runs, *first[1:], *training.training_sections(report), *sections]
    html = _render([section for section in (*ordered, Section("Settings", tables)) if section.blocks], page)
    text = json.dumps(report, indent=2, default=_plain) + "\n"

    if result:
        _write_table(folder / TRADES, trading.written_trades(result))
        _write_table(folder / DECISIONS, result.decisions.reset_index())
    for name, content in ((PAGE, html), (FIGURES, text)):
        with replacing(folder / name) as path:
            # A file's name may hold bytes that are not text.
            path.write_text(content, encoding="utf-8", errors="replace")
    return folder / PAGE


def _render(sections: Sequence[Section], page: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"cell": cell, "image_address": image_address}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    grouped = [
        (section.title, [(kind, list(run)) for kind, run in groupby(section.blocks, _kind)]) for section in sections
    ]
    return template.render(sections=grouped, **page)


def _kind(block: object) -> str:
    return "text" if isinstance(block, str) else "table" if isinstance(block, Table) else "chart"


def _write_table(target: Path, table: pd.DataFrame) -> None:
    with replacing(target) as path:
        table.to_csv(path, index=False, date_format="%Y-%m-%d %H:%M:%S")


def _plain(value: Any) -> Any:
    """NumPy's values as Python's, and paths, periods and the like as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
