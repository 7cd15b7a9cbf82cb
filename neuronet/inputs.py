"""Checks the arrays that users give to a net."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError
from neuronet.moving import is_finite


def as_floats(name: str, values: ArrayLike) -> Floats:
    if type(values) is np.ndarray and values.dtype == np.float32:
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmMSU":
            raise TypeError(f"it holds {array.dtype}")
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise NeuroNetError(f"{name} must be an array of real numbers: {error}.") from None


def samples(name: str, values: ArrayLike, size: int, leading: int, finite: bool = True) -> Floats:
    """`values` as [..., size], with `leading` dimensions in front, and one more if it has streams.

    A sample may be flat or keep its rows, as [12, 9] for 108.
    """
    array = as_floats(name, values)
    shape = array.shape
    if not leading and 0 < len(shape) < 3 and shape[-1] == size and shape[0] and is_finite(array):
        return array  # the usual bar, whose checks would otherwise take longer than a small net
    if len(shape) == leading + 2 and shape[-1] == size:
        front = leading + 1
    elif shape[leading:] == (size,):
        front = leading
    else:
        fits = (
            n
            for n in (leading, leading + 1)
            if len(shape) >= n and prod(shape[n:]) == size and (n == leading or shape[n:])
        )
        front = next(fits, -1)
    if front < 0 or 0 in shape[leading:]:
        bars = "bars, " * leading
        raise NeuroNetError(f"{name} must have shape [{bars}{size}] or [{bars}streams, {size}], not {list(shape)}.")
    if finite and not is_finite(array):
        where = np.argwhere(~np.isfinite(array))[0]
        raise NeuroNetError(
            f"{name} has {array[tuple(where)]} at {where.tolist()}, as float32. Replace or drop that bar."
        )
    return array if len(shape) == front + 1 else array.reshape(*shape[:front], size)


def matching(name: str, values: ArrayLike, size: int, x: Floats, leading: int, finite: bool = True) -> Floats:
    """Like `samples`, for values that go with the input x."""
    array = as_floats(name, values)
    if size == 1 and array.shape == x.shape[:-1]:
        array = array[..., None]
    array = samples(name, array, size, leading, finite)
    if array.shape[:-1] != x.shape[:-1]:
        raise NeuroNetError(
            f"{name} must have shape {[*x.shape[:-1], size]} to go with the input, not {list(array.shape)}."
        )
    return array


def with_position_code(x: Floats, window: int) -> Floats:
    """MQL5's `tem`: sines and cosines of each value's row and column, in rows of `window`."""
    row, column = np.divmod(np.arange(x.shape[-1]), window)
    angle = (row / 10000 ** ((2 * column + 1) / (window + 1))).astype(np.float32).astype(np.float64)
    return np.asarray(x + np.where(column % 2, np.cos(angle), np.sin(angle)), np.float32)


def second_input(second: ArrayLike | None, size: int, x: Floats, leading: int) -> Floats | None:
    """As in MQL5, a net whose layers read no second input ignores it."""
    if not size:
        return None
    if second is None:
        raise NeuroNetError(f"This net needs a second input of {size} values for each bar. Pass second=.")
    return matching("The second input", second, size, x, leading)


def noise_by_layer(
    noise: ArrayLike | Mapping[int, ArrayLike], sizes: Sequence[tuple[int, ...]], x: Floats
) -> dict[int, Floats]:
    """`sizes` has, for each layer, the numbers of values that may stand in for its draws."""
    sampling = [index for index, allowed in enumerate(sizes) if allowed]
    if not isinstance(noise, Mapping) and len(sampling) == 1:
        noise = dict.fromkeys(sampling, noise)
    if not isinstance(noise, Mapping) or not set(noise) <= set(sampling):
        raise NeuroNetError(f"Give noise as a dict by layer index. The layers that draw any are {sampling}.")
    result = {}
    for index in sorted(noise):
        values = as_floats("The noise", noise[index])
        size = next((n for n in sizes[index] if values.shape[-1:] == (n,)), sizes[index][0])
        result[index] = matching(f"The noise of layer {index}", values, size, x, 0)
    return result
