"""The neuron: sum, SoftPlus, Norm and Spike in one operation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from neuronet.device.table import NEURON, NEURON_GRADIENT, Operand, Size
from neuronet.device.tensor import Tensor
from neuronet.ops.elementwise import arranged, count_up, reshape
from neuronet.ops.gradients import add_gradient, reversed_by
from neuronet.ops.tape import current, emit, fresh_like
from neuronet.ops.variables import Variable, modify
from neuronet.settings import LIBRARY_LIMIT


@dataclass(frozen=True)
class NormOperands:
    """The statistics, the affine map, or both."""

    mean: Variable | None = None
    variance: Variable | None = None
    gamma: Variable | None = None
    beta: Variable | None = None
    count: Variable | None = None  # given when the statistics learn
    window: int = 0
    epsilon: float = 0.0
    keeps_zero: bool = False  # a variance of 0 is stored as it is, not as 1
    owner: object = None


@dataclass(frozen=True)
class SpikeOperands:
    """A threshold or gate that takes a gradient is raw: the neuron applies its activation.

    That is a sigmoid, except for the threshold of a membrane, which takes a SoftPlus.
    """

    threshold: Variable
    gate: Variable | None = None
    membrane: Variable | None = None


def neuron(
    inputs: Sequence[Tensor], norm: NormOperands | None = None, spike: SpikeOperands | None = None, soft: bool = False
) -> Tensor:
    """spike(norm(sum of up to three inputs)). With `soft`, the one input takes a SoftPlus and is overwritten."""
    tape, norm = current(), norm or NormOperands()
    variables = {name: getattr(norm, name) for name in ("mean", "variance", "gamma", "beta")}
    variables |= vars(spike) if spike else {}
    operands = {name: variable.arranged_like(inputs[0]) for name, variable in variables.items() if variable}
    layout = next(iter(operands.values()))
    inputs = [arranged(reshape(x, layout.shape), layout.order) for x in inputs]
    y = fresh_like(inputs[0])
    y.storage.spikes = spike is not None
    if norm.owner:  # fused with a Spike, so that its own output exists only when asked for
        tape.outputs[norm.owner] = lambda: neuron(inputs, replace(norm, count=None, owner=None))
    operands |= dict(zip(("x", "x2", "x3"), inputs, strict=False)) | {"y": y}
    changed = ["membrane"] if "membrane" in operands else []
    if norm.count:
        operands["count"] = norm.count.tensor
        changed += ["mean", "variance", "count"]
    afterwards = {name: modify(operands[name]) for name in changed}
    trained = [name for name in ("gamma", "beta", "threshold", "gate") if name in operands]
    trained = [name for name in trained if not operands[name].storage.constant]
    options: dict[str, float] = {
        "streams": tape.streams,
        "soft": soft,
        "finite": tape.scope.finite,
        "learns": bool(norm.count),
        "raw_threshold": "threshold" in trained,
        "raw_gate": "gate" in trained,
        "usual": len(trained) == 4
        and {"mean", "membrane"} <= operands.keys()
        and len(inputs) == 1
        and not tape.scope.finite,
        "epsilon": norm.epsilon,
    }
    window, keep = max(norm.window, tape.streams), soft and (tape.differentiable or bool(norm.count))
    size, arguments = _by_element(tape.streams, y, operands)
    emit(NEURON, size, arguments, bars=tape.bars, keep=keep, keeps_zero=norm.keeps_zero, window=window, **options)
    if norm.count:
        count_up(norm.count.tensor, tape.samples, window)

    def backward(g: Tensor) -> None:
        training = current().scope.training
        shares = {name: fresh_like(operands[name]) for name in ("x", *trained)}
        latest = {name: state() for name, state in afterwards.items()}
        results = {f"d{name}": share for name, share in shares.items()}
        size, arguments = _by_element(1, y, operands | latest | results | {"dy": g})
        emit(
            NEURON_GRADIENT,
            size,
            arguments,
            width=math.inf if training.surrogate_width is None else training.surrogate_width,
            limit=LIBRARY_LIMIT if training.library_rule else math.inf,
            **options,
        )
        for name in trained:
            add_gradient(operands[name], shares[name])
        for x in inputs:
            add_gradient(x, shares["x"])

    return reversed_by(y, backward)


def _by_element(streams: int, y: Tensor, tensors: Mapping[str, Tensor]) -> tuple[Size, dict[str, Operand]]:
    """All but the count are laid out as y. They are one run, except where a scan could share their rows out."""
    tape, columns = current(), y.shape[y.order[-1]]
    if tape.after_bar is None or columns % tape.variant.vector:
        columns = y.size
    shape = (y.size // columns, columns)
    operands = {
        name: Operand.of(x) if name == "count" else Operand.of(Tensor(x.storage, shape, (columns, 1)), "rc")
        for name, x in tensors.items()
    }
    return (streams, 1, *shape), operands
