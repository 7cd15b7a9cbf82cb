"""Stands in for MetaQuotes' MetaTrader5 package, after its documentation, with the constants of version 5.0.6231.

The market moves only when it is told to. Its server keeps the account with the tester's own broker.
"""

from fnmatch import fnmatch
from types import SimpleNamespace

import numpy as np

from neuronet.market.clock import epoch_seconds
from neuronet.trading.tester.broker import BAD_LOTS, BAD_STOPS, NO_MONEY, NO_POSITION, Broker
from neuronet.trading.tester.orders import BUY, SELL, Close, Modify, Open

RATE = [("time", "<i8"), *((name, "<f8") for name in ("open", "high", "low", "close"))]
RATE += [("tick_volume", "<u8"), ("spread", "<i4"), ("real_volume", "<u8")]
REQUEST = dict.fromkeys(("action", "magic", "deviation", "type", "type_filling", "type_time", "position"), int)
REQUEST |= dict.fromkeys(("volume", "price", "sl", "tp"), float) | {"symbol": str, "comment": str}
RETCODES = {None: 10009, BAD_LOTS: 10014, BAD_STOPS: 10016, NO_MONEY: 10019, NO_POSITION: 10036}


class StandIn:
    TIMEFRAME_M5, TIMEFRAME_H1, TIMEFRAME_D1 = 5, 1 | 0x4000, 24 | 0x4000
    POSITION_TYPE_BUY, POSITION_TYPE_SELL, ORDER_TYPE_BUY, ORDER_TYPE_SELL = 0, 1, 0, 1
    ORDER_FILLING_FOK, ORDER_FILLING_IOC, ORDER_FILLING_RETURN, ORDER_TIME_GTC = 0, 1, 2, 0
    TRADE_ACTION_DEAL, TRADE_ACTION_SLTP, TRADE_RETCODE_PLACED, TRADE_RETCODE_DONE = 1, 6, 10008, 10009
    ACCOUNT_TRADE_MODE_REAL, ACCOUNT_MARGIN_MODE_RETAIL_HEDGING, RES_S_OK = 2, 2, 1

    def __init__(self, bars, terms, first):
        """Hourly `bars`, of which number `first` has just opened."""
        self.rates = np.zeros(len(bars), RATE)
        self.rates["time"] = epoch_seconds(bars)
        for name in bars:
            self.rates[name] = bars[name]
        self.broker, self.bar, self.age, self.ticks = Broker(terms), first, 0, 1
        self.magics, self.requests, self.failing, self.initialized = {}, [], set(), False
        self.after_order = lambda answer: answer
        self.terminal = SimpleNamespace(connected=True, trade_allowed=True, tradeapi_disabled=False)
        self.account = SimpleNamespace(login=1001, server="Broker-Demo", currency="USD", leverage=100, trade_mode=0)
        vars(self.account).update(margin_mode=2, trade_allowed=True, trade_expert=True)
        self.symbol = SimpleNamespace(name="EURUSD", point=1e-5, trade_tick_size=1e-5, trade_tick_value=1.0)
        vars(self.symbol).update(trade_contract_size=1e5, currency_base="EUR", currency_profit="USD", filling_mode=2)
        vars(self.symbol).update(volume_min=terms.min_lot, volume_step=terms.lot_step, volume_max=terms.max_lot)
        self.symbol.trade_stops_level = terms.stops_level
        self._open_bar()

    def next_bar(self):
        rate = self.rates[self.bar]
        self.broker.sweep(float(rate["low"]), float(rate["high"]))
        self.bar, self.age, self.ticks = self.bar + 1, 0, 1
        self._open_bar()

    def add_position(self, side, lots, magic):
        self.broker.execute(Open(side, lots), self.broker.spread)
        self.magics[max(self.broker.held)] = magic

    def _open_bar(self):
        rate = self.rates[self.bar]
        self.broker.jump(int(rate["time"]), float(rate["open"]), int(rate["spread"]) * 1e-5)

    def _answer(self, function, value):
        """Every function gives None on an error, and last_error the cause."""
        failed = not self.initialized or function in self.failing
        self.error = (-10004, "No IPC connection") if failed else (1, "Success")
        return None if failed else value

    def initialize(self, path=None, /):
        self.initialized = "initialize" not in self.failing
        return bool(self._answer("initialize", True))

    def shutdown(self):
        self.initialized = False

    def last_error(self):
        return self.error

    def terminal_info(self):
        return self._answer("terminal_info", self.terminal)

    def account_info(self):
        money = dict(zip(("balance", "equity", "margin"), self.broker.account(), strict=False))
        return self._answer("account_info", SimpleNamespace(**vars(self.account), **money))

    def symbol_select(self, symbol, enable, /):
        return symbol == self.symbol.name

    def symbols_get(self, group):
        return (self.symbol,) if fnmatch(self.symbol.name, group) else ()

    def symbol_info(self, symbol, /):
        return self._answer("symbol_info", self.symbol)

    def symbol_info_tick(self, symbol, /):
        bid, ask = self.broker.bid, round(self.broker.bid + self.broker.spread, 5)
        return self._answer("symbol_info_tick", SimpleNamespace(time=self.broker.time + self.age, bid=bid, ask=ask))

    def copy_rates_from_pos(self, symbol, timeframe, start, count, /):
        assert (symbol, timeframe, start) == (self.symbol.name, self.TIMEFRAME_H1, 0)
        rates = self.rates[max(self.bar + 1 - count, 0) : self.bar + 1].copy()
        rates[-1] = (rates[-1]["time"], *[rates[-1]["open"]] * 4, self.ticks, rates[-1]["spread"], 0)
        return self._answer("copy_rates_from_pos", rates)

    def positions_get(self, *, symbol):
        def record(p):
            fields = {"ticket": p.ticket, "time": p.time, "time_msc": 1000 * p.time, "time_update": p.updated}
            fields |= {"type": int(p.side == SELL), "magic": self.magics[p.ticket], "volume": p.lots}
            return SimpleNamespace(**fields, price_open=p.price, sl=p.sl, tp=p.tp, profit=p.profit, swap=p.swap)

        # No order is promised.
        return self._answer("positions_get", tuple(map(record, reversed(self.broker.account().positions))))

    def order_send(self, request, /):
        assert all(type(value) is REQUEST[name] for name, value in request.items()), request
        assert request["symbol"] == self.symbol.name
        if not self._answer("order_send", True):
            return None
        self.requests.append(request)
        ticket, levels = request.get("position"), (request.get("sl", 0.0), request.get("tp", 0.0))
        if request["action"] == self.TRADE_ACTION_SLTP:
            order = Modify(ticket, *levels)
        else:
            side, tick = BUY if request["type"] == self.ORDER_TYPE_BUY else SELL, self.symbol_info_tick("")
            assert request["price"] == (tick.ask if side == BUY else tick.bid)
            assert not ticket or self.broker.held[ticket].side == -side
            if not (self.symbol.filling_mode or 4) & (1 << request["type_filling"]):
                return SimpleNamespace(retcode=10030, comment="Unsupported filling mode")
            order = Close(ticket, request["volume"]) if ticket else Open(side, request["volume"], *levels)
        refusal = self.broker.execute(order, self.broker.spread)
        if isinstance(order, Open) and not refusal:
            self.magics[max(self.broker.held)] = request["magic"]
        return self.after_order(SimpleNamespace(retcode=RETCODES[refusal], comment=refusal or "Request executed"))
