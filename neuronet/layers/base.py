"""What every layer is, and the container that chains layers."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from neuronet.description import Optimization
from neuronet.device.tensor import Tensor
from neuronet.layers.quirks import Quirks
from neuronet.ops.tape import Record, current, on_backward, reverse
from neuronet.ops.update import update
from neuronet.ops.variables import Parameter, Variable


@dataclass(frozen=True)
class Setup:
    """What a layer hands down to the layers that it is made of."""

    quirks: Quirks
    optimization: Optimization
    batch: int
    epsilon: float  # added to a Norm's variance


@dataclass(frozen=True)
class Call:
    """One application of a layer."""

    inputs: tuple[Any, ...]
    output: Tensor
    record: Record


class Layer:
    """Attributes that are layers or variables are found by name, and make up the paths of a net's arrays.

    The three MQL5 methods record operations. They run when a net makes a plan, not at every bar.
    """

    second_size = 0  # values of the net's second input that it reads
    clears_parts = True
    mode_changes: ClassVar[int] = 0  # lets a net see that no flag has changed without a look at each
    _training = True

    def __init_subclass__(cls) -> None:
        if "feedForward" in vars(cls):
            cls.feedForward = _recorded(vars(cls)["feedForward"])  # type: ignore[method-assign]

    def feedForward(self, x: Tensor, /, *others: Any) -> Tensor:
        """Records the layer's operations on fresh activations, and returns its output."""
        raise NotImplementedError

    def calcInputGradients(self, call: Call) -> None:
        """Records the gradients of a call's inputs and of the parameters, from the gradient of its output."""
        reverse(call.record)

    def updateInputWeights(self) -> None:
        """Records one optimiser step for every parameter that got a gradient."""
        for part in self.parts().values():
            if isinstance(part, Layer):
                part.updateInputWeights()
            elif isinstance(part, Parameter):
                update(part)

    @property
    def training(self) -> bool:
        return self._training

    @training.setter
    def training(self, flag: bool) -> None:
        self._training = bool(flag)
        Layer.mode_changes += 1

    def TrainMode(self, flag: bool) -> None:
        self.training = flag
        for part in self.parts().values():
            if isinstance(part, Layer):
                part.TrainMode(flag)

    def noise_sizes(self) -> tuple[int, ...]:
        """How many values may stand in for the layer's random draws."""
        return ()

    def cleared(self) -> Iterator[Variable]:
        """Shared variables that Clear makes 0, as it does all state."""
        for part in self.parts().values():
            if isinstance(part, Layer) and self.clears_parts:
                yield from part.cleared()

    def parts(self) -> dict[str, "Layer | Variable"]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Layer | Variable)}

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "Layer | Variable"]]:
        """Every layer and variable inside, by path."""
        for name, part in self.parts().items():
            yield prefix + name, part
            if isinstance(part, Layer):
                yield from part.walk(f"{prefix}{name}/")


def _recorded(feed_forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keeps each call's record apart, for the layer's own calcInputGradients to reverse."""

    @functools.wraps(feed_forward)
    def wrapper(self: Layer, *inputs: Any) -> Tensor:
        with current().nested() as record:
            output = feed_forward(self, *inputs)
        on_backward(lambda: self.calcInputGradients(Call(inputs, output, record)))
        return output

    return wrapper


class CLayer(Layer):
    """A list of layers, each fed by the one before. Negative indexes count from the end."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._layers = list(layers)

    def __getitem__(self, index: int) -> Layer:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers)

    def feedForward(self, x: Tensor, /, *others: Any) -> Tensor:
        for layer in self._layers:
            x = layer.feedForward(x)
        return x

    def parts(self) -> dict[str, Layer | Variable]:
        return {str(index): layer for index, layer in enumerate(self._layers)}
