"""The report's files and what its page says."""

import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from neuronet import NeuroNetError
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.outcome import pool
from neuronet.trading.report import Section, Table, charts, figure, write_report
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.expert import Expert, Rule
from neuronet.trading.tester.orders import BUY, Open
from tests.manual import run_examples
from tests.tester.support import follower, restless, scripted

BARS = synthetic_bars(600)
FILES = ("trades.csv", "decisions.csv", "report.html", "report.json")
TRAINING = {
    "settings": {"model": "raft", "data": "made up", "synthetic": True, "training": {"rate": np.float32(0.5)}},
    "forecast": {"mse": 0.72, "baselines": {"mean": 0.9, "last_bar": 1.4, "ridge": 0.69}, "best_epoch": 2},
    "epochs": [{"number": 1, "train": 0.9, "validation": 0.85}, {"number": 2, "train": 0.7, "validation": 0.75}],
    "curves": {"Actor": {"train": [2, 1]}, "Critic": {"train": []}},
}


def written(folder, *arguments):
    page = write_report(folder, *arguments).read_text(encoding="utf-8")
    images = [base64.b64decode(data).decode() for data in re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page)]
    return page, re.findall("<h2>(.*?)</h2>", page), images, json.loads((folder / "report.json").read_text())


def test_a_tests_report(tmp_path):
    result = backtest(follower(), BARS, Terms(deposit=1000), range(100, 600))
    page, titles, images, report = written(tmp_path, TRAINING, result)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(FILES)
    assert titles[:4] == ["Balance and equity", "Figures", "Skill or luck", "Trades on the price chart"]
    assert titles[4:] == ["Decisions", "Forecast", "Learning to trade", "Settings"]
    assert report["trading"]["luck"]["sentence"] in page and "(not real prices)" in page
    assert "no lower than that of the best simple baseline, ridge" in page
    assert len(images) == 5 and all(ElementTree.fromstring(image).tag.endswith("svg") for image in images)
    # Nothing is fetched, by the page or by a chart.
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:|#)', page + "".join(images))

    trades, decisions = (pd.read_csv(tmp_path / name) for name in FILES[:2])
    assert (len(trades), trades["profit"].sum()) == pytest.approx((report["trading"]["trades"], result.net_profit))
    assert set(trades["side"]) == {"buy", "sell"} and report["settings"]["training"]["rate"] == 0.5
    assert list(decisions) == ["time", "buy_lot", "buy_tp", "buy_sl", "sell_lot", "sell_tp", "sell_sl"]
    assert pd.to_datetime(decisions.pop("time")).tolist() == BARS.index[100:].tolist()
    np.testing.assert_allclose(decisions, result.decisions, rtol=0, atol=1e-15)


def test_without_trades_it_says_which_rule_rejected_how_many_bars(tmp_path):
    def actor(opening):
        return [0.02 * (opening.bars.count % 3 == 0), 0.001, 0.5, 0, 0, 0]

    page, titles, _, report = written(tmp_path, {}, backtest(Expert(actor, Rule(0.01, 0.01)), BARS))
    assert titles[0] == "Why no trade was made"
    assert "On 400 of 599 bars, the wanted lot is below the minimum." in page
    assert re.search("the take profit is within[^<]*</td><td>199<", page)
    assert report["trading"]["trades"] == 0 and pd.read_csv(tmp_path / "trades.csv").empty


def test_with_few_trades_it_names_the_brokers_refusals(tmp_path):
    page, titles, _, _ = written(tmp_path, None, scripted({1: [Open(BUY, 0.01), Open(BUY, 50)]}, 1.1, 1.1))
    assert titles[0] == "Why so few trades" and "<td>not enough money</td><td>1</td>" in page


def test_a_forecast_alone_with_a_section_whose_text_stays_text(tmp_path):
    name = "<b>$\\nothing$ & co</b>"
    chart, axes = figure()
    axes.set_title(name)
    section = Section(name, [name, Table([name], [[name]], name), chart])
    page, titles, images, report = written(
        tmp_path, TRAINING | {"settings": {"model": name, name: name}}, None, [section]
    )
    assert "<b>" not in page and titles[2] == "&lt;b&gt;$\\nothing$ &amp; co&lt;/b&gt;"
    assert len(images) == 3 and "<b>" not in images[2]
    assert "trading" not in report and sorted(path.name for path in tmp_path.iterdir()) == sorted(FILES[2:])


def test_a_pooled_report(tmp_path):
    folds, terms = (range(100, 300), range(350, 600)), Terms(deposit=1000)
    results = [backtest(restless(seed), BARS, terms, fold) for fold in folds for seed in (0, 1)]
    runs = [{"seed": number % 2, "net_profit": result.net_profit} for number, result in enumerate(results)]
    page, titles, _, report = written(tmp_path, {"runs": runs}, pool(results))
    assert titles[1] == "Folds and seeds" and "side by side" in page
    assert report["trading"]["net_profit"] == pytest.approx(sum(run["net_profit"] for run in runs))
    assert set(pd.read_csv(tmp_path / "trades.csv")["run"]) == {1, 2, 3, 4}


def test_a_long_curve_is_thinned_and_keeps_its_extremes():
    values = np.random.default_rng(0).normal(size=100_000)
    bars, kept = charts._thinned(values)
    assert len(bars) <= 2 * charts.MOST_POINTS + 2 and (kept.min(), kept.max()) == (values.min(), values.max())


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NeuroNetError, match="Choose another path"):
        write_report(tmp_path / "file")


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_examples("docs/tester.md")["result"].trades) > 30
    assert run_examples("docs/live.md")["orders"]
