"""Watches a terminal for new bars, asks a policy, and passes on the orders that are safe to send."""

import logging
import time
from contextlib import suppress

import numpy as np
import pandas as pd

from neuronet.errors import NeuroNetError
from neuronet.market.columns import PRICES
from neuronet.trading.live.feed import Live, bars_kept
from neuronet.trading.live.ledger import Ledger
from neuronet.trading.live.terminal import Outage, Terminal
from neuronet.trading.terms import Terms
from neuronet.trading.tester.orders import BUY, Close, Modify, Open, Order, Policy

log = logging.getLogger("neuronet")

POLL_SECONDS, RETRY_SECONDS = 0.25, 5.0
# The tester trades at a bar's opening. A bar is too old for that once this share of it has passed, unless it has had
# so few ticks that its market has only just opened.
LATE_SHARE, FEW_TICKS = 0.25, 20
_COLUMNS = [*PRICES, "tick_volume", "spread"]


class Robot:
    """Without a ledger it is a dry run, and sends nothing. `max_lots` caps the sum of our positions."""

    def __init__(
        self, policy: Policy, terminal: Terminal, trained: Terms, max_lots: float | None, ledger: Ledger | None
    ) -> None:
        self._terminal, self._ledger, self._history = terminal, ledger, bars_kept(policy)
        terms = terminal.terms(trained)
        self.max_lots = terms.min_lot if max_lots is None else max_lots
        if not terms.min_lot <= self.max_lots < np.inf:
            raise NeuroNetError(f"--max-lots is {max_lots}. Give a number from {terms.min_lot:g}, the smallest order.")
        if ledger:
            terminal.require_trading()
        closed = terminal.rates(self._history + 1)[:-1]
        if len(closed) < self._history:
            raise NeuroNetError(
                f"The terminal has {len(closed)} closed bars of {terminal.symbol}, and the policy needs "
                f'{self._history}. Scroll its chart back to load more, or raise "Max bars in chart" in its options.'
            )
        bars = pd.DataFrame(closed, pd.to_datetime(closed["time"], unit="s"))[_COLUMNS]
        self._live, self._opened = Live(policy, bars, terms), 0
        if not 0.5 <= (balance := terminal.account().balance) / terms.deposit <= 2:
            log.warning(
                "The balance is %.2f, and the policy was trained near %g: it may act otherwise.", balance, terms.deposit
            )

    def run(self, bars: int | None = None) -> None:
        """Until that many bars have opened. It waits out an outage, however long."""
        seen, trouble = 0, ""
        while bars is None or seen < bars:
            try:
                if self.poll():
                    seen += 1
                else:
                    time.sleep(POLL_SECONDS)
                if trouble:
                    log.info("The terminal answers again.")
                trouble = ""
            except Outage as outage:
                if str(outage) != trouble:
                    log.warning("%s Trying again every %g s.", outage, RETRY_SECONDS)
                trouble = str(outage)
                time.sleep(RETRY_SECONDS)
                with suppress(Outage):
                    self._terminal.connect()

    def poll(self) -> bool:
        """Handles the newest bar, and returns whether that was new."""
        terminal, live = self._terminal, self._live
        if terminal.rates(1)["time"][-1] <= max(self._opened, live.bars.time[-1]):
            return False
        rates, account, (now, bid, ask) = terminal.rates(self._history + 1), terminal.account(), terminal.quote()
        forming = rates[-1]
        if now < forming["time"]:  # the bar has come before its tick
            return False
        for bar in rates[:-1][rates["time"][:-1] > live.bars.time[-1]]:
            live.add(bar)
        self._opened = opened = int(forming["time"])
        orders = live.orders(account, time=opened, bid=bid, ask=ask)
        held = sum(position.lots for position in account.positions)
        log.info("%s  bid %.10g, %g lots held: %s", np.datetime64(opened, "s"), bid, held, live.reason or "decided")
        market = f"{terminal.login[0]}-{terminal.login[1]}-{terminal.symbol}"
        first = not self._ledger or self._ledger.claim(market, opened)
        if not orders:
            return True
        if now - opened > LATE_SHARE * terminal.bar_seconds and forming["tick_volume"] > FEW_TICKS:
            log.info("  This bar opened %d s ago, too long to trade its opening. Waiting for the next.", now - opened)
        elif not first or any(position.time >= opened for position in account.positions):
            log.info("  This bar has been handled before. Waiting for the next.")
        else:
            self._pass_on(orders, {position.ticket: position.lots for position in account.positions})
        return True

    def _pass_on(self, orders: list[Order], held: dict[int, float]) -> None:
        """Counts the lots itself, as the terminal may list a position late, even one whose order seemed to fail."""
        opened = 0.0
        for order in orders:
            if isinstance(order, Open) and order.lots > (room := self.max_lots - sum(held.values()) - opened) + 1e-9:
                log.info("  %s: capped by --max-lots %g", _described(order), self.max_lots)
                order = order._replace(lots=self._live.terms.lots_within(room))
                if not order.lots:
                    continue
            if failure := self._terminal.send(order) if self._ledger else None:
                log.warning("  %s: failed, %s", _described(order), failure)
            else:
                log.info("  %s: %s", _described(order), "sent" if self._ledger else "not sent, as this is a dry run")
            if isinstance(order, Open):
                opened += max(order.lots, 0)
            elif isinstance(order, Close) and not failure and order.ticket in held:
                held[order.ticket] = 0 if order.lots is None else max(held[order.ticket] - order.lots, 0)


def _described(order: Order) -> str:
    if isinstance(order, Close):
        return f"close {'all' if order.lots is None else f'{order.lots:g} lots'} of #{order.ticket}"
    levels = f"sl {order.sl:.10g}, tp {order.tp:.10g}"
    if isinstance(order, Modify):
        return f"move #{order.ticket} to {levels}"
    return f"{'buy' if order.side == BUY else 'sell'} {order.lots:g}, {levels}"
