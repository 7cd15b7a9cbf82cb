"""The protocol through its Python functions."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import neuronet as nn
from neuronet.market.task import CLOCK_PERIOD, forecast_task
from neuronet.trading.learning import offline, online
from neuronet.trading.recipe import Recipe
from neuronet.trading.runs import checkpoint
from neuronet.trading.runs.policy import load_policy
from neuronet.trading.runs.record import read_record
from neuronet.trading.runs.saved import Models
from neuronet.trading.stages.protocol import run, study, study_online, test
from neuronet.trading.tester.backtest import backtest
from tests.conftest import context_for
from tests.trading.runs import (
    BARS,
    MODELS,
    SMALL,
    TERMS,
    TEST,
    TRAIN,
    Listener,
    contents,
    differing,
    undrawn,
    write_nets,
)

REFINING = nn.LayerDescription("Refinement", count=12, window=64, window_out=8, step=8)
NNW = ("RAFTEnc.nnw", "RAFTAct.nnw", "RAFTCrt.nnw")


def small(function, out, bars=BARS, **more):
    return function(bars, out=out, device=context_for("default"), **SMALL | more)


@pytest.fixture(scope="module", autouse=True)
def short_legs_and_episodes():
    with pytest.MonkeyPatch.context() as patch, undrawn():
        patch.setattr(offline, "LEG", 5)
        patch.setattr(online, "EPISODE", 60)
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return small(run, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def ported(tmp_path_factory):
    return small(run, tmp_path_factory.mktemp("mql5"), dialect="mql5")


def changed_after_the_opening_of(time):
    bars, later = BARS.copy(), BARS.index > time
    bars.loc[later] *= 1.01
    bars.loc[time, ["high", "low", "close", "tick_volume", "spread"]] *= [1.02, 0.99, 1.01, 3, 5]
    return bars


def test_a_run_trades_and_reports(finished):
    report, decisions = finished.report, pd.read_csv(finished.folder / "decisions.csv", parse_dates=["time"])
    assert decisions["time"].tolist() == BARS.loc["2023-12-13":"2023-12-22"].index.tolist()
    assert report["trading"]["trades"] == len(finished.result.trades) > 0
    assert set(report["forecast"]["baselines"]) == {"mean", "last_bar", "ridge"}
    assert finished.page.exists() and not (finished.folder / checkpoint.FOLDER).exists()
    for name in ("actor.h5", "critic.h5"):
        assert (finished.folder / name).read_bytes() != (finished.folder / "offline" / name).read_bytes()


def test_the_saved_nets_give_the_saved_forecast(ctx, finished):
    task = forecast_task(BARS, TRAIN, TEST)
    encoder, head = (nn.Net.load(ctx, finished.folder / name) for name in MODELS[:2])
    for t in (np.arange(task.test[0] - 256, task.test[0]), task.test):
        forecast = encoder.run(task.inputs(t), task.clock(t, CLOCK_PERIOD), head=head)
    with np.load(finished.folder / "forecast.npz") as saved:
        np.testing.assert_array_equal(saved["time"], task.times[task.test])
        np.testing.assert_array_equal(saved["forecast"], task.in_feature_units(forecast))
    assert finished.report["forecast"]["mse"] == task.score(forecast, task.test).mse


@pytest.mark.parametrize(("which", "names"), [("finished", MODELS), ("ported", (*NNW, "stfs.h5"))])
def test_no_test_bar_changes_a_trained_weight(request, tmp_path, which, names):
    first, bars = request.getfixturevalue(which), BARS.copy()
    bars.loc["2023-12-13":] *= 1.03
    other = small(run, tmp_path, bars, dialect=first.report["settings"]["dialect"])
    assert not differing(first.folder, other.folder, names)
    assert not first.result.decisions.equals(other.result.decisions)


@pytest.mark.parametrize("which", ["finished", "ported"])
def test_nothing_after_an_opening_price_changes_a_decision_up_to_it(request, ctx, which):
    first = request.getfixturevalue(which)
    terms, times = read_record(first.folder).terms, first.result.decisions.index
    start, held = BARS.index.get_loc(times[0]), np.flatnonzero(first.result.curve[["bought", "sold"]].any(axis=1))

    def decided(bars, count):
        """With the encoder's outputs, since a young actor's change too rarely to show every leak."""
        expert, seen = load_policy(first.folder, ctx), []

        def policy(opening):
            decision = expert(opening)
            seen.append((decision, expert.actor.nets["encoder"].getResults().tobytes()))
            return decision

        result = backtest(policy, bars, terms, range(start, start + count))
        return seen, result.decisions

    unchanged, decisions = decided(BARS, held[0] + 7)
    assert decisions.equals(first.result.decisions.iloc[: len(decisions)])
    for bar in (0, held[0] + 1, held[0] + 5):
        changed, _ = decided(changed_after_the_opening_of(times[bar]), bar + 2)
        assert changed[:-1] == unchanged[: bar + 1] and changed[-1] != unchanged[bar + 1]


def test_the_stages_alone_and_from_a_file_give_the_bits_of_a_run(ctx, finished, tmp_path):
    BARS.to_csv(file := tmp_path / "bars.csv")
    folder = small(study, tmp_path / "run", file)
    assert not (folder / "report.json").exists()
    study_online(out=folder, device=ctx)
    test(out=folder, device=ctx)
    assert not differing(finished.folder, folder)


def test_it_resumes_in_every_stage_to_the_same_bits(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_PATIENCE", 0)
    reports = []
    for stop_at, count in (("epoch 1", 3), ("epoch 2", 1), ("epoch 2", 8), ("episode 2", 20), ("equity", 130)):
        with pytest.raises(KeyboardInterrupt):
            small(run, tmp_path, watcher=(listener := Listener(stop_at, count)))
        reports.append(listener.reports)
    for name in (".actor.h5.0123abcd.tmp", "offline/.actor.h5.0123abcd.tmp"):  # as a kill leaves them
        (tmp_path / name).touch()
    small(run, tmp_path, watcher=(listener := Listener()))
    assert not differing(finished.folder, tmp_path) and not list(tmp_path.rglob("*.tmp"))
    assert [each[0][:7] for each in reports[2:]] == ["epoch 2", "epoch 2", "episode"]
    assert "episode 1" not in reports[4] and len(listener.reports) == len(finished.result.decisions) - 100


def test_the_files_for_metatrader_alone_give_the_runs_decisions(ctx, ported, tmp_path):
    common = tmp_path / "Files"
    common.mkdir()
    for name in NNW[:2]:
        shutil.copy(ported.folder / name, common)
    again = test(BARS, start=common, out=tmp_path / "test", period=TEST, terms=TERMS, device=ctx)
    assert not differing(ported.folder, again.folder, ["decisions.csv", "trades.csv"])
    assert sorted(path.name for path in common.iterdir()) == sorted(NNW[:2])
    assert again.report["settings"]["tp_range"] == 0.01 and again.report["trading"]["trades"]

    # The library's VAE draws in a test too, so the actor must not depend on the draw.
    actor, rng = nn.Net.load(ctx, common / NNW[1]), np.random.default_rng(0)
    actor.TrainMode(False)
    inputs = rng.normal(size=13), rng.normal(size=actor.second_size)
    np.testing.assert_array_equal(actor.feedForward(*inputs, noise=np.full(6, 5)), actor.feedForward(*inputs))


def test_training_goes_on_from_files_of_metatrader(ctx, ported, tmp_path):
    common = tmp_path / "Files"
    common.mkdir()
    for name in NNW:
        shutil.copy(ported.folder / name, common)
    shutil.copy(common / NNW[0], common / "OtherEnc.nnw")
    with pytest.raises(nn.NeuroNetError, match=r"several encoders: OtherEnc.nnw, RAFTEnc.nnw"):
        study_online(BARS, start=common, device=ctx)
    start, before = common / NNW[1], contents(common, NNW)
    tuned = study_online(BARS, start=start, out=tmp_path / "online", period="2023-12-01:2023-12-04", device=ctx)
    assert differing(common, tuned, NNW) == list(NNW[1:])
    studied = small(study, tmp_path / "study", start=start, model=None, epochs=1)
    assert differing(common, studied, NNW) == list(NNW)
    fixed = small(study, tmp_path / "fixed", start=Models(start, fixes=["raw_time"]), model=None, epochs=1)
    assert read_record(fixed).fixes == ["raw_time"] and differing(studied, fixed, NNW) == list(NNW)
    assert contents(common, NNW) == before


def test_results_are_replaced_only_when_asked(ctx, finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    for again in (
        lambda: small(run, folder),
        lambda: small(run, folder, seed=1),
        lambda: small(study, folder),
        lambda: study_online(BARS, out=folder, device=ctx),
        lambda: test(BARS, out=folder, device=ctx),
        lambda: test(BARS, start=finished.folder, out=folder, device=ctx),
    ):
        with pytest.raises(nn.NeuroNetError, match=r"already holds.*--overwrite"):
            again()
    with pytest.raises(nn.NeuroNetError, match="would be lost"):
        small(study, folder, start=folder, model=None, overwrite=True)
    assert not differing(finished.folder, folder)

    study_online(BARS, out=folder, overwrite=True, device=ctx)  # from Study's nets again, not from its own
    assert not differing(finished.folder, folder, MODELS) and not (folder / "report.json").exists()
    small(study, folder, overwrite=True, forecast_only=True, epochs=1)
    left = {path.name for path in folder.rglob("*.*")}
    assert left == {"encoder.h5", "stfs.h5", "run.json", "notes.txt"}


def test_unfinished_work_is_not_taken_for_other_work(ctx, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        small(run, tmp_path, watcher=Listener("epoch 2"))
    for call, message in (
        (lambda: small(run, tmp_path, seed=1), "unfinished study that differs from this one in: seed"),
        (lambda: small(run, tmp_path, BARS * 1.001), "differs from this one in: bars"),
        (lambda: test(BARS, out=tmp_path, device=ctx), "has not finished"),
    ):
        with pytest.raises(nn.NeuroNetError, match=message):
            call()
    (tmp_path / checkpoint.FOLDER / "index.json").write_text("{")
    with pytest.raises(nn.NeuroNetError, match="checkpoint is damaged"):
        small(run, tmp_path)


@pytest.mark.parametrize(
    ("bars", "period", "message"),
    [
        (BARS, "2023-12-12:2023-12-22", f"{TRAIN} and the test period 2023-12-12:2023-12-22 overlap"),
        (BARS, "2025-01-01:2025-02-01", "2025-01-01:2025-02-01 holds no bars"),
        (BARS.loc["2023-12-05":], None, f"{TEST} has 144 bars before it"),
        (BARS.drop(columns="tick_volume"), None, "learned from volumes"),
        (BARS.iloc[::2], None, "60 minutes, and these are of 120"),
        (None, None, "name no file of bars"),
    ],
)
def test_a_test_that_would_mislead_is_refused(ctx, finished, tmp_path, bars, period, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        test(bars, start=finished.folder, out=tmp_path / "out", period=period, device=ctx)
    assert not list(tmp_path.iterdir())


def test_periods_learned_by_earlier_runs_stay_out_of_tests(ctx, finished, tmp_path):
    study_online(BARS, start=finished.folder, out=tmp_path / "a", period="2023-12-13:2023-12-14", device=ctx)
    small(study, tmp_path / "b", start=tmp_path / "a", model=None, epochs=1)
    for name in "ab":
        with pytest.raises(nn.NeuroNetError, match=r"2023-12-13:2023-12-14 and the test period .* overlap"):
            test(BARS, out=tmp_path / name, device=ctx)


def test_a_later_file_needs_none_of_the_training_bars(ctx, finished, tmp_path):
    outcome = test(BARS.loc["2023-11-20":], start=finished.folder, out=tmp_path, device=ctx)
    forecast, whole = outcome.report["forecast"], finished.report["forecast"]
    assert forecast["baselines"] == pytest.approx({name: whole["baselines"][name] for name in ("mean", "last_bar")})
    assert forecast["mse"] == pytest.approx(whole["mse"], rel=0.01)


def test_study_may_take_every_bar_and_be_tested_on_later_ones(ctx, tmp_path):
    bars = BARS.loc[:"2023-10-31"]
    small(study, tmp_path, bars, train="2023-10-18:2023-10-31", test=None, model="embedding", forecast_only=True)
    with pytest.raises(nn.NeuroNetError, match=r"the bars end on 2023-10-31\. Give later ones"):
        test(bars, out=tmp_path, device=ctx)
    assert test(BARS.loc[:"2023-11-03"], out=tmp_path, device=ctx).report["settings"]["test"] == "2023-11-01:2023-11-03"


def test_own_features_history_and_horizon_without_volumes(ctx, tmp_path):
    bars = BARS.drop(columns="tick_volume").assign(Trend=BARS["close"].diff(300))
    bars.to_csv(file := tmp_path / "bars.csv")
    settings = {"features": "standard, trend", "history": 6, "horizon": 3, "train": None, "model": "embedding"}
    outcome = small(run, tmp_path / "run", file, watcher=(listener := Listener()), **settings)
    assert np.load(outcome.folder / "forecast.npz")["forecast"].shape[1:] == (3, 10)
    assert nn.Net.load(ctx, outcome.folder / "encoder.h5").sizes[0] == 60
    assert outcome.report["settings"]["train"].startswith("2023-10-19")  # after the column's blanks
    assert any("no volumes" in line for line in listener.lines)

    # Volumes that the nets never saw must not reach them.
    with_volumes = bars.assign(tick_volume=BARS["tick_volume"])
    again = backtest(
        load_policy(outcome.folder, ctx), with_volumes.rename(columns=str.lower), outcome.result.terms, TEST
    )
    assert again.decisions.equals(outcome.result.decisions)


def test_a_file_with_only_an_encoder_gets_the_standard_nets(ctx, tmp_path):
    """The example of docs/own-models.md trains such nets."""
    layers = [
        {"type": "BaseOCL", "count": 10},
        {"type": "BatchNormOCL", "count": 10, "activation": "None"},
        {"type": "SpikeConvGRU", "count": 5, "window": 2, "window_out": 8},
    ]
    file = write_nets(tmp_path / "mine.json", encoder=layers)
    preset, nets, _ = Recipe(model=file, features=["rsi", "close-open"]).nets(ctx, None)
    head, actor, critic = (nets[name] for name in ("head", "actor", "critic"))
    assert (head.sizes[0], head.sizes[-1]) == (40, 48)
    for net, standard in ((actor, nn.preset("raft").actor), (critic, nn.preset("raft").critic)):
        assert net.descriptions[3:] == standard[3:]
        assert (net.descriptions[2].units[1], net.descriptions[2].windows[1]) == (5, 8)
    assert preset.history == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"model": "rfat"}, "Did you mean 'raft'"),
        ({"model": "missing.json"}, "missing.json"),
        ({"model": 5}, "Give a name"),
        ({"features": "rsi,rsi"}, "Name each once"),
        ({"features": "standard,mood"}, "mood"),
        ({"model": "embedding", "features": "rsi,atr", "dialect": "mql5"}, "nine standard features"),
        ({"model": [*nn.preset("embedding").encoder, REFINING], "dialect": "mql5"}, "Refinement"),
        ({"history": 10**6}, "at most 4096"),
        ({"model": nn.preset("embedding"), "history": 5}, "own history is 12 bars, not 5"),
        ({"model": nn.preset("embedding").encoder, "features": "rsi,atr"}, "does not fit bars of 2 features"),
        ({"terms": {"deposit": -1}}, "deposit"),
        ({"overwrite": "no"}, "True or False"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings_leave_nothing(tmp_path, settings, message):
    with pytest.raises(nn.NeuroNetError, match=message):
        small(run, tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())


def test_a_blank_in_an_own_column_is_named(tmp_path):
    bars = BARS.assign(mood=1.0)
    bars.loc["2023-11-08 05:00", "mood"] = np.nan
    with pytest.raises(nn.NeuroNetError, match="'mood' has no finite value at 2023-11-08T05:00"):
        small(run, tmp_path, bars, model="embedding", features="rsi,mood")


def test_a_diverging_run_stops_and_keeps_its_best_models(ctx, tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "LEG", 100)
    fit, epochs = nn.Net.fit, []

    def spoil_the_second_epoch(net, *given, **options):
        epochs.append(net.arrays())
        if len(epochs) == 2:
            net._model.set_arrays({"3/projection/bias": np.full_like(epochs[0]["3/projection/bias"], np.nan)})
        return fit(net, *given, **options)

    monkeypatch.setattr(nn.Net, "fit", spoil_the_second_epoch)
    with pytest.raises(nn.Diverged, match=r"layer 3 \(Mamba4CastEmbeding\).*of epoch 1, are in"):
        small(run, tmp_path, epochs=4)
    assert json.loads((tmp_path / "run.json").read_text())["models"] == {"encoder": "encoder.h5", "head": "stfs.h5"}
    for path, array in nn.Net.load(ctx, tmp_path / "encoder.h5").arrays().items():
        np.testing.assert_array_equal(array, epochs[1][path])
