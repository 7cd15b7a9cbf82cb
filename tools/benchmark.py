"""Times the engine beside a tuned JAX implementation of the same RAFT net, in median microseconds a bar.

step      one bar in and one forecast out
history   a series with frozen weights; the peer gets the better of its two forms
learn-1   an update at every bar
learn-64  an update for every bar of 64 parallel streams
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tools import workloads  # noqa: E402
from tools.timing import Result, Worker  # noqa: E402

ROUNDS = 3
DEFAULT_BARS = {"cpu": 128, "gpu": 2048}
CORES_FOR_PARALLEL_COMPILING = 8
CACHE_VARIABLES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Row:
    workload: str
    ours: float | None
    peer: float | None
    speedup: float | None  # peer / ours
    launches: float | None  # ours, a bar
    peer_forms: dict[str, float | None]
    about: dict[str, str]
    errors: dict[str, str]


def summarise(workload: str, results: dict[str, Result]) -> Row:
    ours = results["ours"]
    forms = {name: result.median for name, result in results.items() if name != "ours"}
    peer = min((median for median in forms.values() if median), default=None)
    return Row(
        workload,
        ours.median,
        peer,
        peer / ours.median if peer and ours.median else None,
        ours.launches,
        forms,
        {key: value for result in results.values() for key, value in result.about.items()},
        {name: result.error for name, result in results.items() if result.error},
    )


def start_workers(workload: str, options: argparse.Namespace) -> Iterator[tuple[str, Worker]]:
    yield "ours", Worker(partial(workloads.ours, workload, options.device, options.bars, options.driver), options.limit)
    for form in () if options.no_peer else workloads.PEER_FORMS.get(workload, (workload,)):
        yield f"peer {form}", Worker(partial(workloads.peer, form, options.device, options.bars), options.limit)


def compare(options: argparse.Namespace) -> Iterator[Row]:
    """Nothing is timed while anything compiles. The sides take turns, so that the machine's noise hits both."""
    many_cores = (os.cpu_count() or 1) >= CORES_FOR_PARALLEL_COMPILING
    for group in [options.workloads] if many_cores else [[workload] for workload in options.workloads]:
        workers = {workload: dict(start_workers(workload, options)) for workload in group}
        for sides in workers.values():
            for worker in sides.values():
                worker.wait_until_ready()
        for workload, sides in workers.items():
            for _ in range(ROUNDS):
                for worker in sides.values():
                    worker.measure(options.seconds / ROUNDS)
            yield summarise(workload, {name: worker.finish() for name, worker in sides.items()})


def time_to_first_result(device: str, environment: dict[str, str], limit: float) -> float | None:
    command = [sys.executable, "-c", f"from tools.workloads import first_result; first_result({device!r})"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
        watchdog = Timer(limit, process.kill)
        watchdog.start()
        seconds = [time.perf_counter() - start for line in process.stdout or () if line == "ready\n"]
        watchdog.cancel()
    return seconds[0] if seconds else None


def time_startup(device: str, limit: float) -> dict[str, float | None]:
    """The first process finds every cache empty, and the second finds what the first has left."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: tempfile.mkdtemp(dir=folder) for name in CACHE_VARIABLES}
        cold = time_to_first_result(device, os.environ | caches, limit)
        return {"cold": cold, "warm": time_to_first_result(device, os.environ | caches, limit) if cold else None}


def number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def print_line(*cells: str) -> None:
    print(f"| {cells[0]:<8} | " + " | ".join(f"{cell:>14}" for cell in cells[1:]) + " |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--device", choices=list(DEFAULT_BARS), default="cpu")
    parser.add_argument("--driver", choices=["plain", "levels", "queue"], help="ours; default: as for any user")
    parser.add_argument("--bars", type=int, help=f"length of the series; default: {DEFAULT_BARS}")
    parser.add_argument("--seconds", type=float, default=1.5, help="least time to measure each cell")
    parser.add_argument("--limit", type=float, default=300, help="seconds after which a silent cell is given up")
    parser.add_argument("--no-peer", action="store_true", help="time the engine alone")
    parser.add_argument("--no-startup", action="store_true", help="skip the time to the first result")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    options.workloads = list(dict.fromkeys(options.workloads or workloads.WORKLOADS))
    options.bars = DEFAULT_BARS[options.device] if options.bars is None else options.bars
    if unknown := [name for name in options.workloads if name not in workloads.WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(workloads.WORKLOADS)}")
    if options.bars < 1:
        parser.error("--bars must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    about = {"python": platform.python_version(), "cores": str(os.cpu_count()), "bars": str(options.bars)}
    rows: list[Row] = []
    startup: dict[str, float | None] = {}

    def save() -> None:
        if options.json:
            report = {"about": about, "workloads": [asdict(row) for row in rows], "startup_seconds": startup}
            options.json.write_text(json.dumps(report, indent=2) + "\n")

    save()  # a bad path should fail before the measuring
    print_line("workload", "ours, us/bar", "peer, us/bar", "peer / ours", "launches/bar")
    print_line("-" * 8, *["-" * 13 + ":"] * 4)
    for row in compare(options):
        print_line(
            row.workload, number(row.ours, 1), number(row.peer, 1), number(row.speedup, 2), number(row.launches, 2)
        )
        rows.append(row)
        about.update(row.about)
        save()

    print("", *(f"{key}: {value}" for key, value in about.items()), sep="\n", flush=True)
    errors = [f"{row.workload}, {side}: {error}" for row in rows for side, error in row.errors.items()]
    for error in errors:
        print(f"failed: {error}", flush=True)
    if not options.no_startup:
        startup.update(time_startup(options.device, options.limit))
        print(f"first result: {number(startup['cold'], 2)} s cold, {number(startup['warm'], 2)} s warm")
        save()
    return 1 if errors or None in startup.values() else 0


if __name__ == "__main__":
    sys.exit(main())
