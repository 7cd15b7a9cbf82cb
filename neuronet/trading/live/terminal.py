"""One symbol of a MetaTrader 5 terminal, through MetaQuotes' package, in the tester's words."""

import importlib
from dataclasses import replace
from typing import Any

from neuronet.errors import NeuroNetError
from neuronet.market.clock import DAY
from neuronet.trading.terms import Terms
from neuronet.trading.tester.orders import BUY, SELL, Account, Modify, Open, Order, Position

DEVIATION = 10  # points of slippage that an order accepts, where the broker asks
_FILL_OR_KILL, _IMMEDIATE_OR_CANCEL = 1, 2  # flags of a symbol's filling_mode, which the package does not name
_UNITS = (("W", 7 * DAY), ("D", DAY), ("H", 3600), ("M", 60))


class Outage(NeuroNetError):
    """The terminal does not answer, or has lost its server. It may come back."""


class Terminal:
    """Sees and touches only the positions that carry `magic`."""

    def __init__(self, symbol: str, bar_seconds: int, magic: int, path: str | None = None) -> None:
        try:
            self._mt5: Any = importlib.import_module("MetaTrader5")
        except ImportError as error:
            raise NeuroNetError(
                "Live trading needs MetaQuotes' MetaTrader5 package, which exists for Windows only. "
                "There, run: python -m pip install MetaTrader5"
            ) from error
        self.symbol, self.bar_seconds, self.magic, self._path = symbol, bar_seconds, magic, path
        frames = (f"TIMEFRAME_{unit}{bar_seconds // size}" for unit, size in _UNITS if bar_seconds % size == 0)
        self._timeframe = getattr(self._mt5, next(frames, ""), None)
        if self._timeframe is None:
            raise NeuroNetError(f"MetaTrader has no bars of {bar_seconds} s. Train on one of its time frames.")

    def __enter__(self) -> "Terminal":
        try:
            self.connect()
            account = self._ask("account_info")
            self.login: tuple[str, int] = account.server, account.login
            self.is_real: bool = account.trade_mode == self._mt5.ACCOUNT_TRADE_MODE_REAL
            if not self._mt5.symbol_select(self.symbol, True):
                near = [each.name for each in self._mt5.symbols_get(f"*{self.symbol[:6].upper()}*") or ()]
                raise NeuroNetError(
                    f"The terminal has no symbol {self.symbol!r}. Give --symbol as the broker spells it"
                    + (f": {', '.join(near[:8])}." if near else ".")
                )
        except BaseException:
            self._mt5.shutdown()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._mt5.shutdown()

    def connect(self) -> None:
        if not self._mt5.initialize(*([self._path] if self._path else [])):
            raise Outage(
                f"Cannot reach a MetaTrader 5 terminal: {self._mt5.last_error()}. "
                "Start it and log in, or give the path of its terminal64.exe as --terminal."
            )

    def require_trading(self) -> None:
        terminal, account = self._ask("terminal_info"), self._ask("account_info")
        if account.margin_mode != self._mt5.ACCOUNT_MARGIN_MODE_RETAIL_HEDGING:
            raise NeuroNetError("This account nets its positions, which would mix ours with others. Use a hedging one.")
        if not terminal.trade_allowed or terminal.tradeapi_disabled:
            raise NeuroNetError(
                "The terminal forbids automated trading. Switch Algo Trading on, and allow the Python API under "
                "Tools, Options, Expert Advisors."
            )
        if not (account.trade_allowed and account.trade_expert):
            raise NeuroNetError(
                "This login may not trade by program. Log in with the master password, or ask the broker."
            )

    def terms(self, trained: Terms) -> Terms:
        """The broker's contract and limits. The deposit stays the one that the policy was trained with."""
        symbol, account = self._ask("symbol_info", self.symbol), self._ask("account_info")
        rate = symbol.trade_tick_value / ((symbol.trade_tick_size or symbol.point) * symbol.trade_contract_size)
        return replace(
            trained,
            symbol=self.symbol,
            point=symbol.point,
            contract_size=symbol.trade_contract_size,
            # A metal's or an index's base currency is often given as the quote's.
            base_currency="" if symbol.currency_base == symbol.currency_profit else symbol.currency_base,
            quote_currency=symbol.currency_profit,
            account_currency=account.currency,
            quote_rate=rate or None,
            leverage=account.leverage,
            min_lot=symbol.volume_min,
            lot_step=symbol.volume_step,
            max_lot=symbol.volume_max,
            stops_level=symbol.trade_stops_level,
            spread=None,
        )

    def rates(self, count: int) -> Any:
        """Records of the newest bars, oldest first. The last is still forming."""
        if not self._ask("terminal_info").connected:
            raise Outage("The terminal has no connection to its server. Check the network and the login.")
        rates = self._ask("copy_rates_from_pos", self.symbol, self._timeframe, 0, count)
        if not len(rates):
            raise Outage(f"The terminal has no bars of {self.symbol} yet. Open its chart, so that they load.")
        return rates

    def quote(self) -> tuple[int, float, float]:
        """The newest tick's time, bid and ask."""
        tick = self._ask("symbol_info_tick", self.symbol)
        if not 0 < tick.bid <= tick.ask:
            raise Outage(f"The quote of {self.symbol} is {tick.bid}/{tick.ask}. Wait for the market to open.")
        return tick.time, tick.bid, tick.ask

    def account(self) -> Account:
        """Equity counts our positions alone, as it did in training."""
        account = self._ask("account_info")
        if (account.server, account.login) != self.login:
            raise NeuroNetError(
                f"The terminal has changed from account {self.login[1]} to {account.login}. Start again to use it."
            )
        found = self._mt5.positions_get(symbol=self.symbol)
        # To take a failed call for "no positions" would open them all again.
        if found is None and self._mt5.last_error()[0] != self._mt5.RES_S_OK:
            raise self._failure("positions_get")
        own = sorted((p for p in found or () if p.magic == self.magic), key=lambda p: (p.time_msc, p.ticket))
        sides = {self._mt5.POSITION_TYPE_BUY: BUY, self._mt5.POSITION_TYPE_SELL: SELL}
        positions = tuple(
            Position(
                p.ticket, sides[p.type], p.volume, p.price_open, p.time, p.time_update, p.sl, p.tp, p.profit, p.swap
            )
            for p in own
        )
        equity = account.balance + sum(position.profit + position.swap for position in positions)
        return Account(account.balance, equity, account.margin, positions)

    def send(self, order: Order) -> str | None:
        """Returns why it failed, if it did. There is no second try: an order that timed out may still be filled."""
        mt5, symbol, account = self._mt5, self._ask("symbol_info", self.symbol), self.account()
        request: dict[str, Any] = {"symbol": self.symbol, "magic": self.magic}
        if isinstance(order, Open):
            request |= self._deal(order.side, order.lots, symbol)
        else:
            held = next((each for each in account.positions if each.ticket == order.ticket), None)
            if held is None:
                return "no position of ours has that ticket"
            request["position"] = held.ticket
            if isinstance(order, Modify):
                request["action"] = mt5.TRADE_ACTION_SLTP
            else:
                request |= self._deal(-held.side, held.lots if order.lots is None else order.lots, symbol)
        if isinstance(order, Open | Modify):
            tick = Terms(point=symbol.trade_tick_size or symbol.point)
            request |= {"sl": float(tick.rounded(order.sl)), "tp": float(tick.rounded(order.tp))}
        answer = mt5.order_send(request)
        if answer is None:
            return f"the terminal gave no answer: {mt5.last_error()}"
        if answer.retcode in (mt5.TRADE_RETCODE_DONE, mt5.TRADE_RETCODE_PLACED):
            return None
        return f"{answer.comment} (code {answer.retcode})"

    def _deal(self, side: int, lots: float, symbol: Any) -> dict[str, Any]:
        mt5, (_, bid, ask) = self._mt5, self.quote()
        filling = mt5.ORDER_FILLING_IOC if symbol.filling_mode & _IMMEDIATE_OR_CANCEL else mt5.ORDER_FILLING_RETURN
        return {
            "action": mt5.TRADE_ACTION_DEAL,
            "type": mt5.ORDER_TYPE_BUY if side == BUY else mt5.ORDER_TYPE_SELL,
            "volume": float(lots),
            "price": ask if side == BUY else bid,
            "deviation": DEVIATION,
            "type_time": mt5.ORDER_TIME_GTC,
            "type_filling": mt5.ORDER_FILLING_FOK if symbol.filling_mode & _FILL_OR_KILL else filling,
            "comment": "neuronet",
        }

    def _ask(self, function: str, *arguments: object) -> Any:
        answer = getattr(self._mt5, function)(*arguments)
        if answer is None:
            raise self._failure(function)
        return answer

    def _failure(self, function: str) -> Outage:
        return Outage(
            f"The terminal's {function} failed: {self._mt5.last_error()}. Check that it runs and is logged in."
        )
