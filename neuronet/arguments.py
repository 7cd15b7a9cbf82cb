"""Checks the types, numbers, sizes, flags and functions that users give."""

import math
from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral, Real
from reprlib import repr as short

import numpy as np

from neuronet.errors import NeuroNetError, suggestion

MOST_LAYERS = 1000  # in a net
MOST_VALUES = 2**28  # in an array


def require_type(name: str, value: object, kind: type | tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, kind):
        raise NeuroNetError(f"{name} must be {wanted}, not {short(value)}.")


def require_settings(names: Iterable[str], settings: type) -> None:
    """That each is a field of that dataclass."""
    known = [field.name for field in fields(settings)]
    for name in names:
        if name not in known:
            raise NeuroNetError(f"There is no setting {name!r}. {suggestion(name, known)}")


def as_names(name: str, value: object) -> tuple[str, ...]:
    """One string, or any collection of them."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for each in names:
        require_type(name, each, str, "a list of names")
    return names


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise NeuroNetError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def checked_size(size: int) -> int:
    if size > MOST_VALUES:
        raise NeuroNetError(f"It needs an array of {size:,} values, and the limit is {MOST_VALUES:,}")
    return size


def checked_flag(name: str, value: object) -> bool:
    """Text is refused, since "False" would count as true."""
    require_type(name, value, (int, np.bool_), "True or False")
    return bool(value)


def checked_amount(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise NeuroNetError(f"{name} must be a finite number that is not negative, not {value!r}.")
    return float(value)


def require_progress(progress: object, of: str) -> None:
    if not (progress is None or callable(progress)):
        raise NeuroNetError(f"progress must be a function of {of}, not {progress!r}.")
