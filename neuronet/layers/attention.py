"""The relative attention of the actor and critic."""

from neuronet import ops
from neuronet.description import Activation, LayerDescription
from neuronet.device.tensor import Tensor
from neuronet.errors import NeuroNetError
from neuronet.layers.base import CLayer, Layer, Setup
from neuronet.layers.basic import Linear, affine, take
from neuronet.layers.catalog import MOST_STAGES, Source, builder, entries, require
from neuronet.layers.grouped import MHFeedForward
from neuronet.layers.neurons import Params
from neuronet.layers.resnext import Grid
from neuronet.layers.ssam import by_head, joined_heads
from neuronet.ops.relate import relative_weights
from neuronet.ops.tape import current


def _two_maps(setup: Setup, inputs: int, hidden: int, activation: Activation, outputs: int) -> CLayer[Linear]:
    return CLayer([Linear(setup, inputs, hidden, activation), Linear(setup, hidden, outputs)])


class AttentionPooling(Layer):
    """[units, heads, depth] -> [units, depth]: a mean of the heads, with weights that each row chooses."""

    def __init__(self, setup: Setup, units: int, heads: int, depth: int, hidden: int) -> None:
        self.source = (units, heads, depth)
        self.hidden = Linear(setup, heads * depth, hidden, Activation.TANH)
        self.scores = Linear(setup, hidden, heads)

    def feedForward(self, x: Tensor) -> Tensor:
        return ops.product(self.weights(x)[:, None], take(x, *self.source))[:, 0]

    def weights(self, x: Tensor) -> Tensor:
        units, heads, depth = self.source
        return ops.softmax(self.scores.feedForward(self.hidden.feedForward(take(x, units, heads * depth))))


class RelativeAttention(Layer):
    """Rows of x attend to `keys` rows of s. Keys and values get biases from the products of s with x's rows.

    score = ((q + content) . k + (q + position) . key_bias + k . key_bias) / sqrt(depth)
    """

    def __init__(self, setup: Setup, grid: Grid, heads: int, depth: int, activation: Activation, pooled: int) -> None:
        (units, channels), wide = grid, heads * depth
        self.grid, self.heads, self.depth, self.quirks = grid, heads, depth, setup.quirks
        self.query, self.key = (Linear(setup, channels, wide, activation) for _ in range(2))
        self.value = Linear(setup, channels, wide)
        self.key_bias, self.value_bias = (_two_maps(setup, units, channels, Activation.TANH, wide) for _ in range(2))
        self.content, self.position = (Params(setup, units * wide, Activation.NONE, cached=False) for _ in range(2))
        self.pooling = AttentionPooling(setup, units, heads, depth, pooled)
        self.out: CLayer[Linear]

    def _attend(self, x: Tensor, s: Tensor) -> Tensor:
        relations = ops.product(s, x.T)
        q, k, key_bias = self.query.feedForward(x), self.key.feedForward(s), self.key_bias.feedForward(relations)
        content, position = (ops.add(q, take(params.value(), *q.shape)) for params in (self.content, self.position))
        weights = relative_weights(*(by_head(part, self.heads) for part in (content, position, k, key_bias)))
        values = self._values(s, relations)
        is_alone = weights.shape[1:] == (1, 1)
        mixed = values if is_alone else joined_heads(ops.product(weights, by_head(values, self.heads), order=(1, 0, 2)))
        return self.quirks.normalize_rows(ops.add(x, self._pooled_out(mixed)))

    def _pooled_out(self, mixed: Tensor) -> Tensor:
        """out(pooling(mixed)). A single row's heads are mapped while their weights are found, and pooled after."""
        (first, last), tape = self.out, current()
        if self.grid[0] > 1 or tape.scope.training.library_rule:  # which limits the gradient after each step
            return self.out.feedForward(self.pooling.feedForward(mixed))
        mapped = ops.product(take(mixed, self.heads, self.depth), first.weight.tensor[0].T)
        hidden = affine(self.pooling.weights(mixed), mapped, first.bias.tensor, first.activation)
        tape.outputs[self.pooling], tape.outputs[first] = lambda: self.pooling.feedForward(mixed), hidden
        y = tape.outputs[self.out] = last.feedForward(hidden)
        return y

    def _values(self, s: Tensor, relations: Tensor) -> Tensor:
        """value(s) + value_bias(relations). They are wide, so the second product adds to the first."""
        (first, last), outputs = self.value_bias, current().outputs
        hidden, bias = first.feedForward(relations), ops.add(self.value.bias.tensor, last.bias.tensor)
        outputs[self.value] = lambda: self.value.feedForward(s)
        outputs[self.value_bias] = outputs[last] = lambda: last.feedForward(hidden)
        return ops.product(hidden, last.weight.tensor[0].T, ops.product(s, self.value.weight.tensor[0].T, bias))


class SelfAttention(RelativeAttention):
    """[units, channels] -> the same."""

    def __init__(self, setup: Setup, grid: Grid, heads: int, depth: int) -> None:
        super().__init__(setup, grid, heads, depth, Activation.GELU, pooled=grid[1])
        self.out = _two_maps(setup, depth, 2 * grid[1], Activation.LRELU, grid[1])

    def feedForward(self, x: Tensor) -> Tensor:
        x = take(x, *self.grid)
        return self._attend(x, x)


class CrossAttention(RelativeAttention):
    """[units, channels] and a context -> [units, channels]. The context is first mapped to as many channels."""

    def __init__(self, setup: Setup, grid: Grid, context: Grid, heads: int, depth: int) -> None:
        self.context_grid, self.second_size = context, context[0] * context[1]
        self.context = Linear(setup, context[1], grid[1])
        super().__init__(setup, grid, heads, depth, Activation.NONE, pooled=4 * depth)
        self.out = _two_maps(setup, depth, 4 * grid[1], Activation.GELU, grid[1])

    def feedForward(self, x: Tensor, context: Tensor) -> Tensor:
        return self._attend(take(x, *self.grid), self.context.feedForward(take(context, *self.context_grid)))


class DecoderBlock(Layer):
    def __init__(self, setup: Setup, grid: Grid, context: Grid, heads: int, depth: int) -> None:
        self.self_attention = SelfAttention(setup, grid, heads, depth)
        self.cross_attention = CrossAttention(setup, grid, context, heads, depth)
        self.feed_forward = MHFeedForward(setup, 1, grid[0], grid[1], 2 * grid[1], heads)

    def feedForward(self, x: Tensor, context: Tensor) -> Tensor:
        x = self.cross_attention.feedForward(self.self_attention.feedForward(x), context)
        return self.feed_forward.feedForward(x)


class CrossDMHAttention(Layer):
    """Blocks of self-attention, cross-attention and feed-forward, all reading one context."""

    def __init__(self, setup: Setup, grid: Grid, context: Grid, heads: int, depth: int, blocks: int) -> None:
        self.second_size = context[0] * context[1]
        self.blocks = CLayer(DecoderBlock(setup, grid, context, heads, depth) for _ in range(blocks))

    def feedForward(self, x: Tensor, context: Tensor) -> Tensor:
        for block in self.blocks:
            x = block.feedForward(x, context)
        return x


@builder("MHAttentionPooling")
def _pooling(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    source.expect(count=d.count, step=d.step, window=d.window)
    return AttentionPooling(setup, d.count, d.step, d.window, 4 * d.window)


@builder("RelativeSelfAttention")
def _self_attention(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    require(1, step=d.step, window_out=d.window_out)
    source.expect(count=d.count, window=d.window)
    return SelfAttention(setup, (d.count, d.window), d.step, d.window_out)


@builder("RelativeCrossAttention", "CrossDMHAttention")
def _cross_attention(d: LayerDescription, source: Source, setup: Setup) -> Layer:
    channels, context_channels = entries(d, "windows", "channels of the input, channels of the context")
    units, context_units = entries(d, "units", "units of the input, units of the context")
    require(1, step=d.step, window_out=d.window_out)
    source.expect_grid(d)
    sizes = (units, channels), (context_units, context_channels), d.step, d.window_out
    if d.name == "RelativeCrossAttention":
        return CrossAttention(setup, *sizes)
    if not 1 <= d.layers <= MOST_STAGES:
        raise NeuroNetError(f"layers, the number of blocks, must be from 1 to {MOST_STAGES}, not {d.layers}")
    return CrossDMHAttention(setup, *sizes, d.layers)
