"""The net that users hold."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neuronet import divergence, persistence, series
from neuronet.arguments import checked_amount, checked_flag, require_progress, require_type, whole_number
from neuronet.building import Design
from neuronet.description import LayerDescription
from neuronet.device.context import Context
from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError, suggestion
from neuronet.files import FilePath
from neuronet.formats import Snapshot, write_model
from neuronet.inputs import as_floats, matching, noise_by_layer, samples, second_input, with_position_code
from neuronet.latest import LatestBar, Link
from neuronet.layers import CLayer, Layer
from neuronet.layers.quirks import Quirks
from neuronet.library import QUIRKS, quirk_names, require_dialect
from neuronet.model import Model
from neuronet.passes import Backward, Goal, soft_update
from neuronet.settings import Training
from neuronet.summary import summary

NORM_EPSILON = 1e-5
_FIRST_ARGUMENT = "A net's first argument is its Context, so it"


class Net:
    """A chain of layers on a device; MQL5's CNet. NumPy arrays go in and come out.

    With `dialect="mql5"` it has all the quirks of the MQL5 library but those in `fixes`, and adds no epsilon in Norm.
    """

    def __init__(
        self,
        context: Context,
        descriptions: Iterable[LayerDescription | Mapping[str, Any]],
        *,
        seed: int = 0,
        dialect: Literal["mql5"] | None = None,
        fixes: Iterable[str] = (),
        training: Training | None = None,
    ) -> None:
        require_type(_FIRST_ARGUMENT, context, Context, "an nn.Context()")
        require_dialect(dialect)
        require_type("A net's layers", descriptions, Iterable, "a list of descriptions")
        quirks = Quirks(frozenset(QUIRKS if dialect else ()) - quirk_names(fixes))
        epsilon, seed = 0.0 if dialect else NORM_EPSILON, whole_number("seed", seed, 0)
        self._adopt(Model(context, list(descriptions), Design(quirks, epsilon), seed, training or Training()))
        self._model.initialise()

    def _adopt(self, model: Model) -> None:
        self._model, self._passes = model, series.Passes()
        self._bar: LatestBar | None = None
        self._soft_update: tuple[object, Any] = (None, None)

    @property
    def layers(self) -> CLayer[Layer]:
        return self._model.layers

    @property
    def descriptions(self) -> list[LayerDescription]:
        return list(self._model.descriptions)

    @property
    def sizes(self) -> list[int]:
        """The number of values that each layer gives."""
        return list(self._model.sizes)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each layer's output, such as (units, channels)."""
        return list(self._model.shapes)

    @property
    def quirks(self) -> frozenset[str]:
        return self._model.quirks.names

    @property
    def recentAverageError(self) -> float:
        """The mean squared error, averaged over about the last 10,000 updates."""
        return self._model.average_error

    @property
    def training(self) -> Training:
        """The settings of learning. Assign new ones at any time."""
        return self._model.training

    @training.setter
    def training(self, training: Training) -> None:
        self._model.training = training

    # One bar at a time

    def feedForward(
        self,
        x: "ArrayLike | Net",
        second: "ArrayLike | Net | None" = None,
        *,
        layer: int = -1,
        second_layer: int = -1,
        noise: ArrayLike | Mapping[int, ArrayLike] | None = None,
        tem: bool = False,
        window: int = 1,
    ) -> Floats:
        """One bar: [inputs] -> [outputs], or [streams, inputs] -> [streams, outputs].

        Either input may be another net, whose `layer` or `second_layer` is then read; a backward pass here leaves
        the gradient there. `noise` replaces the draws of the one sampling layer, or of several by layer index.
        `tem` adds MQL5's position code, in rows of `window`.
        """
        model = self._model
        links: tuple[Link | None, ...] = (None, None)
        if isinstance(x, Net) or isinstance(second, Net):
            (x, first_link), (second, second_link) = _read(x, layer), _read(second, second_layer)
            links = first_link, second_link
        values = samples("The input", x, model.sizes[0], 0, model.refuses_nan)
        if tem is not False and checked_flag("tem", tem):
            values = with_position_code(values, whole_number("window", window, 1))
        others = second_input(second, model.second_size, values, 0) if model.second_size else None
        front = values.shape[:-1]
        draws: dict[int, Floats] = {}
        sizes: tuple[tuple[int, int], ...] = ()
        if noise is not None:
            draws = noise_by_layer(noise, [layer.noise_sizes() for layer in self.layers], values)
            sizes = tuple((index, draw.shape[-1]) for index, draw in draws.items())
        forward = self._passes.get((model,), 1, front[0] if front else 1, sizes, True)
        y = forward.step(values, others, draws)
        y = y if front else y[0]
        self._bar = LatestBar(forward, front, y, {}, links)
        return y.copy()

    def getResults(self) -> Floats:
        return self.GetLayerOutput(-1)

    def GetLayerOutput(self, layer: int | str) -> Floats:
        """A layer's output at the latest bar. Negative indexes count from the end.

        After feedForward, a path such as "4/features/0/norm" names any layer inside another.
        """
        if self._bar is None:
            raise NeuroNetError("The net has no output of its own yet. Call its feedForward or run first.")
        bar, parts = self._bar, self._model.parts
        if not isinstance(layer, str):
            return bar.layer_output(self._index(layer))
        if layer not in parts:
            raise NeuroNetError(f"The net has no layer {layer!r}. {suggestion(layer, parts)}")
        if bar.output is None or (inner := bar.forward.part_output(parts[layer])) is None:
            raise NeuroNetError(
                f"Layer {layer!r} has no output. Inner ones are kept by feedForward, and lists have none."
            )
        return bar.shaped(inner)

    def backProp(self, target: ArrayLike | None = None) -> float:
        """Gradients of the latest feedForward towards `target`, then one update.

        Returns the mean squared error, the cross-entropy after a SoftMax, or a loss layer's value.
        """
        bar, output = self._differentiable()
        wanted = self._targets("The target", target, output, 0)
        error = float(self.layers[-1].errors(output, wanted).mean())
        if not np.isfinite(error):
            divergence.check(bar.forward, loss_is_finite=False)
        self._backward(bar, wanted, Goal(len(self.layers) - 1, from_target=True))
        if self.layers[-1].training:
            self._model.note_errors([error])
        return error

    def backPropGradient(self, gradient: ArrayLike | None = None, layer: int = -1) -> None:
        """Like backProp, from a gradient at the output of `layer`: the given one, or the one a linked net left there.

        As in MQL5, a gradient points towards the target.
        """
        (bar, output), index = self._differentiable(), self._index(layer)
        if gradient is None and index not in bar.received:
            raise NeuroNetError(f"No net has left a gradient at layer {index}. Call its backProp first, or pass one.")
        given = bar.received[index] if gradient is None else gradient
        self._backward(bar, matching("The gradient", given, self._model.sizes[index], output, 0), Goal(index))

    def gradients(self, gradient: ArrayLike, *, by_hand: bool = True) -> dict[str, Floats]:
        """The derivative of sum(output * gradient) at the latest feedForward, with no update.

        It is given for each parameter by path, summed over the streams, and for "input" and "second".
        Without `by_hand`, hand-written calcInputGradients are passed over.
        """
        (bar, output), model, by_hand = self._differentiable(), self._model, checked_flag("by_hand", by_hand)
        seed = matching("The gradient", gradient, output.shape[-1], output, 0)
        backward = self._backward(bar, seed, Goal(len(self.layers) - 1, updates=False, by_hand=by_hand))
        result = {"input": bar.gradient(backward.input, model.sizes[0])}
        if model.second_size:
            result["second"] = self.second_gradient()
        for path, parameter in model.parameters.items():
            result[path] = backward.read(backward.parameters[path], parameter.tensor.size)[0].reshape(parameter.shape)
        return result

    def GetLayerGradient(self, layer: int) -> Floats:
        """A layer's gradient in the latest backward pass; as in MQL5, the one before the layer's activation."""
        (bar, backward), index = self._differentiated(), self._index(layer)
        return bar.gradient(backward.layers[index], self._model.sizes[index])

    def second_gradient(self) -> Floats:
        """The gradient of the second input in the latest backward pass."""
        bar, backward = self._differentiated()
        return bar.gradient(backward.second, self.second_size)

    @property
    def second_size(self) -> int:
        """The number of values in the second input; 0 if no layer reads one."""
        return self._model.second_size

    # Whole series

    def run(
        self, xs: ArrayLike, second: ArrayLike | None = None, *, head: "Net | None" = None, layer: int = -1
    ) -> Floats:
        """What feedForward would give bar by bar: [bars, inputs] -> [bars, outputs], or with streams after the bars.

        `head` is a net that takes this one's output; the result is then the head's. `layer` picks another output.
        """
        models, last = self._with(head), head or self
        values = samples("The inputs", xs, self._model.sizes[0], 1, self._model.refuses_nan)
        others, index = second_input(second, max(model.second_size for model in models), values, 1), last._index(layer)
        shape = (len(values), values.shape[1] if values.ndim == 3 else 1)
        self._bar = last._bar = None
        ys, forward = series.run(
            self._passes,
            models,
            values.reshape(*shape, values.shape[-1]),
            None if others is None else others.reshape(*shape, others.shape[-1]),
            index,
        )
        self._bar = LatestBar(forward, values.shape[1:-1], None, {}) if forward else None
        return ys.reshape(*values.shape[:-1], ys.shape[-1])

    def fit(
        self,
        xs: ArrayLike,
        targets: ArrayLike | None = None,
        second: ArrayLike | None = None,
        *,
        streams: int = 64,
        epochs: int = 1,
        head: "Net | None" = None,
        rate: float | tuple[float, float] | None = None,
        clear: bool = True,
        progress: series.Progress | None = None,
    ) -> list[float]:
        """Learns a series [bars, inputs]. Returns each epoch's mean error.

        The series is cut into `streams` parts that advance together, with one update for each step. Inputs
        [bars, streams, inputs] are taken as they are. `head` is a net that takes this one's output and learns with it.
        `rate` replaces the settings' rate; a pair falls linearly over the whole call. With `clear`, each epoch starts
        from a cleared state. `progress` is called a few times a second with the bars just done and their error.
        """
        models, last, clear = self._with(head), head or self, checked_flag("clear", clear)
        require_progress(progress, "the bars done and their error")
        if not any(layer.training for model in models for layer in list(model.layers)[1:]):
            raise NeuroNetError("The net is in evaluation mode, so it would learn nothing. Call TrainMode(True) first.")
        values = samples("The inputs", xs, self._model.sizes[0], 1, self._model.refuses_nan)
        others, wanted = (
            second_input(second, max(model.second_size for model in models), values, 1),
            last._targets("The targets", targets, values, 1),
        )
        order = series.stream_order(values.shape[:-1], whole_number("streams", streams, 1))
        epochs, (steps, streams) = whole_number("epochs", epochs, 1), order.shape
        ends = [series.rate_ends(model.training.rate_for(streams) if rate is None else rate) for model in models]
        given = values, others, None if targets is None else wanted
        data = [None if each is None else each.reshape(-1, each.shape[-1]) for each in given]
        self._bar = last._bar = None
        result = []
        for epoch in range(epochs):
            for model in models if clear else ():
                model.clear(streams)
            share = (epoch + np.arange(steps) / steps) / epochs
            rates = [first + (final - first) * share for first, final in ends]
            errors = series.learn(self._passes, models, data, order, rates, progress)
            last._model.note_errors(errors.tolist())
            result.append(float(errors.mean()))
        for model in models if clear and streams > 1 else ():
            model.clear(streams)  # the cut was this call's own, and its state would swell saved files
        return result

    # Modes, state and weights

    def TrainMode(self, flag: bool) -> None:
        """In evaluation mode, statistics are frozen, no noise is drawn and backward passes update nothing."""
        self.layers.TrainMode(checked_flag("TrainMode's flag", flag))
        if not flag:
            persistence.fill_live_norms(self._model)

    def Clear(self) -> None:
        """Zeroes membranes, hidden states and stacks. Parameters and statistics stay."""
        self._bar = None
        self._model.clear()

    def WeightsUpdate(self, other: "Net", tau: float) -> None:
        """A soft update of parameters and statistics: own = tau * other + (1 - tau) * own."""
        require_type("The source of the weights", other, Net, "a Net")
        if checked_amount("tau", tau) > 1:
            raise NeuroNetError(f"tau must be from 0 to 1, not {tau}.")
        key = (other._model, tau, self.training.library_rule)
        if self._soft_update[0] != key:
            self._soft_update = key, soft_update(self._model, other._model, tau)
        self._soft_update[1].replay()

    def summary(self) -> str:
        """A table of the layers, with their shapes, parameters and memory."""
        return summary(self._model)

    def arrays(self) -> dict[str, Floats]:
        """Copies of the parameters and statistics, by path, such as "1/weight"."""
        return self._model.arrays()

    def set_arrays(self, arrays: Mapping[str, ArrayLike]) -> None:
        require_type("The arrays", arrays, Mapping, "a dict by path")
        for path, values in arrays.items():
            if not np.isfinite(as_floats(f"Array {path!r}", values)).all():
                raise NeuroNetError(f"Array {path!r} has values that are not finite.")
        self._model.set_arrays(arrays)

    def snapshot(self) -> Snapshot:
        """All that `save` writes, in memory."""
        return persistence.snapshot(self._model)

    def restore(self, saved: Snapshot) -> None:
        """Goes back to a snapshot of a net with the same layers. The training settings stay as they are."""
        require_type("What is restored", saved, Snapshot, "a snapshot (Net.load reads files)")
        persistence.restore(self._model, saved)
        self._bar = None

    def save(self, path: FilePath, *, revision: int | None = None, fixes: Iterable[str] = ()) -> None:
        """Writes HDF5, atomically. A net loaded from it continues with the same bits.

        A name that ends in .nnw gives MQL5's format, for the library of `revision` (by default the net's own) with the
        quirks in `fixes` repaired. It is refused if that library would compute other outputs.
        """
        write_model(path, self.snapshot(), revision, fixes)

    @classmethod
    def load(
        cls,
        context: Context,
        path: FilePath,
        *,
        revision: int | None = None,
        fixes: Iterable[str] = (),
        training: Training | None = None,
    ) -> "Net":
        """From HDF5, or from MQL5's .nnw, which gives a net with all quirks. Either loses those in `fixes`.

        `revision`, 2024 or 2026, is the library's that saved a .nnw file. It is needed only where the file cannot tell.
        """
        require_type(_FIRST_ARGUMENT, context, Context, "an nn.Context()")
        net = cls.__new__(cls)
        net._adopt(persistence.load(context, path, quirk_names(fixes), training, revision))
        return net

    def _index(self, layer: int) -> int:
        count = len(self.layers)
        if not -count <= whole_number("layer", layer, -count) < count:
            raise NeuroNetError(f"The net has layers 0 to {count - 1}, and no layer {layer}.")
        return layer % count

    def _with(self, head: "Net | None") -> tuple[Model, ...]:
        if head is None:
            return (self._model,)
        require_type("A head", head, Net, "a Net")
        if head is self or head._model.context is not self._model.context:
            raise NeuroNetError("A head must be another net in the same Context.")
        if head.sizes[0] != self.sizes[-1]:
            raise NeuroNetError(f"The head takes {head.sizes[0]} inputs, but this net gives {self.sizes[-1]}.")
        return self._model, head._model

    def _targets(self, name: str, targets: ArrayLike | None, x: Floats, leading: int) -> Floats:
        if self.layers[-1].is_loss:
            if targets is not None:
                raise NeuroNetError("A net that ends in a loss takes no targets. Pass what the loss reads as second=.")
            return np.zeros((*x.shape[:-1], 1), np.float32)
        if targets is None:
            raise NeuroNetError(f"{name} must be given, unless the net ends in a loss layer.")
        return matching(name, targets, self.sizes[-1], x, leading)

    def _differentiable(self) -> tuple[LatestBar, Floats]:
        if self._bar is None or self._bar.output is None:
            raise NeuroNetError("A backward pass must follow feedForward, with no run, fit or Clear in between.")
        return self._bar, self._bar.output

    def _differentiated(self) -> tuple[LatestBar, Backward]:
        if self._bar is None or self._bar.backward is None:
            raise NeuroNetError("The net has no gradients yet. Call backProp first.")
        return self._bar, self._bar.backward

    def _backward(self, bar: LatestBar, seed: Floats, goal: Goal) -> Backward:
        model, forward = self._model, bar.forward
        backward = bar.backward = forward.backward(goal)
        records, own_seed = backward.record
        own_seed[...] = seed
        updates = goal.updates and any(layer.training for layer in list(self.layers)[1 : goal.last + 1])
        if updates:
            backward.set_rates(records, model, backward.scope, np.array([self.training.rate_for(forward.streams)]))
        backward.replay(records)
        if updates:
            divergence.check(forward)
        bar.send_gradients()
        return backward


def _read(source: Any, layer: int) -> tuple[Any, Link | None]:
    """An input as it is, or another net's output with the way back to it."""
    if not isinstance(source, Net):
        return source, None
    values = source.GetLayerOutput(layer)
    assert source._bar
    return values, Link(source._bar.received, source._index(layer), source.sizes[layer])
