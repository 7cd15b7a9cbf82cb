"""From descriptions to layers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neuronet.arguments import MOST_LAYERS
from neuronet.description import LayerDescription, Optimization
from neuronet.device.table import Step, has_extras
from neuronet.device.tensor import Axes, Shape
from neuronet.device.variant import Variant
from neuronet.errors import NeuroNetError
from neuronet.layers import Layer, Setup, Source
from neuronet.layers.basic import Input
from neuronet.layers.catalog import build, require
from neuronet.layers.quirks import Quirks
from neuronet.ops.tape import Scope, Tape, fresh
from neuronet.ops.variables import Variable
from neuronet.settings import Training


@dataclass(frozen=True)
class Design:
    """Besides the descriptions, all that decides what a net computes."""

    quirks: Quirks
    epsilon: float  # added to each Norm's variance
    neck_batches: Mapping[str, int] = field(default_factory=dict)  # see Quirks.neck_batch; by layer index


@dataclass
class Built:
    descriptions: list[LayerDescription] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)  # of each layer's output
    widest: int = 0  # the largest activation of one sample
    recurs: bool = False  # whether any layer has a scan
    extras: bool = False  # whether any uses an extra operation


def build_layers(
    descriptions: Sequence[LayerDescription | Mapping[str, Any]], design: Design, variant: Variant
) -> Built:
    """Records each layer once as it is made. That gives the next one's input, and lays the variables out."""
    if not 2 <= len(descriptions) <= MOST_LAYERS:
        raise NeuroNetError(
            f"A net has an input layer and 1 to {MOST_LAYERS - 1} more, not {len(descriptions)} in all."
        )
    built = Built()
    with Tape(variant, 1, 1, differentiable=False).active() as tape:
        tape.scope = Scope(Training(), design.quirks.names)
        for index, given in enumerate(descriptions):
            name, first_step = f"Layer {index}", len(tape.steps)
            try:
                description = LayerDescription.of(given)
                name += f" ({description.name})"
                if index == 0:
                    layer, x = _input_layer(description), fresh((description.count,))
                else:
                    source = Source(x.size, design.quirks.ported, built.layers)
                    layer = build(description, source, _setup(index, description, design))
                    x = layer.feedForward(x, *([fresh((layer.second_size,))] if layer.second_size else []))
                    _check_known(layer, tape.steps[first_step:])
            except NeuroNetError as error:
                raise NeuroNetError(f"{name}: {error}" + ("" if str(error).endswith((".", "?")) else ".")) from None
            if description.optimization in (Optimization.LS, Optimization.ADAM_MINI):
                message = "%s asks for %s and will train with Adam."
                logging.getLogger("neuronet").warning(message, name, description.optimization.name)
            built.layers.append(layer)
            built.descriptions.append(description)
            built.shapes.append(x.shape)
    storages = (operand.tensor.storage for step in tape.steps for operand, _ in step.touches())
    built.widest = max((storage.size for storage in storages if storage.axes is Axes.SAMPLES), default=1)
    built.recurs, built.extras = tape.recurs, has_extras(tape.steps)
    return built


def _check_known(layer: Layer, steps: Sequence[Step]) -> None:
    """A variable that no path names would never be started, trained or saved."""
    known = {storage for _, part in layer.walk() if isinstance(part, Variable) for storage in part.storages()}
    if {o.tensor.storage for step in steps for o, _ in step.touches() if o.tensor.storage.persistent} - known:
        raise NeuroNetError("it uses a part that it does not own. Make parts in __init__, as attributes or in a list")


def _setup(index: int, description: LayerDescription, design: Design) -> Setup:
    # Raw inputs may have any scale, so the Norm that takes them adds nothing to their variance.
    takes_raw = index == 1 and description.name.startswith("BatchNorm")
    quirks = replace(design.quirks, neck_batch=design.neck_batches.get(str(index)))
    return Setup(quirks, description.optimization, description.batch, 0.0 if takes_raw else design.epsilon)


def _input_layer(description: LayerDescription) -> Layer:
    if description.name not in ("BaseOCL", "Neuron"):
        raise NeuroNetError("the first layer only holds the input, so its type must be BaseOCL")
    require(1, count=description.count)
    return Input(description.count)
