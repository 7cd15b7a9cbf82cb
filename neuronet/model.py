"""A net's layers, and the device memory that holds what they have learned and remember."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neuronet.arguments import require_type
from neuronet.building import Design, build_layers
from neuronet.description import LayerDescription
from neuronet.device.arena import Arena
from neuronet.device.context import Context
from neuronet.device.tensor import Axes, Floats, Tensor
from neuronet.errors import NeuroNetError, suggestion
from neuronet.inputs import as_floats
from neuronet.layers import CLayer, Layer
from neuronet.layers.neurons import Norm
from neuronet.ops.tape import Scope
from neuronet.ops.variables import Parameter, State, Variable
from neuronet.settings import Training

_ERROR_WINDOW = 10000


class Model:
    def __init__(
        self,
        context: Context,
        descriptions: Sequence[LayerDescription | Mapping[str, Any]],
        design: Design,
        seed: int,
        training: Training,
    ) -> None:
        self.context, self.design, self.quirks, self.seed = context, design, design.quirks, seed
        built = build_layers(descriptions, design, context.variant)
        self.descriptions, self.layers, self.shapes = built.descriptions, CLayer(built.layers), built.shapes
        self.refuses_nan = not self.quirks.sanitizes  # in its inputs
        self.sizes = [prod(shape) for shape in self.shapes]
        self.widest, self.recurs, self.extras = max(built.widest, *self.sizes), built.recurs, built.extras
        self.second_size = max(layer.second_size for layer in self.layers)
        names = {part: path for path, part in reversed(list(self.layers.walk()))}  # a shared part has its first
        found = {path: part for path, part in self.layers.walk() if names[part] == path}
        self.parts = {path: part for path, part in found.items() if isinstance(part, Layer)}
        self.states = {path: part for path, part in found.items() if isinstance(part, State)}
        self.shared = {p: part for p, part in found.items() if isinstance(part, Variable) and p not in self.states}
        self.parameters = {path: part for path, part in found.items() if isinstance(part, Parameter)}
        for number, (path, parameter) in enumerate(self.parameters.items(), 1):
            parameter.path, parameter.number = path, number
        self.training, self._held = training, list(self.layers.cleared())
        self._fault = Tensor.dense((1,), Axes.SHARED, persistent=True)
        storages = [storage for variable in self.shared.values() for storage in variable.storages()]
        self.arena = Arena(context, [*storages, self._fault.storage])
        self.state_arenas: dict[int, Arena] = {}  # by number of streams
        self.used_states: set[int] = set()  # the rest are as new
        self.was_cleared = False
        self.updates = 0
        self.average_error, self.errors_seen = 0.0, 0
        self.draws = 0  # bars that have drawn random numbers
        self.random_key = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._modes: tuple[int, bytes] = (-1, b"")

    @property
    def training(self) -> Training:
        return self._training

    @training.setter
    def training(self, training: Training) -> None:
        require_type("Training settings", training, Training, "a neuronet.Training")
        if not training.library_rule:
            for pattern in training.frozen:
                if not any(fnmatchcase(path, pattern) for path in self.parameters):
                    raise NeuroNetError(
                        f"frozen={pattern!r} matches no parameter. {suggestion(pattern, self.parameters)}"
                    )
        self._training = training

    def scope(self) -> Scope:
        finite = self.quirks.sanitizes
        return Scope(self.training, self.quirks.names, finite, fault=None if finite else self._fault)

    def take_fault(self) -> str | None:
        """The last parameter whose gradient was not finite in an update since the previous call."""
        if not (number := int(self.arena.read(self._fault).view(np.int32)[0, 0])):
            return None
        self.arena.write(self._fault, 0.0)
        return list(self.parameters)[number - 1]

    def initialise(self) -> None:
        random = np.random.default_rng(self.seed)
        starts = {
            variable: value for part in self.parts.values() for variable, value in part.starts(self.training).items()
        }
        for variable in self.shared.values():
            if isinstance(variable, Parameter) and variable.fan_in is not None:
                bound = self.training.init_scale / np.sqrt(variable.fan_in + 1)
                values = random.uniform(-bound, bound, variable.shape).astype(np.float32)
                if variable.loud and not self.training.library_rule:
                    span, size = variable.loud
                    position = variable.tensor.positions().reshape(variable.shape)
                    values[(position >= span.start) & (position < span.stop)] /= size
                variable.put(self.arena, values)
            elif start := starts.get(variable, variable.start):
                variable.put(self.arena, start)

    def modes(self) -> bytes:
        """Every flag that a recording depends on."""
        if self._modes[0] != Layer.mode_changes:
            self._modes = (Layer.mode_changes, bytes(self.flags().values()))
        return self._modes[1]

    def flags(self) -> dict[str, bool]:
        norms = {
            f"{path}/waiting": part.waiting for path, part in self.parts.items() if isinstance(part, Norm) and part.held
        }
        return {path: part.training for path, part in self.parts.items()} | norms

    def state(self, streams: int) -> Arena:
        """Each number of streams has a state of its own."""
        if streams not in self.state_arenas:
            for idle in set(self.state_arenas) - self.used_states - {1}:
                del self.state_arenas[idle]
            storages = [storage for state in self.states.values() for storage in state.storages()]
            self.state_arenas[streams] = Arena(self.context, storages, streams=streams)
            self.renew(streams)
        return self.state_arenas[streams]

    def renew(self, streams: int) -> None:
        """Makes a state what it is before its first use."""
        self.state_arenas[streams].zero()
        for state in self.states.values():
            if state.start and not self.was_cleared:
                state.put(self.state_arenas[streams], state.start)

    def clear(self, streams: int | None = None) -> None:
        """Of one number of streams, or of all."""
        for variable in self._held:
            variable.put(self.arena, 0.0)
        if streams is not None:
            self.state(streams).zero()
            if self.was_cleared or not any(state.start for state in self.states.values()):
                self.used_states.discard(streams)
            else:
                self.used_states.add(streams)  # zeros are not what a new state would hold
            return
        for arena in self.state_arenas.values():
            arena.zero()
        self.used_states.clear()
        self.was_cleared = True

    def note_errors(self, errors: Iterable[float]) -> None:
        average, seen = self.average_error, self.errors_seen
        for error in errors:
            seen += 1
            average += (error - average) / (seen if seen < _ERROR_WINDOW else _ERROR_WINDOW)
        self.average_error, self.errors_seen = average, seen

    def arrays(self) -> dict[str, Floats]:
        return {path: variable.fetch(self.arena) for path, variable in self.shared.items()}

    def set_arrays(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Changes nothing unless all of them fit."""
        for path in arrays:
            if path not in self.shared:
                raise NeuroNetError(f"The net has no array {path!r}. {suggestion(str(path), self.shared)}")
        checked = {path: shaped(path, values, self.shared[path].shape) for path, values in arrays.items()}
        for path, values in checked.items():
            self.shared[path].put(self.arena, values)


def shaped(path: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = as_floats(f"Array {path!r}", values)
    if array.shape != shape:
        raise NeuroNetError(f"Array {path!r} must have shape {list(shape)}, not {list(array.shape)}.")
    return array
