"""Trains models with several seeds through `neuronet run`, and prints their mean forecast errors as a table."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

MODELS = ("embedding", "raft", "ev-mgrflownet", "ste-flownet", "s3ce")


def forecast(folder: Path, arguments: list[str]) -> Any:
    """A run that has finished is not repeated."""
    if not (folder / "report.json").exists():
        command = [sys.executable, "-m", "neuronet", "run", *arguments, "--out", str(folder), "--overwrite"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "report.json").read_text(encoding="utf-8"))["forecast"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `neuronet run`.")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"), help="use a new folder for other data")
    options, passed_on = parser.parse_known_args()

    print("| Model | Masked views | Validation | Test | Test, by seed |\n|---|---|--:|--:|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = {
            (model, views): [
                pool.submit(
                    forecast,
                    options.out / f"{model}-views-{views}-seed-{seed}",
                    [*passed_on, "--model", model, "--seed", str(seed), *["--stfs-views"] * (views == "on")],
                )
                for seed in range(options.seeds)
            ]
            for views, model in product(("off", "on"), options.models)
        }
        for (model, views), runs in rows.items():
            results = [run.result() for run in runs]
            validation, test = (mean(result[key] for result in results) for key in ("validation_mse", "mse"))
            each = ", ".join(f"{result['mse']:.3f}" for result in results)
            print(f"| {model} | {views} | {validation:.3f} | {test:.3f} | {each} |", flush=True)
    print("Baselines:", ", ".join(f"{name} {error:.3f}" for name, error in results[0]["baselines"].items()))


if __name__ == "__main__":
    main()
