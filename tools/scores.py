"""Runs models with several seeds through `neuronet run`, and prints a table of their forecasts and their trading."""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path
from typing import Any

MODELS = ("raft", "ev-mgrflownet", "ste-flownet", "s3ce")
HEADER = (
    "| Model | Seed | Epoch | Validation | Test | Trades | Profit factor | Final balance | Beyond luck | Seconds |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|---|--:|"
)


def row(folder: Path, arguments: list[str]) -> str:
    """A run that has finished is not repeated, and one that was stopped resumes."""
    started, seconds = time.perf_counter(), ""
    if not (folder / "report.json").exists():
        command = [sys.executable, "-m", "neuronet", "run", *arguments, "--out", str(folder)]
        if subprocess.run(command, check=False, stdout=subprocess.DEVNULL).returncode:
            return f"{folder.name} failed"
        seconds = f"{time.perf_counter() - started:.0f}"
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    settings, forecast = report["settings"], report["forecast"]
    errors = (f"{forecast[name]:.3f}" for name in ("validation_mse", "mse"))
    cells = [settings["model"], settings["seed"], forecast["best_epoch"], *errors, *trading(report), seconds]
    return f"| {' | '.join(map(str, cells))} |"


def trading(report: dict[str, Any]) -> list[str]:
    if not (figures := report.get("trading")):
        return [""] * 4
    factor, balance = figures["profit_factor"], figures["final_balance"]
    edge = "yes" if figures["luck"]["edge"] else "no"
    return [figures["trades"], "none" if factor is None else f"{factor:.2f}", f"{balance:.2f}", edge]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to `neuronet run`.", allow_abbrev=False
    )
    parser.add_argument("--models", nargs="+", default=MODELS, help="by default the four full ones")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each model, with seeds from 0")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"), help="use a new folder for other data")
    options, passed_on = parser.parse_known_args()

    print(HEADER, flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = [
            pool.submit(row, options.out / f"{model}-seed-{seed}", [*passed_on, "--model", model, "--seed", str(seed)])
            for seed, model in product(range(options.seeds), options.models)
        ]
        for each in as_completed(rows):
            print(each.result(), flush=True)


if __name__ == "__main__":
    main()
