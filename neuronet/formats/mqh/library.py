"""The constants, functions and methods of MQL5 and of the library that descriptions may use."""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from inspect import signature

from neuronet.description import Activation, Optimization
from neuronet.formats.mqh.objects import Description, List
from neuronet.formats.mqh.values import (
    Array,
    LayerType,
    Number,
    Object,
    Refusal,
    Value,
    as_array,
    as_index,
    as_number,
    binary,
    boolean,
    common_type,
    convert,
    integer,
    is_true,
    spoken,
    unary,
)

# Each timeframe's value in ENUM_TIMEFRAMES, and its seconds.
_PERIODS = {
    **{f"PERIOD_M{n}": (n, 60 * n) for n in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)},
    **{f"PERIOD_H{n}": (0x4000 + n, 3600 * n) for n in (1, 2, 3, 4, 6, 8, 12)},
    "PERIOD_D1": (0x4018, 86400),
    "PERIOD_W1": (0x8001, 604800),
    "PERIOD_MN1": (0xC001, 2592000),
}
_SECONDS = dict(_PERIODS.values())
_signature = cache(signature)
_ZERO, _WHOLE_ARRAY = integer(0), integer(-1)

CONSTANTS: dict[str, Value] = {
    "true": boolean(True),
    "false": boolean(False),
    "NULL": None,
    "WHOLE_ARRAY": _WHOLE_ARRAY,
    "POINTER_INVALID": _ZERO,
    "PERIOD_CURRENT": _ZERO,
    "M_PI": Number("double", math.pi),
    **{name: integer(code) for name, (code, _) in _PERIODS.items()},
    **{member.mql5_name: integer(int(member)) for member in Activation},
    **{member.mql5_name: integer(int(member)) for member in Optimization},
}
PRINTING = ("Print", "PrintFormat", "printf", "Alert", "Comment")


def layer_type(name: str) -> LayerType | None:
    return LayerType(name) if re.match(r"def[A-Z]", name) else None


def _period_seconds(period: Value = _ZERO) -> Value:
    if as_index(period) not in _SECONDS:
        raise Refusal("PeriodSeconds needs a timeframe such as PERIOD_H1: there is no chart, and so no current one.")
    return integer(_SECONDS[as_index(period)])


def _extreme(sign: str, a: Value, b: Value) -> Value:
    return convert(a if is_true(binary(sign, a, b)) else b, common_type(as_number(a).type, as_number(b).type))


def _absolute(x: Value) -> Value:
    return unary("-" if as_number(x).value < 0 else "+", x)


def _of_doubles(function: Callable[..., float], *arguments: Value) -> Value:
    numbers = [as_number(each).value for each in arguments]
    try:
        return Number("double", float(function(*numbers)))
    except (ValueError, OverflowError):
        raise Refusal(f"The function has no value at {', '.join(map(str, numbers))}.") from None


def _of_one(function: Callable[[float], float], x: Value) -> Value:
    return _of_doubles(function, x)


def _of_two(function: Callable[[float, float], float], x: Value, y: Value) -> Value:
    return _of_doubles(function, x, y)


def _round(x: float) -> float:
    """Halves go away from zero, where Python's go to the even number."""
    return math.trunc(x) + math.trunc(2 * math.modf(x)[0])


def _array_copy(
    target: Value, source: Value, at: Value = _ZERO, start: Value = _ZERO, count: Value = _WHOLE_ARRAY
) -> Value:
    """The target grows, and never shrinks."""
    array, first = as_array(target), as_index(at)
    cells = as_array(source).cells[as_index(start) :]
    if first < 0 or as_index(start) < 0 or (cells and as_index(count) == 0):
        raise Refusal("ArrayCopy needs positions from 0 up, and a count other than 0.")
    values = [cell.get() for cell in (cells if as_index(count) < 0 else cells[: as_index(count)])]
    array.resize(max(len(array.cells), first + len(values)))
    for index, value in enumerate(values, first):
        array.cells[index].set(value)
    return integer(len(values))


def _array_size(array: Value) -> Value:
    return integer(len(as_array(array).cells))


def _array_resize(array: Value, size: Value, _reserve: Value = None) -> Value:
    as_array(array).resize(as_index(size))
    return integer(as_index(size))


def _array_fill(array: Value, start: Value, count: Value, value: Value) -> Value:
    for index in range(as_index(start), as_index(start) + as_index(count)):
        as_array(array).element(index).set(value)
    return count


Function = Callable[..., Value]
# Their result has the type of their arguments.
TYPE_KEEPING: dict[str, Function] = {
    **dict.fromkeys(("MathMax", "fmax"), partial(_extreme, ">")),
    **dict.fromkeys(("MathMin", "fmin"), partial(_extreme, "<")),
    **dict.fromkeys(("MathAbs", "fabs"), _absolute),
}
FLOATING: dict[str, Function] = {
    **dict.fromkeys(("MathCeil", "ceil"), partial(_of_one, math.ceil)),
    **dict.fromkeys(("MathFloor", "floor"), partial(_of_one, math.floor)),
    **dict.fromkeys(("MathRound", "round"), partial(_of_one, _round)),
    **dict.fromkeys(("MathSqrt", "sqrt"), partial(_of_one, math.sqrt)),
    **dict.fromkeys(("MathExp", "exp"), partial(_of_one, math.exp)),
    **dict.fromkeys(("MathLog", "log"), partial(_of_one, math.log)),
    **dict.fromkeys(("MathPow", "pow"), partial(_of_two, math.pow)),
    **dict.fromkeys(("MathMod", "fmod"), partial(_of_two, math.fmod)),
}
FUNCTIONS: dict[str, Function] = {
    **TYPE_KEEPING,
    **FLOATING,
    "PeriodSeconds": _period_seconds,
    "ArrayCopy": _array_copy,
    "ArrayResize": _array_resize,
    "ArrayFill": _array_fill,
    "ArrayInitialize": lambda array, value: _array_fill(array, _ZERO, _array_size(array), value),
    "ArrayFree": lambda array: _array_resize(array, _ZERO),
    "ArraySize": _array_size,
    "CheckPointer": lambda pointer: integer(int(is_true(convert(pointer, "CObject")))),
}
_METHODS = {
    Description: ("Copy",),
    List: ("Add", "Insert", "At", "Delete", "Total", "Clear", "FreeMode"),
    Array: ("Size", "Assign"),
}


def method(owner: Value, name: str) -> Function:
    if type(owner) not in _METHODS or (isinstance(owner, Object) and owner.deleted):
        raise Refusal(f"{name} is called on {spoken(owner)}.")
    known = _METHODS[type(owner)]
    if name not in known:
        raise Refusal(f"Cannot evaluate the method {name} of {spoken(owner)}. These can be: {', '.join(known)}.")
    function: Function = getattr(type(owner), name)
    return function


def call(name: str, function: Function, arguments: list[Value]) -> Value:
    try:
        _signature(function).bind(*arguments)
    except TypeError:
        raise Refusal(f"{name} is given the wrong number of arguments.") from None
    return function(*arguments)
