"""What a net is built from: the fields of MQL5's CLayerDescription, checked and immutable."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from numbers import Real
from typing import Any

from neuronet.errors import NeuroNetError, suggestion
from neuronet.type_codes import is_library_type, type_code, type_name

_UINT_MAX = 2**32 - 1


class Activation(IntEnum):
    NONE = -1
    TANH = 0
    SIGMOID = 1
    LRELU = 2
    SOFTPLUS = 3
    GELU = 4
    MINUS_SOFTPLUS = 5
    ELU = 6

    @property
    def mql5_name(self) -> str:
        return ("None", "TANH", "SIGMOID", "LReLU", "SoftPlus", "GELU", "MinusSoftPlus", "ELU")[self + 1]

    @classmethod
    def of(cls, value: "int | str | None") -> "Activation":
        """From a code or a name."""
        return value if isinstance(value, cls) else _choice("activation", "None" if value is None else value, list(cls))


class Optimization(IntEnum):
    SGD = 0
    ADAM = 1
    LS = 2
    ADAM_MINI = 3

    @property
    def mql5_name(self) -> str:
        return self.name


@dataclass(frozen=True, init=False, repr=False)
class LayerDescription:
    """One layer of a net. Each type reads the fields it needs and ignores the rest.

    The constructor takes names or codes, any sequence for a tuple, and whole floats for integers (MQL5 sources
    write `batch = 1e4`). The fields always hold the types declared here.
    """

    type: int
    count: int
    window: int
    window_out: int
    step: int
    layers: int
    batch: int
    activation: Activation
    optimization: Optimization
    probability: float
    variables: int
    windows: tuple[int, ...]
    units: tuple[int, ...]
    heads: tuple[int, ...]
    radius: tuple[float, ...]

    def __init__(
        self,
        /,
        type: int | str,
        count: float = 0,
        window: float = 1,
        window_out: float = 0,
        step: float = 1,
        layers: float = 1,
        batch: float = 10000,
        activation: int | str | None = Activation.TANH,
        optimization: int | str = Optimization.ADAM,
        probability: float = 0.1,
        variables: float = 1,
        windows: Iterable[float] = (),
        units: Iterable[float] = (),
        heads: Iterable[float] = (),
        radius: Iterable[float] = (),
        **unknown: object,
    ) -> None:
        for field in unknown:
            raise NeuroNetError(f"A layer description has no field {field!r}. {suggestion(field, _FIELDS)}")
        # Frozen dataclasses refuse assignment, but not this.
        vars(self).update(
            type=_type(type),
            count=_whole("count", count),
            window=_whole("window", window),
            window_out=_whole("window_out", window_out),
            step=_whole("step", step),
            layers=_whole("layers", layers),
            batch=_whole("batch", batch),
            activation=Activation.of(activation),
            optimization=_choice("optimization", optimization, list(Optimization)),
            probability=_real("probability", probability),
            variables=_whole("variables", variables),
            windows=_tuple("windows", windows, _whole),
            units=_tuple("units", units, _whole),
            heads=_tuple("heads", heads, _whole),
            radius=_tuple("radius", radius, _real),
        )

    @classmethod
    def of(cls, source: "LayerDescription | Mapping[str, Any]") -> "LayerDescription":
        """A description as it is, or one made from a dict of fields, where `type_name` may stand in for `type`."""
        if isinstance(source, LayerDescription):
            return source
        if not isinstance(source, Mapping):
            raise NeuroNetError(f"A layer is described by a LayerDescription or a dict of its fields, not {source!r}.")
        given = {str(field): value for field, value in source.items()}
        if "type_name" in given:
            given.setdefault("type", given.pop("type_name"))
        if "type" not in given:
            raise NeuroNetError(f"The layer description {given!r} has no type. Add one, such as 'type': 'BaseOCL'.")
        return cls(**given)

    @property
    def name(self) -> str:
        """The short name of the type, such as "SpikeConvGRU"."""
        return type_name(self.type)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON, with names in place of the codes that have one. `of` reads it back."""
        result = {field: list(value) if isinstance(value, tuple) else value for field, value in vars(self).items()}
        result.update(
            type=self.name if is_library_type(self.type) else self.type,
            activation=self.activation.mql5_name,
            optimization=self.optimization.mql5_name,
        )
        return result

    def __repr__(self) -> str:
        values, defaults = self.to_dict(), LayerDescription(self.type).to_dict()
        changed = "".join(f", {field}={value!r}" for field, value in values.items() if value != defaults[field])
        return f"LayerDescription({values['type']!r}{changed})"


_FIELDS = tuple(field.name for field in fields(LayerDescription))


def _as_float(value: object) -> float:
    """NaN for anything but a number that a float can hold."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def _real(field: str, value: object) -> float:
    number = _as_float(value)
    if not math.isfinite(number):
        raise NeuroNetError(f"A layer's {field} must be a finite number, not {value!r}.")
    return number


def _whole(field: str, value: object) -> int:
    number = _as_float(value)
    if not (number.is_integer() and 0 <= number <= _UINT_MAX):
        raise NeuroNetError(f"A layer's {field} must be a whole number from 0 to {_UINT_MAX}, not {value!r}.")
    return int(number)


def _tuple[Item](field: str, values: object, convert: Callable[[str, object], Item]) -> tuple[Item, ...]:
    not_a_list = isinstance(values, str | bytes | Mapping | set | frozenset) or getattr(values, "ndim", 1) != 1
    if not_a_list or not isinstance(values, Iterable):
        raise NeuroNetError(f"A layer's {field} must be a list of numbers, not {values!r}.")
    return tuple(convert(f"{field}[{index}]", value) for index, value in enumerate(values))


def _type(value: object) -> int:
    number = _as_float(type_code(value) if isinstance(value, str) else value)
    if not (number.is_integer() and number > 0):
        raise NeuroNetError(f"A layer's type must be a name such as 'BaseOCL' or a positive code, not {value!r}.")
    return int(number)


def _choice[Choice: (Activation, Optimization)](field: str, value: object, members: list[Choice]) -> Choice:
    for member in members:
        if isinstance(value, str) and value.lower() in (member.name.lower(), member.mql5_name.lower()):
            return member
        if _as_float(value) == member:
            return member
    raise NeuroNetError(f"Unknown {field} {value!r}. {suggestion(str(value), (m.mql5_name for m in members))}")
