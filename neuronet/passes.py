"""Records a model's passes once, and replays them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuronet.device.arena import Arena
from neuronet.device.pipeline import Pipeline
from neuronet.device.plan import Plan
from neuronet.device.self_test import check_driver
from neuronet.device.tensor import Axes, Doubles, Floats, Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers import Layer
from neuronet.model import Model
from neuronet.moving import copy_rows
from neuronet.ops.elementwise import copied, finite_part, reshape
from neuronet.ops.gradients import add_gradient, gradient_of, through_activation
from neuronet.ops.tape import Record, Scope, Tape, current, fresh, is_shared, reverse
from neuronet.ops.update import follow, rates
from neuronet.records import Records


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
    """A plan, and the records of its `inputs` and its `result`."""

    def __init__(
        self,
        models: Sequence[Model],
        tape: Tape,
        inputs: Iterable[Tensor | None],
        result: Tensor,
        readable: Iterable[Tensor | None],
        earlier: Sequence[Arena] = (),
        keep_all: bool = False,
        many_steps: bool = False,
    ) -> None:
        self.context, self.bars, self.streams, self.once = models[0].context, tape.bars, tape.streams, tape.once
        self.models, self.result, context = models, result, self.context
        repeats = many_steps and context.replay and not self.once
        self.records = records = Records(context, tape, filter(None, inputs), result, repeats, is_prompt=keep_all)
        self._states = [(model, model.state(tape.streams)) for model in models]
        given = [*(state for _, state in self._states), *(model.arena for model in models), *earlier]
        kept = [*(tensor.storage for tensor in readable if tensor), *records.arenas[1].addresses]
        self.plan = Plan(
            context, records.steps, self.bars, self.streams, given, kept, keep_all, records.arenas, _has_extras(models)
        )

    @property
    def is_stale(self) -> bool:
        """Whether a model has since given up the state that this pass works on."""
        for model, state in self._states:  # noqa: SIM110 (a generator would slow every step)
            if model.state_arenas.get(self.streams) is not state:
                return True
        return False

    def set_rates(self, records: Floats, model: Model, scope: Scope, plain: Doubles) -> None:
        self.records.field(records, scope.control)[:, 0, 2:] = rates(plain, model.updates + 1)
        model.updates += len(records)

    def replay(self, inputs: Floats, first: int = 0) -> None:
        """They are the records' inputs from the `first` on."""
        if not (on_host := self.records.on_host):
            self.records.send(inputs, first)
        self.plan.replay(len(inputs), on_host, first)
        for change in self.once:
            change()


def _has_extras(models: Sequence[Model]) -> bool:
    """All their passes then use that program, so that no other is compiled."""
    return any(model.extras for model in models)


class Forward(Pass):
    """Models in a row, each fed by the one before, over a block of bars.

    A `differentiable` pass keeps what a later Backward needs. One that `learns` also takes a target, and goes on
    through the gradients and the updates. The result is the output of the last model's `layer`.
    """

    def __init__(
        self,
        models: Sequence[Model],
        bars: int,
        streams: int,
        noise: Iterable[tuple[int, int]] = (),
        differentiable: bool = False,
        learns: bool = False,
        layer: int = -1,
    ) -> None:
        check_driver(models[0].context, bars * streams, _has_extras(models))
        with Tape(models[0].context.variant, bars, streams, differentiable or learns).active() as tape:
            self.x = fresh((models[0].sizes[0],))
            second_size = max(model.second_size for model in models)
            self.second = fresh((second_size,)) if second_size else None
            self.noise = {index: Tensor.dense((size,), Axes.SAMPLES, constant=True) for index, size in noise}
            self.traces = [Trace(models[0], self.x, self.second, self.noise)]
            for model in models[1:]:
                self.traces.append(Trace(model, self.traces[-1].outputs[-1], self.second, {}))
            self.output = self.traces[-1].outputs[-1]
            # A loss reads no target, so the records need no room for one in each stream.
            self.target = fresh((self.output.size,), shared=models[-1].layers[-1].is_loss) if learns else None
            if self.target:
                tape.differentiable = False  # gradients have none of their own
                self.traces[-1].record_loss(self.target)
                for trace in reversed(self.traces):
                    trace.record_backward(len(trace.outputs) - 1, trace.scope)
                for trace in self.traces:
                    trace.record_updates(len(trace.outputs) - 1, trace.scope)
        inputs = [self.x, self.second, self.target, *self.noise.values(), *(t.scope.control for t in self.traces)]
        result, outputs = self.traces[-1].outputs[layer], [y for trace in self.traces for y in trace.outputs]
        many_steps = bars == 1 and not differentiable
        super().__init__(models, tape, inputs, result, outputs, (), differentiable, many_steps)
        self.pace = 1  # steps that go between two reports
        self._backwards: dict[Goal, tuple[object, Backward]] = {}

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.plan, self.result.storage)

    def backward(self, goal: "Goal") -> "Backward":
        model = self.models[0]
        # The rate is data, so changing it records nothing anew.
        settings, kept = (vars(model.training) | {"rate": None}, model.modes()), self._backwards.get(goal)
        if kept is None or kept[0] != settings:
            kept = self._backwards[goal] = settings, Backward(self, goal)
        return kept[1]

    def part_output(self, layer: Layer) -> Floats | None:
        """[streams, size], after a differentiable pass. None for a layer that the pass did not apply."""
        if (output := self.traces[0].parts.get(layer)) is None:
            return None
        with Tape(self.context.variant, 1, self.streams, differentiable=False).active() as tape:
            tape.scope = self.models[0].scope()
            y = output if isinstance(output, Tensor) else output()
        plan = Plan(self.context, tape.steps, 1, self.streams, self.plan.arenas, [y.storage])
        plan.replay()
        return plan.read(y)

    @cached_property
    def _bar(self) -> tuple[Floats, Floats, Floats | None, Floats]:
        """A record of inputs, views of x and the second input in it, and one of the result."""
        inputs = self.records.inputs[:1]
        second = self.records.field(inputs, self.second)[0] if self.second else None
        return inputs, self.records.field(inputs, self.x)[0], second, self.records.results[0]

    def step(self, x: Floats, second: Floats | None, noise: Mapping[int, Floats]) -> Floats:
        """[streams, size] for one bar, with as little as possible left to do on the host. The next overwrites it."""
        inputs, own_x, own_second, y = self._bar
        own_x[...] = x
        if own_second is not None:
            own_second[...] = second
        for index, draw in noise.items():
            self.records.field(inputs, self.noise[index])[...] = draw
        self.replay(self.stamped(inputs))
        self.records.fetch(1)
        return y if y.ndim == 2 else y.reshape(self.streams, -1)

    def filled(self, records: Floats, *inputs: Floats | None) -> Floats:
        """With x, the second input and the target, each [steps, samples, size], as far as they are given."""
        for tensor, values in zip((self.x, self.second, self.target), inputs, strict=False):
            if tensor and values is not None:
                copy_rows(self.records.field(records, tensor), values)
        return records

    def take_steps(self, records: Floats, inputs: Callable[[slice], Iterable[Floats | None]]) -> Floats:
        """[steps, streams, size], until the next replay. `inputs` gives what `filled` takes, for some of the steps."""
        steps = len(self.stamped(records))
        for piece in self.records.pieces(steps):
            self.replay(self.filled(records[piece], *inputs(piece)), piece.start)
        self.records.fetch(steps)
        return self.records.results[:steps].reshape(steps, self.streams, -1)

    def stamped(self, records: Floats) -> Floats:
        """With the next random numbers, which are then used up."""
        for trace in self.traces:
            model = trace.model
            model.used_states.add(self.streams)
            if trace.draws:
                clock = self.records.field(records, trace.scope.control).view(np.uint32)[:, 0]
                clock[:, 0], clock[:, 1] = model.random_key, (model.draws + self.bars * np.arange(len(records))) % 2**32
                model.draws += self.bars * len(records)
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
        # The input's gradient is the one most often read, and a CPU's records are read with no command.
        result, earlier = self.input or self.seed, forward.plan.arenas
        if result.storage.content is not None or any(result.storage in arena.addresses for arena in earlier):
            result = self.seed  # a layer's own rule gave a value that is not computed here
        super().__init__([model], tape, [self.seed, self.scope.control], result, results, earlier)

    @cached_property
    def record(self) -> tuple[Floats, Floats]:
        """That of its inputs, and the seed in it."""
        return self.records.inputs, self.records.field(self.records.inputs, self.seed)

    def read(self, gradient: Tensor | None, size: int) -> Floats:
        """[streams, size]; zeros where no gradient arrived."""
        return self.plan.read(gradient) if gradient else np.zeros((self.streams, size), np.float32)


def soft_update(own: Model, other: Model, tau: float) -> Plan:
    context = own.context
    mine, theirs = ({path: v for path, v in model.shared.items() if v.blends} for model in (own, other))
    layouts = [{path: (v.tensor.shape, v.tensor.strides) for path, v in found.items()} for found in (mine, theirs)]
    if other.context is not context or layouts[0] != layouts[1]:
        raise NeuroNetError("A soft update needs two nets with the same layers and sizes, in the same Context.")
    check_driver(context, 1)
    with Tape(context.variant, 1, 1, differentiable=False).active() as tape:
        tape.scope = Scope(own.training)
        for path, variable in mine.items():
            follow(variable, theirs[path], tau)
    return Plan(context, tape.steps, 1, 1, [own.arena, other.arena])
