"""Folds, and their runs here and on a Dask cluster of this machine's own."""

import json
import os
import shutil
import threading
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import neuronet as nn
from neuronet.market.clock import epoch_seconds
from neuronet.market.folds import choose_folds
from neuronet.market.periods import parse_period
from neuronet.market.split import Timeline
from neuronet.trading.stages.walk_forward import walk_forward
from tests.trading.runs import BARS, PLAIN, TERMS, Listener, differing, undrawn

TIMES = epoch_seconds(BARS)
SETTINGS = {
    "model": PLAIN,
    "epochs": 1,
    "folds": 2,
    "test": "2023-11-06:2023-11-09",
    "terms": TERMS,
}
FOLDS = ("fold-1-seed-0", "fold-2-seed-0")


@pytest.fixture(scope="module", autouse=True)
def no_charts():
    with undrawn():
        yield


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return walk_forward(BARS, out=tmp_path_factory.mktemp("local"), **SETTINGS)


@pytest.mark.parametrize("seed", range(12))
def test_folds_share_out_the_test_period_and_keep_the_gap(seed):
    count, gap, rolling = np.random.default_rng(seed).integers([1, 0, 0], [7, 100, 2]).tolist()
    folds = choose_folds(Timeline(TIMES, 250), None, None, count, gap, rolling, (167, 25))
    trains, tests = ([getattr(fold, name).bars(TIMES) for fold in folds] for name in ("train", "test"))
    assert len(folds) == count and tests[-1].stop == len(TIMES)
    assert all(first.stop == second.start for first, second in pairwise(tests))
    assert [test.start - train.stop for train, test in zip(trains, tests, strict=True)] == [gap] * count
    assert len({len(train) if rolling else train.start for train in trains}) == 1
    assert [parse_period(str(fold.train)).span for fold in folds] == [fold.train.span for fold in folds]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 5}, "holds 96 bars, and 5 folds need 125"),
        ({"gap": 300}, "A gap of 300 bars leaves 36"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**6}, "too many runs"),
    ],
)
def test_impossible_plans_leave_nothing(tmp_path, settings, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        walk_forward(BARS, out=tmp_path / "out", **SETTINGS | settings)
    assert not list(tmp_path.iterdir())


def test_the_report_pools_the_runs_and_finished_ones_are_not_repeated(local, tmp_path):
    folder = shutil.copytree(local.folder, tmp_path / "out")
    pooled = walk_forward(BARS, out=folder, watcher=(listener := Listener()), **SETTINGS | {"seeds": 2})
    worked_in = [Path(line.split(maxsplit=1)[1]).name for line in listener.lines if line.startswith("Folder")]
    assert worked_in == ["out", "fold-1-seed-1", "fold-2-seed-1"]
    runs, trading = pooled.report["runs"], pooled.report["trading"]
    assert [(run["fold"], run["seed"]) for run in runs] == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert trading["trades"] == sum(run["trades"] for run in runs) > 0
    assert trading["net_profit"] == pytest.approx(sum(run["net_profit"] for run in runs))
    assert runs[2]["net_profit"] == json.loads((folder / FOLDS[1] / "report.json").read_text())["trading"]["net_profit"]

    for other in ({"epochs": 2}, {"gap": 0}, {"terms": TERMS | {"spread": 1}}):
        with pytest.raises(nn.NeuroNetError, match="--overwrite"):
            walk_forward(BARS, out=folder, **SETTINGS | other)
    walk_forward(BARS, out=folder, overwrite=True, forecast_only=True, **SETTINGS | {"folds": 1})
    assert not list(folder.rglob("actor.h5")) and not list(folder.rglob("trades.csv"))


def test_a_cluster_that_loses_a_worker_gives_the_same_bits(local, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (scratch := tmp_path / "scratch").mkdir()
    for name in ("TMPDIR", "TEMP"):  # so that the workers' folders can be watched
        monkeypatch.setenv(name, str(scratch))
    options = {"host": "127.0.0.1", "n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=str(tmp_path / "dask")) as cluster:
        worker, over = cluster.workers[0].process.process, threading.Event()

        def kill_the_worker_in_its_first_run():
            while not over.is_set() and not list(scratch.glob("*/run.json")):
                time.sleep(0.01)
            os.kill(worker.pid, 9)

        killer, victim = threading.Thread(target=kill_the_worker_in_its_first_run), worker.pid
        killer.start()
        try:
            pooled = walk_forward(BARS, out=tmp_path / "out", scheduler=cluster.scheduler_address, **SETTINGS)
            assert cluster.workers[0].pid != victim
        finally:
            over.set()
            killer.join()
        with pytest.raises(nn.NeuroNetError, match=r"fold-.-seed-0: No OpenCL device matches.*failed: 2"):
            walk_forward(BARS, out=tmp_path / "bad", scheduler=cluster.scheduler_address, device="abacus", **SETTINGS)
    assert pooled.report["runs"] == local.report["runs"]
    for name in FOLDS:
        assert not differing(local.folder / name, pooled.folder / name)

    # Nothing is left to do, so the cluster that has gone is not missed.
    walk_forward(BARS, out=tmp_path / "out", scheduler=cluster.scheduler_address, **SETTINGS)
