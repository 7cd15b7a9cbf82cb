"""The weights of relative attention."""

import numpy as np

from neuronet.description import Activation
from neuronet.device.table import RELATE, RELATE_GRADIENT, Operand
from neuronet.device.tensor import Tensor
from neuronet.ops.attention import scores
from neuronet.ops.elementwise import multiply, reshape
from neuronet.ops.gradients import reversed_by, through_activation
from neuronet.ops.memory import constant
from neuronet.ops.product import add_product, add_share
from neuronet.ops.rows import softmax
from neuronet.ops.tape import current, emit, fresh, fresh_like

FEW_QUERIES = 8


def relative_weights(content: Tensor, position: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    """[heads, queries, keys]: the soft-max of (content . key + (position + key) . bias) / sqrt(depth).

    The first two are [heads, queries, depth], and the others [heads, keys, depth].
    """
    (heads, queries, depth), keys = content.shape, key.shape[1]
    lines = {"content": content, "position": position, "key": key, "bias": bias}
    if queries > FEW_QUERIES or any(x.strides[2] != 1 for x in lines.values()):
        total = scores(position, bias, scores(content, key))
        return softmax(scores(constant(np.ones(content.shape)), multiply(key, bias), total), depth**-0.5)
    tape, y = current(), fresh((heads, queries, keys), (2, 0, 1))

    def operands(tensors: dict[str, Tensor], *axes: str) -> dict[str, Operand]:
        return {name: Operand.of(x, own) for (name, x), own in zip(tensors.items(), axes, strict=True)}

    def backward(g: Tensor) -> None:
        g, shares = through_activation(g, y, Activation.NONE), {"dkey": fresh_like(key), "dbias": fresh_like(bias)}
        views = operands(lines | shares | {"dy": g}, "gkc", "gkc", "grc", "grc", "grc", "grc", "gkr")
        emit(RELATE_GRADIENT, (current().samples, heads, keys, depth), views, queries=queries)
        for x, share, asking in zip((key, bias), shares.values(), (content, position), strict=True):
            add_share(x, share)
            add_product(asking, g, x, keys)

    views = operands(lines | {"out": y}, "grk", "grk", "gck", "gck", "grc")
    aligned = all(x.in_vectors(tape.variant.width) for x in lines.values())
    emit(RELATE, (tape.samples, heads, queries, keys), views, depth=depth, finite=tape.scope.finite, aligned=aligned)
    return reshape(softmax(reshape(reversed_by(y, backward), (heads * queries, keys)), depth**-0.5), y.shape)
