"""The oracle's spiking blocks. Shapes in the docstrings leave out the stream axis."""

import numpy as np

from tests.reference.oracle.step import NONE, SIGMOID, SOFTPLUS, TANH, flat, transpose

# Loading leaves the library's attention result in the buffer of a placeholder, which holds this many values.
LOADED_ALONE, LOADED_IN_BLOCK = 27, 9


def spike_conv(step, path, windows):
    """[V, U, W] -> [V, U, F]. There is no membrane."""
    u = step.conv(f"{path}/conv", windows, TANH)
    theta = step.finite(step.params(f"{path}/threshold", SIGMOID, step.trains(path)))
    return step.fire(flat(u), theta).reshape(u.shape)


def ssam(step, path, x, heads, masked, loaded_size=LOADED_ALONE):
    """Self-attention over spikes: [U, W] -> [U, W]."""
    xp, (streams, units, _) = step.xp, x.shape
    qkv = spike_conv(step, f"{path}/qkv", x[:, None]).reshape(streams, units, 3, heads, -1)
    query, key, value = (qkv[:, :, i].swapaxes(1, 2) for i in range(3))
    diagonal = step.finite(step.params(f"{path}/diagonal", NONE, step.trains(path)))
    scores = query @ transpose(key) + np.eye(units) * diagonal
    if masked:
        scores = xp.where(np.tri(units, dtype=bool).T, scores, -np.inf)
    mixed = (step.softmax(scores) @ value).swapaxes(1, 2).reshape(streams, 1, units, -1)
    if "ssam_load" in step.quirks:
        mixed = step.truncate(mixed, loaded_size)
    return step.norm_spike(path, step.row_norm(x + spike_conv(step, f"{path}/out", mixed)[:, 0]))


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


def block(step, path, x, units, channels, groups, heads=None):
    """With `heads`, an SSAM follows each bottleneck."""
    a = bottleneck(step, f"{path}/a", x, units, groups)
    b = bottleneck(step, f"{path}/b", transpose(x), channels, groups)
    if heads is not None:
        a = ssam(step, f"{path}/attention_a", a, heads, masked=True, loaded_size=LOADED_IN_BLOCK)
        b = ssam(step, f"{path}/attention_b", b, heads, masked=False, loaded_size=LOADED_IN_BLOCK)
    return step.norm_spike(path, a + transpose(b) + residual(step, f"{path}/residual", x, units, channels))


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
    step.extra_objective = step.extra_objective - 0.5 * ((y - step.constant(y[:, :1])) ** 2).sum()
    return step.with_gradient_of(y[:, 0], y.sum(1))
