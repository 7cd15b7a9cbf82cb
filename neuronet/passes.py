"""Records a model's passes once, and replays them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neuronet.device.arena import Arena
from neuronet.device.context import Buffer
from neuronet.device.plan import Plan
from neuronet.device.self_test import driver_for
from neuronet.device.tensor import Axes, Floats, Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers import Layer
from neuronet.model import Model
from neuronet.ops.elementwise import copied, finite_part, reshape
from neuronet.ops.gradients import add_gradient, gradient_of, through_activation
from neuronet.ops.tape import Record, Scope, Tape, current, fresh, is_shared, reverse
from neuronet.ops.update import follow, rates


class Trace:
    """One model's forward pass on the current tape."""

    def __init__(self, model: Model, x: Tensor, second: Tensor | None, noise: Mapping[int, Tensor]) -> None:
        tape = current()
        self.model, self.outputs = model, [x]
        self.scope = tape.scope = model.scope()
        tape.outputs = {model.layers[0]: x}
        self.parts = tape.outputs  # the output of every layer inside
        self.records: list[Record] = [[]]
        for index, layer in enumerate(list(model.layers)[1:], 1):
            self.scope.noise = noise.get(index)
            with tape.nested() as record:
                if index == 1 and self.scope.finite:
                    x, second = finite_part(x), second and finite_part(second)
                x = layer.feedForward(x, *([second[: layer.second_size]] if second and layer.second_size else []))
                x = copied(x) if is_shared(x) else x  # every stream gets an output
            self.outputs.append(x)
            self.records.append(record)
        self.draws = self.scope.draws > 0

    def record_loss(self, target: Tensor) -> None:
        y = self.outputs[-1]
        add_gradient(y, self.model.layers[-1].output_gradient(y, reshape(target, y.shape)))

    def record_backward(self, last: int, scope: Scope) -> None:
        current().scope = scope
        for record in self.records[last:0:-1]:
            reverse(record)

    def record_updates(self, last: int, scope: Scope) -> None:
        current().scope = scope
        for layer in list(self.model.layers)[last:0:-1]:
            if layer.training:
                layer.updateInputWeights()


class Pass:
    """A plan, and the record of inputs that the host writes before each replay."""

    def __init__(
        self,
        models: Sequence[Model],
        tape: Tape,
        inputs: Iterable[Tensor | None],
        results: Iterable[Tensor | None],
        earlier: Sequence[Arena] = (),
        keep_all: bool = False,
    ) -> None:
        self.context, self.bars, self.streams, self.once = models[0].context, tape.bars, tape.streams, tape.once
        self.models = models
        storages = [tensor.storage for tensor in inputs if tensor]
        self._feed = Arena(self.context, storages, tape.bars, tape.streams, packed=True)
        self._states = [model.state(tape.streams) for model in models]
        given = [self._feed, *self._states, *(model.arena for model in models), *earlier]
        kept = [tensor.storage for tensor in results if tensor]
        self.plan = Plan(
            self.context, driver_for(self.context), tape.steps, tape.bars, tape.streams, given, kept, keep_all
        )
        self._staging: tuple[int, Buffer, Buffer] | None = None

    @property
    def is_stale(self) -> bool:
        """Whether a model has since given up the state that this pass works on."""
        return any(
            model.state_arenas.get(self.streams) is not state
            for model, state in zip(self.models, self._states, strict=True)
        )

    def records(self, steps: int) -> Floats:
        return np.zeros((steps, self._feed.size), np.float32)

    def field(self, records: Floats, tensor: Tensor) -> Floats:
        """[steps, samples, size]: where an input goes in the records."""
        storage = tensor.storage
        start, samples = self._feed.addresses[storage][1], storage.samples(self.bars, self.streams)
        return np.ndarray(
            (len(records), samples, storage.size),
            np.float32,
            records,
            4 * start,
            (records.strides[0], 4 * storage.pitch, 4),
        )

    def set_rates(self, records: Floats, model: Model, scope: Scope, plain: Iterable[float]) -> None:
        self.field(records, scope.control)[:, 0, 2:] = [
            rates(rate, model.updates + 1 + step) for step, rate in enumerate(plain)
        ]
        model.updates += len(records)

    def set_clock(self, records: Floats, trace: Trace) -> None:
        trace.model.used_states.add(self.streams)
        if trace.draws:
            clock = self.field(records, trace.scope.control).view(np.uint32)[:, 0]
            clock[:, 0], clock[:, 1] = (
                trace.model.random_key,
                (trace.model.draws + self.bars * np.arange(len(records))) % 2**32,
            )
            trace.model.draws += self.bars * len(records)

    def replay(self, record: Floats) -> None:
        self.context.write((self._feed.buffers[0], 0), record[: self._feed.size])
        self.plan.replay()
        for change in self.once:
            change()

    def replay_all(self, records: Floats, result: Tensor) -> Floats:
        """[steps, samples, size]. The host sends and fetches once, so the device never waits between steps."""
        context, steps = self.context, len(records)
        if steps == 1:
            self.replay(records[0])
            return self.plan.read(result)[None]
        arena = self.plan.arena(result.storage)
        host = np.empty((steps, *arena.mirror(result.storage).shape), np.float32)
        if self._staging is None or self._staging[0] < steps:
            self._staging = None  # so that the old buffers go first
            self._staging = steps, context.allocate(records.size), context.allocate(host.size)
        _, inputs, outputs = self._staging
        context.write((inputs, 0), records)
        for step in range(steps):
            context.copy((self._feed.buffers[0], 0), (inputs, step * records.shape[1]), self._feed.size)
            self.plan.replay()
            context.copy((outputs, step * host[0].size), arena.addresses[result.storage], arena.words(result.storage))
        context.read((outputs, 0), host)
        return result.of(host).reshape(steps, host.shape[1], -1)


class Forward(Pass):
    """Models in a row, each fed by the one before, over a block of bars.

    A `differentiable` pass keeps what a later Backward needs. One that `learns` also takes a target, and goes on
    through the gradients and the updates.
    """

    def __init__(
        self,
        models: Sequence[Model],
        bars: int,
        streams: int,
        noise: Iterable[tuple[int, int]] = (),
        differentiable: bool = False,
        learns: bool = False,
    ) -> None:
        with Tape(models[0].context.variant, bars, streams, differentiable or learns).active() as tape:
            self.x = fresh((models[0].sizes[0],))
            second_size = max(model.second_size for model in models)
            self.second = fresh((second_size,)) if second_size else None
            self.noise = {index: Tensor.dense((size,), Axes.SAMPLES, constant=True) for index, size in noise}
            self.traces = [Trace(models[0], self.x, self.second, self.noise)]
            for model in models[1:]:
                self.traces.append(Trace(model, self.traces[-1].outputs[-1], self.second, {}))
            self.output = self.traces[-1].outputs[-1]
            self.target = fresh((self.output.size,)) if learns else None
            if self.target:
                tape.differentiable = False  # gradients have none of their own
                self.traces[-1].record_loss(self.target)
                for trace in reversed(self.traces):
                    trace.record_backward(len(trace.outputs) - 1, trace.scope)
                for trace in self.traces:
                    trace.record_updates(len(trace.outputs) - 1, trace.scope)
        inputs = [self.x, self.second, self.target, *self.noise.values(), *(t.scope.control for t in self.traces)]
        super().__init__(
            models, tape, inputs, [y for trace in self.traces for y in trace.outputs], keep_all=differentiable
        )
        self._backwards: dict[Goal, tuple[object, Backward]] = {}

    def backward(self, goal: "Goal") -> "Backward":
        model = self.models[0]
        # The rate is data, so changing it records nothing anew.
        settings = (vars(model.training) | {"rate": None}, model.modes())
        if self._backwards.get(goal, [None])[0] != settings:
            self._backwards[goal] = settings, Backward(self, goal)
        return self._backwards[goal][1]

    def part_output(self, layer: Layer) -> Floats | None:
        """[streams, size], after a differentiable pass. None for a layer that the pass did not apply."""
        if (output := self.traces[0].parts.get(layer)) is None:
            return None
        with Tape(self.context.variant, 1, self.streams, differentiable=False).active() as tape:
            tape.scope = self.models[0].scope()
            y = output if isinstance(output, Tensor) else output()
        plan = Plan(self.context, driver_for(self.context), tape.steps, 1, self.streams, self.plan.arenas, [y.storage])
        plan.replay()
        return plan.read(y)

    def filled(self, x: Floats, second: Floats | None) -> Floats:
        """The records of the steps that x [steps, samples, size] makes."""
        records = self.records(len(x))
        self.field(records, self.x)[...] = x
        if self.second:
            self.field(records, self.second)[...] = second
        for trace in self.traces:
            self.set_clock(records, trace)
        return records


class Goal(NamedTuple):
    """What a backward pass starts from, and what it ends in."""

    last: int  # the layer whose output gets the gradient
    from_target: bool = False  # it is given the net's target, not that gradient
    updates: bool = True  # otherwise it keeps the parameters' gradients
    by_hand: bool = True  # the layers' own calcInputGradients are used


class Backward(Pass):
    """Follows a differentiable Forward, down to its input."""

    def __init__(self, forward: Forward, goal: Goal) -> None:
        trace, (last, from_target, updates, by_hand) = forward.traces[0], goal
        model, self.scope = trace.model, trace.model.scope()
        with Tape(model.context.variant, 1, forward.streams, differentiable=False).active() as tape:
            self.seed, tape.by_hand = fresh((trace.outputs[last].size,)), by_hand
            if from_target:
                trace.record_loss(self.seed)
            else:
                add_gradient(trace.outputs[last], reshape(self.seed, trace.outputs[last].shape))
            trace.record_backward(last, self.scope)
            self.input = gradient_of(forward.x)
            self.second = forward.second and gradient_of(forward.second)
            if self.input and model.training.library_rule:
                through_activation(self.input, forward.x, model.descriptions[0].activation)
            # As MQL5's Gradient buffers, which hold the value before a layer's activation.
            self.layers = [
                y.on(tape.before_activation[y.storage].storage)
                if y.storage in tape.before_activation
                else gradient_of(y)
                for y in trace.outputs
            ]
            self.parameters = {} if updates else {path: gradient_of(p.tensor) for path, p in model.parameters.items()}
            if updates:
                trace.record_updates(last, self.scope)
        results = [self.input, self.second, *self.layers, *self.parameters.values()]
        super().__init__([model], tape, [self.seed, self.scope.control], results, forward.plan.arenas)

    def read(self, gradient: Tensor | None, size: int) -> Floats:
        """[streams, size]; zeros where no gradient arrived."""
        return self.plan.read(gradient) if gradient else np.zeros((self.streams, size), np.float32)


def soft_update(own: Model, other: Model, tau: float) -> Plan:
    context = own.context
    mine, theirs = ({path: v for path, v in model.shared.items() if v.blends} for model in (own, other))
    layouts = [{path: (v.tensor.shape, v.tensor.strides) for path, v in found.items()} for found in (mine, theirs)]
    if other.context is not context or layouts[0] != layouts[1]:
        raise NeuroNetError("A soft update needs two nets with the same layers and sizes, in the same Context.")
    with Tape(context.variant, 1, 1, differentiable=False).active() as tape:
        tape.scope = Scope(own.training)
        for path, variable in mine.items():
            follow(variable, theirs[path], tau)
    return Plan(context, driver_for(context), tape.steps, 1, 1, [own.arena, other.arena], ())
