"""The usual terms of a symbol, found from its name or, failing that, from its prices."""

import logging
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import pandas as pd

from neuronet.arguments import require_settings, require_type
from neuronet.files import FilePath, as_path
from neuronet.market.bars import BarSource, price_digits
from neuronet.market.features import WARM_UP
from neuronet.trading.terms import Terms

log = logging.getLogger("neuronet")

GivenTerms = Terms | Mapping[str, Any] | None

_MONEY = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|TRY|ZAR|MXN|SGD|HKD|CNH|RUB"
_PAIR = re.compile(rf"({_MONEY}|XAU|XAG|BTC|ETH)[-_/ ]?({_MONEY})")
_METALS = re.compile(r"(?<![A-Z])(GOLD|SILVER)(?![A-Z]{2})")
_ENOUGH_BARS = 50  # for the prices' last digit to have shown itself


class _Contract(NamedTuple):
    size: float
    digits: int
    spread: float  # in price units, for bars that have none
    deposit: float


_CURRENCY, _YEN = _Contract(100_000, 5, 0.0001, 100), _Contract(100_000, 3, 0.015, 100)
# The smallest lot of a metal moves about ten times as much money as that of a currency.
_BY_BASE = {"XAU": _Contract(100, 2, 0.3, 1000), "XAG": _Contract(5000, 3, 0.03, 1000)}
# The range of prices and the numbers of decimals by which unnamed bars are recognised.
_LOOKS = {
    ("EUR", "USD"): (0.5, 2.5, (4, 5, None)),
    ("USD", "JPY"): (70, 200, (3,)),
    ("XAU", "USD"): (1000, 6000, (2, 3)),
}


def terms_for(bars: pd.DataFrame, name: FilePath | None = None, **overrides: Any) -> Terms:
    """The terms for bars from `read_bars`. `name` is their file's. `overrides` are fields of Terms; None is ignored."""
    require_type("The bars", bars, pd.DataFrame, "a DataFrame from read_bars")
    given = given_terms(overrides)
    require_settings(given, Terms)
    for key, value in given.items():
        if key.endswith("currency"):
            given[key] = str(value).upper()

    # Only bars from before any test, so that no later price can change a decision.
    price, digits = float(bars["open"].iloc[0]), price_digits(bars.head(WARM_UP))
    pair = _named_pair(str(given.get("symbol") or (as_path(name, "The name").name if name else "")))
    symbol = given.get("symbol", "".join(pair or ()))
    if not symbol and "contract_size" not in given:
        pair = next((like for like, (low, high, at) in _LOOKS.items() if low <= price <= high and digits in at), None)
    base, quote = pair or ("", "USD")
    if base in _MONEY.split("|"):
        contract = _YEN if quote in ("JPY", "HUF") else _CURRENCY
    else:
        contract = _BY_BASE.get(base, _Contract(1, 5 if digits is None else digits, abs(price) * 1e-4, 1000))

    # A file counts its spreads in its own broker's points, and brokers differ by a digit.
    has_spreads = "spread" in bars and bool(bars["spread"].any())
    own_digits = has_spreads and len(bars) >= _ENOUGH_BARS and digits in (contract.digits - 1, contract.digits + 1)
    point = float(f"1e-{digits if own_digits else contract.digits}")
    base, quote = given.get("base_currency", base), given.get("quote_currency", quote)
    # An account in one of the pair's currencies needs no rate from outside the bars.
    account = "USD" if "USD" in (base, quote) or "quote_rate" in given else base if base in _MONEY.split("|") else quote
    usual = {"symbol": symbol, "point": point, "contract_size": contract.size, "deposit": contract.deposit}
    usual |= {"base_currency": base, "quote_currency": quote, "account_currency": account}
    if not has_spreads:
        usual["spread"] = max(1, round(contract.spread / Terms(point=given.get("point", point)).point))
    terms = Terms(**usual | given)
    if "contract_size" not in given and not (symbol and pair):
        log.warning(
            "The symbol is not known, so a lot is taken as %g units priced in %s%s. Set --symbol or --contract-size.",
            terms.contract_size,
            terms.quote_currency,
            f", as for {''.join(pair)}" if pair else "",
        )
    return terms


def given_terms(terms: GivenTerms) -> dict[str, Any]:
    require_type("The terms", terms, (Terms, Mapping, type(None)), "a Terms, or a dict of its fields")
    given = asdict(terms) if isinstance(terms, Terms) else terms or {}
    return {name: value for name, value in given.items() if value is not None}


def chosen_terms(terms: GivenTerms, bars: pd.DataFrame, source: BarSource) -> Terms:
    """From whole terms, or from those that differ from the usual ones for `bars`, which were read from `source`."""
    if isinstance(terms, Terms):
        return terms
    return terms_for(bars, None if isinstance(source, pd.DataFrame) else source, **given_terms(terms))


def _named_pair(name: str) -> tuple[str, str] | None:
    if pair := _PAIR.search(name.upper()):
        return pair[1], pair[2]
    if metal := _METALS.search(name.upper()):
        return "XAU" if metal[1] == "GOLD" else "XAG", "USD"
    return None
