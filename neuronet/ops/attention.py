"""Self-attention over spikes."""

from neuronet.device.table import ATTEND, Function, Operand
from neuronet.device.tensor import Tensor
from neuronet.device.variant import BLOCK, GPU_VECTOR
from neuronet.ops.gradients import gradient_target, is_untouched, reversed_by
from neuronet.ops.memory import emit_map
from neuronet.ops.product import add_share, add_sum, product, row_sums
from neuronet.ops.rows import softmax
from neuronet.ops.tape import current, emit, fresh, fresh_like


def scores(queries: Tensor, keys: Tensor, start: Tensor | None = None) -> Tensor:
    """[heads, queries, keys], with the queries side by side in memory, as the soft-max likes them."""
    return product(queries, keys.T, start, order=(0, 2, 1))


def spike_attention(q: Tensor, k: Tensor, v: Tensor, diagonal: Tensor, masked: bool) -> Tensor:
    """softmax(q . k.T) . v for [heads, rows, depth] that hold only -1, 0 and 1, with the options of `softmax`."""
    tape, (heads, rows, depth) = current(), q.shape
    is_fused = tape.variant.tensor_cores or tape.variant.is_cpu
    if not is_fused or depth > BLOCK or tape.after_bar is not None or tape.scope.training.library_rule:
        return product(softmax(scores(q, k), diagonal=diagonal, masked=masked), v, order=v.order)
    y, level = fresh(v.shape, v.order), fresh((heads, rows))

    def record(tensors: dict[str, Tensor], **options: float) -> None:
        operands = {name: Operand.of(x, "grk" if len(x.shape) == 3 else "gk") for name, x in tensors.items()}
        operands |= {"level": Operand.of(level, "gk"), "diagonal": Operand.of(diagonal)}
        aligned = all(x.in_vectors(GPU_VECTOR) for x in tensors.values() if len(x.shape) == 3)
        emit(ATTEND, (tape.samples, heads, rows, 1), operands, depth=depth, masked=masked, aligned=aligned, **options)

    def add_to(x: Tensor, tensors: dict[str, Tensor], **options: float) -> None:
        is_first = is_untouched(x)
        record(tensors | {"out": (share := gradient_target(x)[0] if is_first else fresh_like(x))}, **options)
        if not is_first:
            add_share(x, share)

    def backward(g: Tensor) -> None:
        emit_map(Function.MULTIPLY, both := fresh_like(y), g, y)
        delta, on_diagonal = row_sums(both), fresh(level.shape)
        add_to(q, {"own": q, "other": k, "own_pull": g, "paired": v, "delta": delta, "ddiagonal": on_diagonal})
        add_to(k, {"own": k, "other": q, "own_pull": v, "paired": g, "delta": delta}, owns_keys=True)
        add_to(v, {"own": k, "other": q, "paired": g}, owns_keys=True)
        add_sum(diagonal[None, None], on_diagonal[None])

    record({"own": q, "other": k, "paired": v, "out": y}, is_forward=True)
    return reversed_by(y, backward)
