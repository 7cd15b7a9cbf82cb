"""The page's sections on a test. `figures` are those of `statistics.summary`."""

import numpy as np
import pandas as pd

from neuronet.trading.outcome import Result
from neuronet.trading.report.blocks import Report, Section, Table, cell, label
from neuronet.trading.report.charts import MOST_MARKED_TRADES, account_chart, luck_chart, price_chart
from neuronet.trading.tester.broker import NO_MONEY
from neuronet.trading.tester.luck import LEAST_ENTRIES, LEVEL, Luck
from neuronet.trading.tester.orders import BUY, OUTPUTS

MOST_LISTED_TRADES = 500


def headline(figures: Report) -> dict[str, str]:
    return {
        f"Net profit, {figures['currency']}": f"{figures['net_profit']:+,.2f}",
        f"Balance, from {figures['deposit']:,.0f}": f"{figures['final_balance']:,.2f}",
        "Trades": f"{figures['trades']:,}",
        "Profit factor": _fixed(figures["profit_factor"]),
        "Equity drawdown": f"{figures['equity_drawdown']['relative_percent']:.1f}%",
        "Buy and hold": f"{figures['buy_and_hold']['net_profit']:+,.2f}",
    }


def trading_sections(result: Result, figures: Report, chance: Luck) -> list[Section]:
    few = chance.entries < LEAST_ENTRIES
    decisions = _decisions(result, few)
    if result.trades.empty:
        return [decisions]
    sections = [_account(result), _figures(figures), _luck(result, figures, chance), _prices(result)]
    return [decisions, *sections] if few else [*sections, decisions]


def terms_table(result: Result) -> Table:
    terms, spreads = result.terms, result.curve["spread"] / result.terms.point
    money = terms.account_currency
    spread = f"the bars' own, {spreads.min():.0f} to {spreads.max():.0f} points, mean {spreads.mean():.1f}"
    rows = {
        "symbol": terms.symbol or "not known",
        "point": np.format_float_positional(terms.point),
        "lot": f"{terms.contract_size:,g} units, priced in {terms.quote_currency}",
        "order size": f"{terms.min_lot:g} to {terms.max_lot:g} lots, in steps of {terms.lot_step:g}",
        "deposit": f"{terms.deposit:,.2f} {money}",
        "leverage": f"1:{terms.leverage:g}",
        "stop-out": f"{terms.stop_out:g}%",
        "stops level": f"{terms.stops_level:g} points",
        "spread": spread if terms.spread is None else f"{terms.spread:g} points",
        "commission": f"{terms.commission:g} {money} a lot, each way",
        "swap": f"{terms.swap_long:g} long, {terms.swap_short:g} short, in points a night",
        "bars with finer bars": result.finer_bars,
    }
    if terms.quote_rate:
        rows[f"one {terms.quote_currency}"] = f"{terms.quote_rate:g} {money}"
    return Table(["Terms of trade", ""], list(rows.items()))


def written_trades(result: Result) -> pd.DataFrame:
    return result.trades.assign(side=np.where(result.trades["side"] == BUY, "buy", "sell"))


def _account(result: Result) -> Section:
    pooled = (
        f"The {result.accounts} runs of each period are accounts side by side, shown as their sum. They trade the "
        "same bars, so the interval and the random entries count them as one piece of evidence."
    )
    chained = "Each period starts from a fresh deposit. Here their profits add up, so a loss can pass one deposit."
    notes = [chained] * ("run" in result.trades) + [pooled] * (result.accounts > 1)
    if unpaid := result.refusals.get(NO_MONEY):
        notes.append(f"Orders refused for lack of margin: {unpaid:,}. A larger deposit would have traded otherwise.")
    return Section("Balance and equity", [*notes, account_chart(result)])


def _figures(figures: Report) -> Section:
    sides = figures, figures["longs"], figures["shorts"]
    trades = [
        [label(name), *(_fixed(side[name]) for side in sides)]
        for name in figures["longs"]
        if name not in ("won", "lost")
    ]
    trades.insert(2, ["won", *(f"{s['won']:,} ({s['won'] / s['trades']:.0%})" if s["trades"] else "0" for s in sides)])
    falls = figures["balance_drawdown"], figures["equity_drawdown"]
    drawdowns = [
        ["absolute", *(_fixed(fall["absolute"]) for fall in falls)],
        ["maximal", *(f"{fall['maximal']:,.2f} ({fall['maximal_percent']:.2f}%)" for fall in falls)],
        ["relative", *(f"{fall['relative_percent']:.2f}% ({fall['relative']:,.2f})" for fall in falls)],
    ]
    others = [
        ["recovery factor", _fixed(figures["recovery_factor"])],
        ["Sharpe ratio", _fixed(figures["sharpe_ratio"])],
        ["bars in the market", f"{figures['bars_in_market']:,} of {figures['bars']:,}"],
        *([name, _fixed(cost)] for name, cost in figures["costs"].items()),
    ]
    return Section(
        "Figures",
        [
            f"Money is in {figures['currency']}, after costs. A partial close counts as a trade.",
            Table(["Trades", "All", "Longs", "Shorts"], trades),
            Table(["Drawdown", "Balance", "Equity"], drawdowns),
            Table(["Risk and costs", ""], others),
            Table(["Closed by", "Trades"], list(figures["exits"].items())),
        ],
    )


def _luck(result: Result, figures: Report, chance: Luck) -> Section:
    hold, random = figures["buy_and_hold"], figures["random_entries"]
    rows: list[list[str | None]] = [
        ["this test", _fixed(figures["net_profit"]), _between(*chance.interval)],
        [f"random entries, median of {random['runs']:,} runs", _fixed(random["median"]), _between(*random["interval"])],
        [f"buy and hold, {hold['lots']:g} lots", _fixed(hold["net_profit"]), None],
    ]
    method = (
        "The test's interval comes from a block bootstrap of its changes in equity. Each random run enters the same "
        f"trades, with their sides, lots, durations and costs, at random bars; {chance.p_value:.1%} of them earn at "
        f"least as much. An edge is claimed only with {LEAST_ENTRIES} entries or more, an interval above zero, and at "
        f"most {LEVEL:.0%} of random runs as good. That holds for one test, and not for the best of many tries."
    )
    table = Table(["At the same costs", "Net profit", f"{1 - LEVEL:.0%} interval"], rows)
    return Section("Skill or luck", [luck_chart(result, chance), table, method])


def _prices(result: Result) -> Section:
    trades, count = written_trades(result).head(MOST_LISTED_TRADES), len(result.trades)
    digits = len(np.format_float_positional(result.terms.point).partition(".")[2])
    shown = trades[["open_time", "side", "lots", "open_price", "close_time", "close_price", "reason", "profit"]].assign(
        **{name: trades[name].map(f"{{:.{digits}f}}".format) for name in ("open_price", "close_price")},
        profit=trades["profit"].map(_fixed),
    )
    caption = f"List of {'the' if count == len(trades) else f'the first {len(trades)} of'} {count:,} trades"
    listing = Table([label(name).capitalize() for name in shown], shown.to_numpy().tolist(), caption, folded=True)
    thinned = [f"The chart marks the {MOST_MARKED_TRADES:,} trades that won or lost most."] * (
        count > MOST_MARKED_TRADES
    )
    return Section("Trades on the price chart", [price_chart(result), *thinned, listing])


def _decisions(result: Result, few: bool) -> Section:
    bars, outputs = len(result.decisions), result.decisions[list(OUTPUTS)].dropna()
    blocks: list[str | Table] = []
    if result.reasons:
        rows = [[reason, count, f"{count / bars:.1%}"] for reason, count in result.reasons.items()]
        blocks += [f"On {rows[0][1]:,} of {bars:,} bars, {rows[0][0]}.", Table(["Rule", "Bars", "Share"], rows)]
    elif few and not result.refusals:
        blocks.append(
            f"The broker refused no order: the policy asked for no more in {bars:,} bars, and gave no reason."
        )
    if result.refusals:
        refusal, count = next(iter(result.refusals.items()))
        blocks.append(f'Orders that the broker refused with "{refusal}": {count:,}.')
        blocks.append(Table(["Refused by the broker", "Orders"], list(result.refusals.items())))
    if len(outputs):
        spans = [[label(name), *(f"{x:.4f}" for x in outputs[name].quantile([0, 0.5, 1]))] for name in OUTPUTS]
        blocks.append(Table(["The actor's output", "Lowest", "Median", "Highest"], spans))
    blocks.sort(key=lambda block: isinstance(block, Table))
    return Section(
        "Why no trade was made" if result.trades.empty else "Why so few trades" if few else "Decisions", blocks
    )


def _fixed(value: float | None) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else cell(value)


def _between(low: float, high: float) -> str:
    return f"{low:,.2f} to {high:,.2f}"
