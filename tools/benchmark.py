"""Times the engine beside the same nets in tuned JAX, and prints Markdown tables of median microseconds a bar.

Name any sections, nets and workloads. The default is the grid, with all its nets and workloads.

Sections
  grid      raft, ev-mgrflownet, ste-flownet and s3ce at full size
  general   ported-raft (with the library's quirks), actor, critic, dense, odd-raft, odd-attention and odd-recurrent
  length    our time and device memory on a series, and on one ten times as long
  cores     our time on 2, 4, 8 and 16 CPU cores, as far as there are that many; raft unless nets are named
  start     from starting Python to RAFT's first result, with empty caches and with full ones
  all       all of these

Workloads
  step      one bar in and one result out
  history   a series with frozen weights
  learn-1   an update at every bar
  learn-64  an update for every bar of 64 parallel streams

Set JAX_COMPILATION_CACHE_DIR to keep JAX's compiled programs for the next run.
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
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tools import nets, schedule, tables, workloads  # noqa: E402
from tools.schedule import Cell, Side  # noqa: E402
from tools.workloads import WORKLOADS, Task  # noqa: E402

SECTIONS = ("grid", "general", "length", "cores", "start")
SIDES = ("ours", "portable", "jax", "torch")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# The peaks are a Zen 3's measured product and copy, and an H100's nominal float32 rate and measured copy.
DEFAULTS = {
    "cpu": {"sides": ["ours", "jax"], "seconds": 1.5, "limit": 600, "peak": (88 * CORES, 37)},
    "gpu": {"sides": SIDES, "seconds": 0.3, "limit": 200, "peak": (67000, 3000)},
}
OUR_COST = 5  # about the seconds that the engine needs to prepare
CACHE_VARIABLES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def task_for(net: str, workload: str, device: str, options: argparse.Namespace) -> Task:
    subject = nets.subject(net, options.seed)
    bars = options.bars or subject.bars[device == "gpu"]
    lengths = {"step": 256, "history": bars, "learn-1": max(16, bars // 8), "learn-64": max(1, bars // 64) * 64}
    return Task(subject, workload, device, lengths[workload])


def compared_sides(task: Task, options: argparse.Namespace) -> Iterator[Side]:
    compiling = task.subject.compiling * {"step": 1, "history": 1.5}.get(task.workload, 3)
    if "ours" in options.sides:
        yield Side("ours", partial(workloads.ours, task), OUR_COST)
    if "portable" in options.sides and task.subject.name in nets.GRID:
        yield Side("portable", partial(workloads.ours, task, driver="levels"), OUR_COST)
    for form in workloads.jax_forms(task) if "jax" in options.sides else ():
        yield Side(f"jax:{form}", partial(workloads.jax_peer, task, form), compiling)
    if "torch" in options.sides and task.subject.name == "raft":
        for form in workloads.torch_forms(task):
            cost = 3 * compiling if form == "whole" else compiling
            yield Side(f"torch:compile:{form}", partial(workloads.torch_peer, task, form), cost)
        yield Side("torch:eager", partial(workloads.torch_peer, task, "nothing"), OUR_COST)


def sides_of(section: str, net: str, workload: str, options: argparse.Namespace) -> list[Side]:
    task = task_for(net, workload, "cpu" if section == "cores" else options.device, options)
    if section == "cores":
        counts = [count for count in (2, 4, 8, 16) if count <= CORES]
        return [Side(f"{count} cores", partial(workloads.ours, task, cores=count), OUR_COST) for count in counts]
    if section == "length":
        tasks = (
            {"short": task, "long": replace(task, bars=10 * task.bars)} if workload in ("history", "learn-64") else {}
        )
        return [Side(name, partial(workloads.ours, each), OUR_COST) for name, each in tasks.items()]
    return list(compared_sides(task, options))


def plan(options: argparse.Namespace) -> list[Cell]:
    named = options.nets
    nets_of = {
        "grid": [net for net in nets.GRID if net in named or not named],
        "general": [net for net in nets.GENERAL if net in named or not named],
        "length": named or ["raft"],
        "cores": named or ["raft"],
    }
    return [
        Cell(section, net, workload, sides)
        for section in options.sections
        for net in nets_of.get(section, ())
        for workload in options.workloads
        if (sides := sides_of(section, net, workload, options))
    ]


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


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    def default(name: str) -> str:
        return f"default: {DEFAULTS['cpu'][name]} on a CPU, {DEFAULTS['gpu'][name]} on a GPU"

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", help="sections, nets and workloads")
    add("--device", choices=list(DEFAULTS), default="cpu", help="default: cpu")
    add(
        "--sides",
        type=lambda text: text.split(","),
        help=f"with commas; portable is our levels driver in the grid, and torch does raft alone; {default('sides')}",
    )
    add("--bars", type=int, help="length of the series, of which learn-1 takes an eighth; default: by net and device")
    add("--seed", type=int, default=0, help="draws the sizes of the odd nets")
    add("--seconds", type=float, help=f"least time to measure each side of a cell; {default('seconds')}")
    add("--jobs", type=int, default=CORES, help="sides that compile at once; default: the number of cores")
    add("--limit", type=float, help=f"seconds after which a silent side is given up; {default('limit')}")
    add("--peak", type=float, nargs=2, metavar=("GFLOPS", "GBPS"), help=f"for the floors; {default('peak')}")
    add("--json", type=Path, metavar="FILE", help="also write the results here, as they come")
    parser.set_defaults(**DEFAULTS[parser.parse_intermixed_args(arguments).device])
    options = parser.parse_intermixed_args(arguments)

    for given, known in (
        (options.names, (*SECTIONS, "all", *nets.GRID, *nets.GENERAL, *WORKLOADS)),
        (options.sides, SIDES),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    if (
        options.jobs < 1
        or (options.bars is not None and options.bars < 1)
        or min(options.peak) <= 0
        or options.seed < 0
    ):
        parser.error("--bars, --jobs and --peak must be positive, and --seed not negative")
    options.nets = [name for name in (*nets.GRID, *nets.GENERAL) if name in options.names]
    options.workloads = [name for name in WORKLOADS if name in options.names] or WORKLOADS
    options.sections = [name for name in SECTIONS if name in options.names or "all" in options.names]
    options.sections = options.sections or (["grid", "general"] if options.nets else ["grid"])
    return options


def main() -> int:
    options, began = parse_options(), time.monotonic()
    about = {"Python": platform.python_version(), "cores": str(CORES), "seed of the odd nets": str(options.seed)}
    about["peak for the floors"] = "{:,g} GFLOP/s, {:,g} GB/s".format(*options.peak)
    cells, done = plan(options), dict[Cell, tables.Row]()
    startup: dict[str, float | None] = {}

    def rows() -> list[tables.Row]:
        return [done[cell] for cell in cells if cell in done]

    def save() -> None:
        if options.json:
            means = {name: tables.summary([row for row in rows() if row.section == name]) for name in SECTIONS[:2]}
            report = {"about": about, **means, "start": startup, "cells": [row.to_dict(options.peak) for row in rows()]}
            options.json.write_text(json.dumps(report, indent=1) + "\n")

    save()  # a bad path should fail before the measuring
    free = partial(schedule.free_bytes, gpu=options.device == "gpu")
    for cell, results in schedule.measure(cells, options.jobs, options.seconds, options.limit, free):
        done[cell] = tables.Row(cell.section, cell.net, cell.workload, results)
        about |= {key: value for result in results.values() for key, value in result.about.items()}
        save()
        times = ", ".join(f"{name} {result.error or tables.number(result.median)}" for name, result in results.items())
        print(f"[{time.monotonic() - began:3.0f} s] {cell.net} {cell.workload}: {times}", file=sys.stderr, flush=True)

    print(
        tables.markdown(rows(), options.peak) + "".join(f"- {key}: {value}\n" for key, value in about.items()), end=""
    )
    failures = [(row, name) for row in rows() for name, result in row.sides.items() if result.error]
    for row, name in failures:
        print(f"- failed: {row.net} {row.workload}, {name}: {row.sides[name].error}")
    if "start" in options.sections:
        sys.stdout.flush()
        startup |= time_startup(options.device, options.limit)
        print(f"- first result: {tables.number(startup['cold'])} s cold, {tables.number(startup['warm'])} s warm")
        save()
    return 1 if failures or None in startup.values() else 0


if __name__ == "__main__":
    sys.exit(main())
