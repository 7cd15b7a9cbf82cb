"""The live interface, and trading through a stand-in for the terminal."""

import gc
import logging
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import neuronet as nn
from neuronet import NeuroNetError
from neuronet.cli import app
from neuronet.market.synthetic import synthetic_bars
from neuronet.trading.live import Live, robot
from neuronet.trading.live.ledger import Ledger
from neuronet.trading.live.robot import Robot
from neuronet.trading.live.terminal import Terminal
from neuronet.trading.terms import Terms
from neuronet.trading.tester.backtest import backtest
from neuronet.trading.tester.orders import BUY, SELL, Account, Close, Modify, Open, decide
from tests.tester.stand_in import StandIn
from tests.tester.support import follower
from tests.trading.runs import BARS as MARKET
from tests.trading.runs import SMALL, undrawn

BARS, FIRST, TERMS, MAGIC = synthetic_bars(1400).assign(spread=6.0), 1000, Terms(deposit=1000), 77
FLAT = Account(100, 100)


def buyer(opening):
    return Open(BUY, 0.01)


@pytest.fixture
def mt5(monkeypatch, caplog):
    """A terminal at which a bar passes whenever the program sleeps."""
    stand_in = StandIn(BARS, TERMS, FIRST)
    monkeypatch.setitem(sys.modules, "MetaTrader5", stand_in)
    monkeypatch.setattr(robot, "time", SimpleNamespace(sleep=lambda seconds: stand_in.next_bar()))
    caplog.set_level(logging.INFO, "neuronet")
    return stand_in


def trade(policy, folder, bars=1, max_lots=1.0, symbol="EURUSD"):
    with Terminal(symbol, 3600, MAGIC) as terminal:
        Robot(policy, terminal, TERMS, max_lots, folder and Ledger(folder)).run(bars)


def test_live_orders_are_the_testers():
    bars, expert, seen = synthetic_bars(900), follower(), []

    def recording(opening):
        seen.append((opening, decide(expert, opening)))
        return seen[-1][1]

    backtest(recording, bars, TERMS, range(100, 900))
    live = Live(follower(), bars[:99], TERMS)
    for (_, bar), (opening, decision) in zip(bars[99:-1].iterrows(), seen, strict=True):
        assert live.step(bar, opening.account, time=opening.time, bid=opening.bid) == list(decision.orders)
    assert {type(order) for _, decision in seen for order in decision.orders} == {Open, Close, Modify}
    assert (len(live.bars), live.bars.count) == (50, 899)


def test_a_bar_may_be_a_dict_with_any_kind_of_time_and_the_quote_follows_on():
    seen = []
    live = Live(seen.append, BARS[:10])
    for time in (BARS.index[10], str(BARS.index[11]), int(BARS.index[12].timestamp()), BARS.index[13].to_datetime64()):
        assert live.step({**BARS.iloc[10], "time": time}, FLAT) == []
    assert [opening.time for opening in seen] == [time.timestamp() for time in BARS.index[11:15]]
    assert (seen[0].bid, seen[0].ask) == pytest.approx(BARS["close"].iloc[10] + np.array([0, 6e-5]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda live: live.add(BARS.iloc[9]), "each closed bar once"),
        (lambda live: live.add(BARS.iloc[10].drop("low")), "a number for open, high, low"),
        (lambda live: live.add(BARS.iloc[10].replace(BARS["close"].iloc[10], np.nan)), "not sound"),
        (lambda live: live.add({**BARS.iloc[10], "time": 1.7e12}), "not a time"),
        (lambda live: live.add({**BARS.iloc[10], "time": None}), "not a time"),
        (lambda live: live.orders({"balance": 100}), "an Account"),
        (lambda live: live.orders(FLAT, bid=1.2, ask=1.1), "cannot open a bar"),
        (lambda live: [live.orders(FLAT), live.orders(FLAT)], "each bar once"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(NeuroNetError, match=message):
        call(Live(buyer, BARS[:10]))


def test_memory_is_flat_over_100000_steps():
    live, bar, used = Live(follower(), BARS[:100], TERMS), dict(BARS.iloc[0]), []
    start = int(live.bars.time[-1])
    for step in range(1, 100_001):
        live.step(bar | {"time": start + 3600 * step}, FLAT)
        if step in (1000, 100_000):
            gc.collect()
            used.append((sys.getallocatedblocks(), live.bars.close.base.nbytes))
    # A leak takes a block or more at every step. Python's own caches fill up with a few hundred.
    assert used[1][0] - used[0][0] < 1000 and used[1][1] == used[0][1]


def test_through_a_terminal_the_trades_are_the_testers(mt5, tmp_path):
    trade(follower(), tmp_path, bars=400)
    tested = backtest(follower(), BARS, TERMS, range(FIRST, 1400)).trades
    names = ["ticket", "side", "lots", "open_price", "close_price", "sl", "tp", "reason", "profit"]
    done = [[getattr(each, name) for name in names] for each in mt5.broker.trades]
    assert len(done) > 100 and done == tested[names].to_numpy().tolist()[: len(done)]
    assert len(tested) - len(done) == len(mt5.broker.held)
    assert not mt5.initialized


def test_a_dry_run_sends_nothing(mt5, caplog):
    mt5.terminal.trade_allowed = False
    trade(buyer, None, bars=3)
    assert mt5.requests == [] and caplog.text.count("buy 0.01, sl 0, tp 0: not sent") == 3


@pytest.mark.parametrize(("cap", "lots"), [(None, [0.01]), (0.055, [0.02, 0.02, 0.01])])
def test_the_sum_of_our_lots_is_capped(mt5, tmp_path, cap, lots):
    trade(lambda opening: [Open(BUY, 0.02), Open(SELL, 0.02)], tmp_path, bars=5, max_lots=cap)
    assert [request["volume"] for request in mt5.requests] == lots


def test_a_close_makes_room_only_if_it_is_done(mt5, tmp_path):
    def reverser(opening):
        return [*(Close(position.ticket) for position in opening.account.positions), Open(BUY, 0.01)]

    trade(reverser, tmp_path, bars=2, max_lots=0.01)
    assert ["position" in request for request in mt5.requests] == [False, True, False]
    mt5.next_bar()
    mt5.after_order = lambda answer: SimpleNamespace(retcode=10012, comment="Timeout")
    trade(reverser, tmp_path, max_lots=0.01)
    assert ["position" in request for request in mt5.requests[3:]] == [True]


def test_other_positions_are_neither_seen_nor_touched(mt5, tmp_path, caplog):
    for magic in (0, 78, MAGIC):
        mt5.add_position(BUY, 0.05, magic)
    mt5.next_bar()
    accounts = []
    trade(lambda opening: accounts.append(opening.account) or [Close(1), Modify(2, 0.5, 0), Close(3)], tmp_path)
    (position,) = accounts[0].positions
    assert (position.ticket, accounts[0].equity) == (3, 1000 + position.profit)
    assert [request["position"] for request in mt5.requests] == [3] and caplog.text.count("no position of ours") == 2


@pytest.mark.parametrize("killed", [False, True])
def test_a_restart_repeats_no_order(mt5, tmp_path, killed):
    def die(answer):
        raise KeyboardInterrupt

    if killed:
        mt5.after_order = die
        with pytest.raises(KeyboardInterrupt):
            trade(buyer, tmp_path)
        mt5.after_order = lambda answer: answer
    else:
        trade(buyer, tmp_path)
    mt5.broker.close_all()  # so that no position gives the order away
    trade(buyer, tmp_path)
    assert len(mt5.requests) == 1
    trade(buyer, tmp_path, bars=2)
    assert len(mt5.requests) == 2 and len(list(tmp_path.glob("*/*"))) == 1


def test_without_its_notes_a_restart_knows_the_bar_by_its_position(mt5, tmp_path):
    trade(buyer, tmp_path / "one")
    trade(buyer, tmp_path / "other")
    assert len(mt5.requests) == 1


def test_no_order_goes_out_unless_the_bar_can_be_noted(mt5, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NeuroNetError, match="no order was sent"):
        trade(buyer, tmp_path / "file")
    assert mt5.requests == []


def test_a_run_keeps_its_own_magic_number(tmp_path):
    one, other = Ledger(tmp_path / "one"), Ledger(tmp_path / "other")
    assert one.magic(keep=False) and not one.folder.exists()
    assert one.magic(keep=True) == one.magic(keep=False) != other.magic(keep=True)
    (one.folder / "magic.txt").write_text("0")
    with pytest.raises(NeuroNetError, match="--magic"):
        one.magic(keep=True)


@pytest.mark.parametrize(("age", "ticks", "sent"), [(2000, 900, 0), (60, 900, 1), (2000, 3, 1)])
def test_a_bar_is_traded_only_near_its_opening(mt5, tmp_path, age, ticks, sent):
    mt5.age, mt5.ticks = age, ticks
    trade(buyer, tmp_path)
    assert len(mt5.requests) == sent


@pytest.mark.parametrize("failing", ["terminal_info", "copy_rates_from_pos", "positions_get", "symbol_info_tick"])
def test_after_an_outage_the_missed_bars_are_read_and_not_traded(mt5, tmp_path, monkeypatch, caplog, failing):
    def sleep(seconds):
        mt5.next_bar()
        mt5.failing = {failing} if mt5.bar < FIRST + 4 else set()

    monkeypatch.setattr(robot.time, "sleep", sleep)
    seen = []
    trade(lambda opening: seen.append(opening.bars.close.tolist()) or Open(BUY, 0.01), tmp_path, bars=2)
    assert seen[1] == BARS["close"][4 : FIRST + 4].tolist() and len(mt5.requests) == 2
    assert caplog.text.count("Trying again") == 1 and "answers again" in caplog.text


def test_a_change_of_account_stops_it(mt5, tmp_path):
    def switching(opening):
        mt5.account.login = 2002
        return Open(BUY, 0.01)

    with pytest.raises(NeuroNetError, match="from account 1001 to 2002"):
        trade(switching, tmp_path)
    assert mt5.requests == []


@pytest.mark.parametrize("flags", [0, 1, 2, 3])
def test_orders_suit_the_symbols_filling_and_tick_size(mt5, tmp_path, flags):
    mt5.symbol.filling_mode, mt5.symbol.trade_tick_size = flags, 5e-5
    trade(lambda opening: Open(BUY, 0.01, 0.90004), tmp_path)
    assert [position.sl for position in mt5.broker.held.values()] == [0.90005]


def test_the_terms_are_the_brokers(mt5):
    mt5.account.currency, mt5.symbol.trade_tick_value, mt5.symbol.trade_stops_level = "GBP", 0.8, 25
    with Terminal("EURUSD", 3600, MAGIC) as terminal:
        terms = terminal.terms(replace(TERMS, point=1e-4, spread=1))
    assert (terms.lot_value(1.1), terms.point, terms.stops_level, terms.spread) == (pytest.approx(8e4), 1e-5, 25, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mt5: mt5.failing.add("initialize"), "Start it and log in"),
        (lambda mt5: setattr(mt5.symbol, "name", "EURUSD.a"), "as the broker spells it: EURUSD.a"),
        (lambda mt5: setattr(mt5.account, "margin_mode", 0), "hedging"),
        (lambda mt5: setattr(mt5.account, "trade_allowed", False), "master password"),
        (lambda mt5: setattr(mt5.terminal, "trade_allowed", False), "Algo Trading"),
        (lambda mt5: setattr(mt5.terminal, "connected", False), "no connection"),
        (lambda mt5: setattr(mt5.symbol, "volume_min", 2.0), "--max-lots"),
        (lambda mt5: setattr(mt5, "bar", 300), "300 closed bars"),
        (lambda mt5: sys.modules.update(MetaTrader5=None), "pip install MetaTrader5"),
    ],
)
def test_what_stands_in_the_way_is_named(mt5, tmp_path, change, message):
    change(mt5)
    with pytest.raises(NeuroNetError, match=message):
        trade(buyer, tmp_path)
    assert mt5.requests == [] and not mt5.initialized


def test_a_time_frame_that_metatrader_lacks_is_refused(mt5):
    with pytest.raises(NeuroNetError, match="no bars of 420 s"):
        Terminal("EURUSD", 420, MAGIC)


@undrawn()
def test_the_command_trades_a_run_as_its_test_did(mt5, ctx, tmp_path, caplog):
    market = MARKET.assign(spread=6.0)
    tested = nn.run(market, out=tmp_path, device=ctx, **SMALL).result
    first, bars = market.index.get_loc(tested.curve.index[0]), len(tested.curve)

    def live(*arguments):
        mt5.__init__(market, tested.terms, first)
        return CliRunner().invoke(app, ["live", str(tmp_path), *map(str, arguments)])

    assert live("--bars", 20).exit_code == 0
    assert mt5.requests == [] and "not sent" in caplog.text and not (tmp_path / "live").exists()

    assert live("--bars", bars, "--trade", "--max-lots", 1).exit_code == 0
    names = ["ticket", "side", "lots", "open_price", "close_price", "sl", "tp", "profit"]
    done = pd.DataFrame(mt5.broker.trades)[names]
    assert len(done) > 10 and len(done) + len(mt5.broker.held) == len(tested.trades)
    pd.testing.assert_frame_equal(done, tested.trades[names].head(len(done)), check_exact=True)
    assert {request["magic"] for request in mt5.requests} == {int((tmp_path / "live" / "magic.txt").read_text())}

    assert live("--bars", 20, "--trade", "--max-lots", 1).exit_code == 0 and mt5.requests == []

    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace('"synthetic": false', '"synthetic": true'))
    assert "synthetic market" in str(live("--trade").exception)
