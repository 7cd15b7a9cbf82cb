"""The oracle's composite layers. Shapes in the docstrings leave out the stream axis."""

import numpy as np

from tests.reference.step import NONE, SIGMOID, SOFTPLUS, TANH, flat, transpose

# Embedding


def concat_diff(step, x, lag):
    """[U, V] -> [U, 2V]."""
    difference = step.xp.pad(step.finite(x[:, :-lag] - x[:, lag:]), [(0, 0), (0, lag), (0, 0)])
    return step.join(step.row_norm(x), step.row_norm(difference))


def position_code(times, periods, frequencies):
    """[U] -> [U, 2FP]. Always NumPy: the angle keeps its float32 roundings, which a compiler may rearrange."""
    turns = np.float32(np.pi) * (np.asarray(times, np.float32)[..., None] / np.asarray(periods, np.float32))
    angle = turns.astype(np.float64)[..., None, :] * 2.0 ** np.arange(1, frequencies + 1)[:, None]
    return np.stack([np.sin(angle), np.cos(angle)], -1).reshape(*times.shape, -1)


def project(step, path, x):
    return step.norm(f"{path}/norm", step.lin(f"{path}/projection", x, TANH), live=True)


def position_encoder(step, path, x, code):
    return project(step, path, x) + step.finite(code)


def mamba4cast(step, path, x, code):
    return step.join(project(step, path, x), position_encoder(step, f"{path}/encoder", x, code))


# ResNeXt: [Ti, Ci] -> [To, Co]


def mix_channels(step, path, x):
    return step.norm_spike(path, step.lin(f"{path}/conv", x, SOFTPLUS))


def mix_units(step, path, x):
    return step.norm_spike(path, transpose(step.lin(f"{path}/conv", transpose(x), SOFTPLUS)))


def bottleneck(step, path, x, units, groups):
    x = mix_channels(step, f"{path}/stages/0", x)
    x = step.grouped(f"{path}/stages/1/conv", x, [x.shape[-1] // groups] * groups, SOFTPLUS)
    x = step.norm_spike(f"{path}/stages/1", x)
    x = mix_channels(step, f"{path}/stages/2", x)
    return x if x.shape[1] == units else mix_units(step, f"{path}/stages/3", x)


def residual(step, path, x, units, channels):
    stages = [mix_channels] * (x.shape[2] != channels) + [mix_units] * (x.shape[1] != units)
    for i, stage in enumerate(stages):
        x = stage(step, f"{path}/stages/{i}", x)
    return x if stages else step.norm_spike(f"{path}/stages/0", x)


def block(step, path, x, units, channels, groups):
    a = bottleneck(step, f"{path}/a", x, units, groups)
    b = transpose(bottleneck(step, f"{path}/b", transpose(x), channels, groups))
    return step.norm_spike(path, a + b + residual(step, f"{path}/residual", x, units, channels))


def stfs(step, path, x, units, channels, activation, masks):
    """Five views of x, of which the first is the output. `masks` is [units + channels]."""
    start = units * channels if "stfs_offset" in step.quirks else 0
    x = step.finite(step.read_as(step.fit(x, start + units * channels)[:, start:], units, channels))
    views = [x]
    if step.settings.stfs_views and step.trains(path):
        by_unit, by_channel = masks[:, :units, None], masks[:, None, units:]
        views += [x * by_unit, x * (1 - by_unit), x * by_channel, x * (1 - by_channel)]
    y = step.conv(f"{path}/channels", step.xp.stack(views, 1), SOFTPLUS)
    y = transpose(step.conv(f"{path}/time", transpose(y), activation))
    # Each view gets the output's gradient, plus y[0] - y[view] from this term.
    step.extra_objective -= 0.5 * ((y - step.constant(y[:, :1])) ** 2).sum()
    return step.with_gradient_of(y[:, 0], y.sum(1))


# Correlation


def stack_correlation(step, path, x, depth):
    """[V, D] -> [V, depth]."""
    return (step.push(path, x, depth) * step.finite(x)[:, :, None]).sum(-1)


def multi_scale_correlation(step, path, x, depth, levels):
    """[V, D] -> [V, levels * depth]. The stack is [levels, V, depth, D]."""
    (streams, variables, width), x = x.shape, step.finite(x)
    misread = "stack_layout" in step.quirks
    old = step.stack(path, step.xp.tile(x, (1, levels, 1)), depth)
    if misread:
        old = old.reshape(streams, depth, levels * variables, width).swapaxes(1, 2)
    averages = [x]
    for level in range(1, levels):
        older = old[:, :variables, 2**level - 1 : 2 ** (level + 1) - 1].sum(2)
        averages.append((averages[-1] + older) / 2**level)
    new = step.push(path, step.xp.concatenate(averages, 1), depth)
    if not misread:
        new = new.reshape(streams, levels, variables, depth, width).swapaxes(1, 2)
    return (new.reshape(streams, variables, levels * depth, width) * x[:, :, None]).sum(-1)


# Recurrent layers


def gru_cell(step, gates, candidate, previous, joined):
    """`joined(state)` puts the layer's input beside a state."""
    z, r = step.xp.split(step.lin(gates, joined(previous), SIGMOID), 2, -1)
    c = step.lin(candidate, joined(step.multiply(r, previous)), TANH)
    return z * c + (1 - z) * previous


def across_units(step, path, x, h):
    """A GRU step along the unit axis: [U, H] -> [U, H]."""
    q = transpose(step.lin(f"{path}/projection", x, NONE))

    def joined(state):
        both = step.join(state, q)
        if "gru2d_size" not in step.quirks:
            return both
        return step.read_as(flat(both)[:, : 2 * flat(x).shape[1]], *both.shape[1:])

    return transpose(gru_cell(step, f"{path}/across_gates", f"{path}/across_candidate", transpose(h), joined))


def conv_gru(step, path, x, hidden, two_d=False):
    """[U, C] -> [U, hidden]."""
    h = step.carried(f"{path}/h", (*x.shape[:2], hidden), float(step.starts_with_ones()))
    if two_d:
        h = across_units(step, path, x, h)
    h = gru_cell(step, f"{path}/gates", f"{path}/candidate", h, lambda state: step.join(x, state))
    return step.norm_spike(path, step.carry(f"{path}/h", h), live=True)


def raft(step, path, x, shapes, groups, depth, levels):
    """`shapes` holds the (units, channels) of each stage's output."""
    features = context = x
    for i, shape in enumerate(shapes):
        features = block(step, f"{path}/features/{i}", features, *shape, groups)
        context = block(step, f"{path}/context/{i}", context, *shape, groups)
    units, channels = shapes[-1]
    context = conv_gru(step, f"{path}/context_gru", context, channels, two_d=True)
    correlation = multi_scale_correlation(step, f"{path}/correlation", features, depth, levels)
    motion = block(step, f"{path}/motion", correlation, units, channels, groups)
    update = conv_gru(step, f"{path}/update_gru", step.join_three(features, context, motion), channels, two_d=True)
    return step.norm_spike(path, update + residual(step, f"{path}/skip", x, units, channels))
