"""Feeds a trace to a net and compares what comes out."""

from collections.abc import Iterator

import numpy as np

from neuronet.description import Optimization
from neuronet.errors import NeuroNetError
from neuronet.formats.nnw import blueprint_of
from neuronet.formats.snapshot import Floats
from neuronet.library import NEW
from neuronet.net import Net
from neuronet.porting.trace import Trace
from neuronet.porting.verdict import Mismatch
from neuronet.settings import Training

_DRAW_IN_TRAINING = ("DropoutOCL", "BatchNormWithNoise")


class Replay:
    """Steps count from 0. If the trace has `after_clear`, they go on through a second run of the same inputs."""

    def __init__(self, net: Net, trace: Trace, tolerance: float) -> None:
        trace.check_sizes(net.sizes)
        saved = net.snapshot()
        self.blueprint = blueprint_of(saved, (saved.origin and saved.origin.revision) or NEW)
        self.net, self.trace, self.tolerance = net, trace, tolerance
        self.layers, self.notes = net.descriptions, list[str]()
        if trace.train_mode is not None and any(layer.training != trace.train_mode for layer in net.layers):
            net.TrainMode(trace.train_mode)
        if trace.cleared:
            net.Clear()
        self.steps = trace.steps * (2 if "after_clear" in trace.arrays else 1)
        self.learns = "targets" in trace.arrays and all(
            layer.name == "BaseOCL" and layer.optimization is Optimization.ADAM for layer in self.layers
        )
        if self.learns:
            net.training = Training.library()
        elif "targets" in trace.arrays:
            self.steps = 1
            self.notes.append("Only the first step is compared: the later ones follow the library's faulty gradients.")
        self._noise = {index: noise for index in range(len(self.layers)) if (noise := self._draws(index)) is not None}

    def _draws(self, index: int) -> Floats | None:
        name, arrays = self.layers[index].name, self.trace.arrays
        if name != "VAEOCL" and not (name in _DRAW_IN_TRAINING and self.net.layers[index].training):
            return None
        if (recorded := arrays.get(f"noise_{index}", arrays.get("noise"))) is not None:
            return recorded
        source, y = arrays.get(f"layer_{index - 1}"), arrays.get(f"layer_{index}")
        if name != "VAEOCL" or source is None or y is None:
            raise NeuroNetError(
                f"Layer {index} ({name}) draws random numbers, which {self.trace.source} does not hold."
                f" Record every layer in evaluation mode, or add the array noise_{index}."
            )
        self.notes.append(f"Layer {index} ({name}) is not checked: its draws were worked out from its recorded output.")
        mean, log_variance = np.split(source.astype(np.float64), 2, axis=1)
        with np.errstate(all="ignore"):
            draws = (y - mean) / np.exp(log_variance / 2)
            return np.asarray(np.nan_to_num(draws, posinf=0, neginf=0), np.float32)

    def feed(self, step: int) -> None:
        trace, row = self.trace, step % self.trace.steps
        if step == trace.steps:
            self.net.Clear()
        if self.learns and 0 < step < trace.steps:
            self.net.backProp(trace.arrays["targets"][step - 1])
        noise = {index: draws[row] for index, draws in self._noise.items()}
        self.net.feedForward(trace.arrays["inputs"][row], trace.row("inputs2", row), noise=noise or None)

    def compare(self, step: int) -> tuple[dict[int, float], Mismatch | None]:
        """After `feed`: each layer's error, and the first array that is beyond the tolerance."""
        errors: dict[int, float] = {}
        first = None
        for rank, (layer, name, ours) in enumerate(self._outputs(step)):
            recorded = self.trace.arrays[name][step % self.trace.steps].astype(np.float64)
            with np.errstate(invalid="ignore"):
                error = np.nan_to_num(np.abs(ours - recorded) / (1 + np.abs(recorded)), nan=np.inf, posinf=np.inf)
            worst, count = int(error.argmax()), int((error > self.tolerance).sum())
            errors[layer] = max(errors.get(layer, 0.0), float(error[worst]))
            if count and first is None:
                first = Mismatch(step, layer, rank, name, count, worst, float(ours[worst]), float(recorded[worst]))
        return errors, first

    def _outputs(self, step: int) -> Iterator[tuple[int, str, Floats]]:
        net, arrays, last = self.net, self.trace.arrays, len(self.layers) - 1
        if step >= self.trace.steps:
            yield last, "after_clear", net.getResults()
            return
        states = net.snapshot().states[1] if any(name.startswith("membrane_") for name in arrays) else {}
        for index in range(1, last + 1):
            if f"layer_{index}" in arrays:
                yield index, f"layer_{index}", net.GetLayerOutput(index)
            if f"membrane_{index}" in arrays:
                yield index, f"membrane_{index}", states[f"{self.own_spike(index)}/membrane"][0]
        if "pre_spike" in arrays:
            owner = self.own_spike(last).rpartition("/")[0]
            yield last, "pre_spike", net.GetLayerOutput(f"{owner}/norm" if owner else last - 1)

    def own_spike(self, index: int) -> str:
        """The path of the spike that gives a layer's output."""
        path = self.blueprint.elements[index].layers[-1]
        if self.blueprint.parts[path].layer.name != "SpikeActivation":
            raise NeuroNetError(
                f"{self.trace.source} is not a trace of this model: it has a spike for layer {index}, which has none."
            )
        return path
