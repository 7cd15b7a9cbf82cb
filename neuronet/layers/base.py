"""What every layer is, and the container that chains layers."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from neuronet.description import Optimization
from neuronet.device.table import Function
from neuronet.device.tensor import Floats, Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.quirks import Quirks
from neuronet.ops.elementwise import copied, reshape
from neuronet.ops.gradients import gradient_of, pulled_back
from neuronet.ops.memory import emit_map, filled
from neuronet.ops.product import add_share
from neuronet.ops.tape import Record, current, fresh_like, on_backward, reverse
from neuronet.ops.update import update
from neuronet.ops.variables import Parameter, Variable
from neuronet.settings import Training


@dataclass(frozen=True)
class Setup:
    """What a layer hands down to the layers that it is made of."""

    quirks: Quirks
    optimization: Optimization
    batch: int
    epsilon: float  # added to a Norm's variance

    def inner[AnyLayer: "Layer"](self, layer: AnyLayer) -> AnyLayer:
        """Marks a part that the MQL5 library's TrainMode does not reach."""
        layer.follows_owner = not self.quirks.inner_layers_stay_live
        return layer


@dataclass(frozen=True)
class Call:
    """One application of a layer."""

    inputs: tuple[Any, ...]
    output: Tensor
    record: Record
    parts: list[tuple[object, "Call"]]  # the layers that it called
    tensors: dict[str, Tensor]  # the layer's attributes, as this call left them

    @property
    def gradient(self) -> Tensor:
        """At the output."""
        return gradient_of(self.output) or filled(self.output.shape, 0.0)

    def send(self, to: Tensor | Parameter, gradient: Tensor) -> None:
        """Adds to the gradient of an input or of a parameter. A parameter gets the sum over the streams."""
        tensor = to.tensor if isinstance(to, Parameter) else to
        add_share(tensor, reshape(gradient, tensor.shape))

    def back(self, part: "Layer", gradient: Tensor, application: int = -1) -> Tensor:
        """Takes a gradient back through a part that this call applied, and returns the one at the part's input.

        The part's parameters get their gradients on the way.
        """
        calls = [call for layer, call in self.parts if layer is part]
        if not calls:
            raise NeuroNetError(
                f"This {type(part).__name__} was not applied by the feedForward that is being reversed."
            )
        call = calls[application]
        return pulled_back(
            call.output, reshape(gradient, call.output.shape), call.inputs[:1], lambda: _reverse(part, call)
        )[0]


class Layer:
    """Attributes that are layers or variables, or public lists of them, make up the paths of a net's arrays.

    The three MQL5 methods record operations. They run when a net makes a plan, not at every bar.
    """

    second_size = 0  # values of the net's second input that it reads
    is_loss = False  # its output is what a net that ends in it minimises, with no target
    clears_parts = True
    follows_owner = True  # in TrainMode
    mode_changes: ClassVar[int] = 0  # lets a net see that no flag has changed without a look at each
    _training = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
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
            if isinstance(part, Layer) and part.follows_owner:
                part.TrainMode(flag)

    def output_gradient(self, y: Tensor, target: Tensor) -> Tensor:
        """Records the gradient of the loss, when this is a net's last layer."""
        emit_map(Function.LINEAR, gradient := fresh_like(y), target, y, p=1.0, q=-1.0)
        return gradient

    def errors(self, y: Floats, target: Floats) -> NDArray[np.float64]:
        """The loss that a net reports, for each sample."""
        difference = target - y
        errors: NDArray[np.float64] = np.einsum("...i,...i", difference, difference) / np.float64(y.shape[-1])
        return errors

    def starts(self, training: Training) -> dict[Variable, float]:
        """First values of variables inside that depend on the settings."""
        return {}

    def noise_sizes(self) -> tuple[int, ...]:
        """How many values may stand in for the layer's random draws."""
        return ()

    def cleared(self) -> Iterator[Variable]:
        """Shared variables that Clear makes 0, as it does all state."""
        for part in self.parts().values():
            if isinstance(part, Layer) and self.clears_parts:
                yield from part.cleared()

    def parts(self) -> dict[str, "Layer | Variable"]:
        found = dict(vars(self))
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict) and not name.startswith("_"):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                found |= {f"{name}/{key}": item for key, item in items}
        return {name: part for name, part in found.items() if isinstance(part, Layer | Variable)}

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
        tape = current()
        siblings, tape.calls = tape.calls, []
        with tape.nested() as record:
            output = feed_forward(self, *inputs)
            if not isinstance(output, Tensor) or not output.size:
                raise NeuroNetError(f"{type(self).__name__}.feedForward must return a tensor that has values")
            # A view shares its input's gradient, to which a hand-written method would add it once more.
            by_hand = type(self).calcInputGradients is not Layer.calcInputGradients
            if by_hand and any(isinstance(x, Tensor) and x.storage is output.storage for x in inputs):
                output = copied(output)
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        call = Call(inputs, output, record, tape.calls, tensors)
        tape.calls, tape.outputs[self] = [*siblings, (self, call)], output
        on_backward(lambda: _reverse(self, call))
        return output

    return wrapper


def _reverse(layer: Layer, call: Call) -> None:
    vars(layer).update(call.tensors)
    if current().by_hand:
        layer.calcInputGradients(call)
    else:
        reverse(call.record)


class CLayer[AnyLayer: Layer](Layer):
    """A list of layers, each fed by the one before. Negative indexes count from the end."""

    def __init__(self, layers: Iterable[AnyLayer]) -> None:
        self._layers = list(layers)

    def __getitem__(self, index: int) -> AnyLayer:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[AnyLayer]:
        return iter(self._layers)

    def feedForward(self, x: Tensor, /, *others: Any) -> Tensor:
        for layer in self._layers:
            x = layer.feedForward(x)
        return x

    def parts(self) -> dict[str, Layer | Variable]:
        return {str(index): layer for index, layer in enumerate(self._layers)}
