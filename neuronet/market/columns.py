"""The columns that hold the prices of bars and of ticks."""

PRICES = ("open", "high", "low", "close")
QUOTES = ("bid", "ask")
