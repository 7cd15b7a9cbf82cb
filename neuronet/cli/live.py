"""`neuronet live`: a trained run beside a MetaTrader 5 terminal."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neuronet.cli.options import Device
from neuronet.device.context import Context
from neuronet.errors import NeuroNetError
from neuronet.trading.live.ledger import Ledger
from neuronet.trading.live.robot import Robot
from neuronet.trading.live.terminal import Terminal
from neuronet.trading.runs.policy import load_policy
from neuronet.trading.runs.record import read_record

log = logging.getLogger("neuronet")


def live(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a trained run.")],
    trade: Annotated[bool, Option("--trade", help="Send the orders. Without this they are only printed.")] = False,
    symbol: Annotated[str | None, Option(help="As the broker spells it. Default: the run's.")] = None,
    max_lots: Annotated[
        float | None, Option(help="The most that its positions may add up to. Default: the symbol's smallest order.")
    ] = None,
    magic: Annotated[
        int | None, Option(min=1, max=2**63 - 1, help="The number that marks its positions. Default: one kept in DIR.")
    ] = None,
    terminal: Annotated[str | None, Option(help="The path of terminal64.exe. Default: the one that is found.")] = None,
    bars: Annotated[int | None, Option(min=1, help="Stop after this many bars. Default: at Ctrl-C.")] = None,
    device: Device = None,
) -> None:
    """Follow a MetaTrader 5 terminal with a trained run. A dry run unless --trade is given.

    It has been tested against a stand-in only, never a real terminal. Try it on a demo account.
    """
    record, ledger = read_record(folder), Ledger(folder / "live")
    if trade and record.settings.get("synthetic"):
        raise NeuroNetError(f"{folder} was trained on a synthetic market. To trade, train on an export of real bars.")
    if not (symbol := symbol or record.terms.symbol):
        raise NeuroNetError(f"{folder} does not know its bars' symbol. Give it as --symbol.")
    magic = magic or ledger.magic(keep=trade)
    with Terminal(symbol, record.bar_seconds, magic, terminal) as market, Context(device) as context:
        robot = Robot(load_policy(folder, context), market, record.terms, max_lots, ledger if trade else None)
        server, login = market.login
        log.info("%s on the %s account %s at %s.", symbol, "REAL" if market.is_real else "demo", login, server)
        if trade:
            log.info("Trading up to %g lots, with the magic number %d. Ctrl-C stops.", robot.max_lots, magic)
        else:
            log.info("A dry run: orders are sent only with --trade. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            robot.run(bars)
        log.info("Stopped. Any open positions stay open, with their levels.")
