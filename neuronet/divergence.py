"""Notices numbers that are no longer finite, and finds where that began.

The loss alone would not tell: a spike turns a NaN into 0, so a dead encoder still gives a finite forecast.
"""

import numpy as np

from neuronet.errors import Diverged
from neuronet.passes import Forward, Trace


def check(forward: Forward, loss_is_finite: bool = True) -> None:
    """Call after updates. Raises if one met a bad gradient, which it has then left out, or if the loss is bad."""
    faults = [trace.model.take_fault() for trace in forward.traces]
    if loss_is_finite and not any(faults):
        return
    places = (_first_bad_value(forward, trace) for trace in forward.traces)
    found = next(((trace, *place) for trace, place in zip(forward.traces, places, strict=True) if place), None)
    # Gradients run from the last layer to the first.
    for trace, fault in zip(forward.traces[::-1], faults[::-1], strict=True):
        found = found or (fault and (trace, fault, "gradient")) or None
    last = forward.traces[-1]
    trace, path, what = found or (last, str(len(last.outputs) - 1), "error")
    index = int(path.partition("/")[0])
    layer = f"layer {index} ({trace.model.descriptions[index].name})" + (
        "" if trace is forward.traces[0] else " of the head"
    )
    raise Diverged(
        f"Training is no longer finite. The first bad layer is {layer}, in the {what} of {path!r}. "
        "Standardise the inputs and targets or lower the rate, and start from a new or saved net."
    )


def _first_bad_value(forward: Forward, trace: Trace) -> tuple[str, str] | None:
    model = trace.model
    for index, layer in list(enumerate(model.layers))[1:]:
        for path, _ in layer.walk(f"{index}/"):
            arena = model.state(forward.streams) if path in model.states else model.arena
            variable = model.states.get(path) or model.shared.get(path)
            if variable and not np.isfinite(variable.fetch(arena)).all():
                return path, "values"
        if not np.isfinite(forward.plan.read(trace.outputs[index])).all():
            return str(index), "output"
    return None
