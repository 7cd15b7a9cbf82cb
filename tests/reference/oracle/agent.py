"""The oracle's layers of the actor and the critic. Shapes in the docstrings leave out the stream axis."""

import numpy as np

from tests.reference.oracle.step import GELU, LRELU, NONE, TANH, transpose


def two_lins(step, path, x, activation):
    return step.lin(f"{path}/1", step.lin(f"{path}/0", x, activation), NONE)


def attention_pooling(step, path, x):
    """[U, H, D] -> [U, D]."""
    hidden = step.lin(f"{path}/hidden", x.reshape(*x.shape[:2], -1), TANH)
    return (step.softmax(step.lin(f"{path}/scores", hidden, NONE))[..., None] * step.finite(x)).sum(2)


def relative_attention(step, path, x, source, heads, key_activation, out_activation):
    """[U, W] and [M, W] -> [U, W]."""

    def by_head(rows):
        return rows.reshape(*rows.shape[:2], heads, -1).swapaxes(1, 2)

    query = by_head(step.lin(f"{path}/query", x, key_activation))
    key = by_head(step.lin(f"{path}/key", source, key_activation))
    value = by_head(step.lin(f"{path}/value", source, NONE))
    relation = step.finite(source) @ transpose(step.finite(x))
    key_bias, value_bias = (by_head(two_lins(step, f"{path}/{n}", relation, TANH)) for n in ("key_bias", "value_bias"))
    content, position = (
        by_head(step.finite(step.array(f"{path}/{n}/weight")).reshape(1, x.shape[1], -1))
        for n in ("content", "position")
    )
    scores = (query + content) @ transpose(key) + (query + position) @ transpose(key_bias)
    scores = (scores + (key * key_bias).sum(-1)[:, :, None]) / np.sqrt(key.shape[-1])
    mixed = (step.softmax(scores) @ (value + value_bias)).swapaxes(1, 2)
    pooled = attention_pooling(step, f"{path}/pooling", mixed)
    return step.row_norm(x + two_lins(step, f"{path}/out", pooled, out_activation))


def self_attention(step, path, x, heads):
    return relative_attention(step, path, x, x, heads, GELU, LRELU)


def cross_attention(step, path, x, context, heads):
    """[U, W] and [M, C] -> [U, W]."""
    return relative_attention(step, path, x, step.lin(f"{path}/context", context, NONE), heads, NONE, GELU)


def mh_conv(step, path, x, positions, window, stride, heads, activation):
    """A grouped convolution: [Z, n] -> [Z, positions, O]."""
    xp, (weight, bias) = step.xp, step.weights(path)
    variables, filters, group_inputs = weight.shape
    group_filters = -(-filters // max(min(heads, window), 1))
    group, taps = np.arange(filters) // group_filters, np.arange(group_inputs)
    start = stride * np.arange(positions)[:, None] + group * group_inputs
    length = np.minimum(np.minimum(group_inputs, window - group * group_inputs), x.shape[2] - start)
    inputs = xp.where(taps < length[..., None], step.gather(step.finite(x), start[..., None] + taps), 0.0)

    bias, added_to = bias[:, None], np.eye(filters)
    if "mh_conv" in step.quirks:
        # A last block of three inputs takes a later filter's first weight as its bias, and a group's sum runs on.
        later = np.arange(variables * filters).reshape(variables, 1, filters) + group * group_filters
        bias = xp.where(length % 4 == 3, step.gather(weight[..., 0].reshape(-1), later), bias)
        added_to = np.triu(group[:, None] == group).astype(float)
    terms = xp.where(length < 0, 0.0, (inputs * weight[:, None]).sum(-1) + bias)
    return step.activate(activation, terms @ added_to)


def feed_forward(step, path, x, heads):
    """[Z, U, W] -> [Z, U, W]."""
    y = x
    for name, activation in (("first", GELU), ("second", NONE)):
        streams, variables, units, width = y.shape
        y = mh_conv(step, f"{path}/{name}", y.reshape(streams, variables, -1), units, width, width, heads, activation)
    return step.row_norm(x + y)


def cross_dmh_attention(step, path, x, context, heads, blocks):
    for i in range(blocks):
        x = self_attention(step, f"{path}/blocks/{i}/self_attention", x, heads)
        x = cross_attention(step, f"{path}/blocks/{i}/cross_attention", x, context, heads)
        x = feed_forward(step, f"{path}/blocks/{i}/feed_forward", x[:, None], heads)[:, 0]
    return x


def vae(step, path, x, epsilon):
    """The means, then the logarithms of the variances: [2n] -> [n]."""
    mean, log_variance = step.xp.split(x, 2, -1)
    if epsilon is None or not (step.trains(path) or "eval_noise" in step.quirks):
        return step.finite(mean)
    return step.finite(mean) + step.finite(step.xp.exp(log_variance / 2)) * epsilon
