"""The benchmark's own machinery. Nothing here depends on how long anything takes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

import neuronet as nn
from tools import benchmark, schedule, tables
from tools.schedule import Cell, Side
from tools.timing import Case, Result


@contextmanager
def behaving(how):
    if how == "raises":
        raise ValueError("no such net")
    if how == "dies":
        os._exit(3)
    yield Case(lambda: float("nan") if how == "overflows" else 1.0, bars=1)


@pytest.mark.parametrize("free", [0, 2**40], ids=["no memory to spare", "one wave"])
def test_a_failing_side_costs_only_itself(free):
    pairs = [("works", "raises"), ("dies", "overflows")]
    cells = [Cell("grid", "net", "step", [Side(how, partial(behaving, how), 1) for how in pair]) for pair in pairs]
    measured = schedule.measure(cells, jobs=2, seconds=0.001, limit=300, free=lambda: free)
    results = {name: result for _, sides in measured for name, result in sides.items()}
    assert {name: result.error for name, result in results.items()} == {
        "works": None,
        "raises": "ValueError: no such net",
        "dies": "the process ended with status 3",
        "overflows": "FloatingPointError: the output is not finite",
    }
    assert [name for name, result in results.items() if result.median] == ["works"]


def test_the_peer_gets_its_best_form_and_a_missing_cell_is_told():
    def row(ours, *forms):
        sides = {"ours": ours} | {f"jax:{index}": form for index, form in enumerate(forms)}
        return tables.Row("grid", "raft", "history", sides)

    failed = Result([1], error="crashed")
    rows = [
        row(Result([2]), Result([40]), Result([16]), failed),
        row(Result([8]), Result([4])),
        row(failed, Result([1])),
    ]
    assert "ours: geometric mean 2.00, least 0.50, in 2 of 3 cells" in tables.markdown(rows, (1, 1))


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [("", 16), ("general", 28), ("raft actor step", 2), ("--device gpu grid length learn-64", 5)],
)
def test_names_choose_the_cells(arguments, cells):
    assert len(benchmark.plan(benchmark.parse_options(arguments.split()))) == cells


def test_a_small_benchmark_runs(tmp_path):
    if not any(device.kind == "cpu" for device in nn.Context.devices()):
        pytest.skip("needs a driver for the CPU, where the test extra's JAX runs")
    file = tmp_path / "results.json"
    options = ["dense", "general", "length", "learn-64", "--bars", "64", "--seconds", "0.01", "--json", file]
    printed = subprocess.run([sys.executable, benchmark.__file__, *options], capture_output=True, text=True, check=True)
    general, length = json.loads(file.read_text())["cells"]
    assert f"| {tables.number(general['ratio'])} |" in printed.stdout
    assert [side["bars"] for side in length["sides"].values()] == [64, 640]
    assert all(side["peak_bytes"] > 0 for side in length["sides"].values())
