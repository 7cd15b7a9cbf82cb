"""The errors that users can cause, and a hint for their messages."""

import difflib
from collections.abc import Iterable


class NeuroNetError(Exception):
    """Bad input or an unusable device. The message names the cause and the remedy."""


class Diverged(NeuroNetError):
    """Training has met numbers that are not finite."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice to a mistyped word, or lists the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    return f"Choose from: {', '.join(list(by_lower.values())[:30])}."
