"""The oracle's correlations and recurrent cells. Shapes in the docstrings leave out the stream axis."""

import numpy as np

from tests.reference.oracle.step import NONE, SIGMOID, TANH, flat, transpose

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
        return step.truncate(both, 2 * flat(x).shape[1]) if "gru2d_size" in step.quirks else both

    return transpose(gru_cell(step, f"{path}/across_gates", f"{path}/across_candidate", transpose(h), joined))


def conv_gru(step, path, x, hidden, two_d=False):
    """[U, C] -> [U, hidden]."""
    h = step.hidden(f"{path}/h", x, hidden)
    if two_d:
        h = across_units(step, path, x, h)
    h = gru_cell(step, f"{path}/gates", f"{path}/candidate", h, lambda state: step.join(x, state))
    step.missed(f"{path}/norm")
    return step.norm_spike(path, step.carry(f"{path}/h", h))


def gru_blend(step, from_input, from_state, previous):
    """A GRU whose reset gate comes after the projections. Each of these is [z | r | c]."""
    (z0, r0, c0), (z1, r1, c1) = step.xp.split(from_input, 3, -1), step.xp.split(from_state, 3, -1)
    z, r = step.activate(SIGMOID, z0 + z1), step.activate(SIGMOID, r0 + r1)
    return z * step.activate(TANH, c0 + r * c1) + (1 - z) * previous


def st_conv_gru(step, path, x, memory, hidden):
    """[U, F] and [U, M] -> [U, hidden]."""
    xp = step.xp
    previous = step.hidden(f"{path}/sm", x, 2 * hidden)
    first, second = xp.split(previous, 2, -1)
    parts = (x, x, first, memory)
    sums = step.grouped(f"{path}/pieces", step.join_many(*parts), [part.shape[2] for part in parts], NONE)
    if "st_gates" in step.quirks:
        state = gru_blend(step, *xp.split(sums, 2, -1), previous)
    else:
        pieces = xp.split(sums, 4, -1)
        state = step.join(gru_blend(step, pieces[0], pieces[2], first), gru_blend(step, pieces[1], pieces[3], second))
    step.carry(f"{path}/sm", state)
    gate, value = step.lin(f"{path}/gate", step.join(x, state), SIGMOID), step.lin(f"{path}/value", state, TANH)
    step.missed(f"{path}/norm")
    return step.norm_spike(path, step.multiply(gate, value))


def fgd(step, path, x, flow):
    """[U, Dm] and [U, Df] -> the output and the guide, each [U, H]."""
    guide = step.lin(f"{path}/guide", step.norm(step.missed(f"{path}/norm"), x), TANH)
    flow = step.lin(f"{path}/flow", flow, NONE)
    sums = step.grouped(f"{path}/pieces", step.join(guide, flow), [guide.shape[2]] * 2, NONE)
    return gru_blend(step, *step.xp.split(sums, 2, -1), flow), guide


def lstm(step, path, x, variables, hidden):
    """[variables * I] -> [variables, hidden]."""
    width = x.shape[1] // variables
    rows, columns = np.arange(4 * hidden), np.arange(width)
    if "lstm" in step.quirks:
        # The library's gates share rows, and its loop over blocks of four inputs ends by `hidden`, not by `width`.
        rows = rows // hidden + rows % hidden
        blocks = [range(i, hidden if 0 <= hidden - i <= 4 else i + 4) for i in range(0, width, 4)]
        columns = np.array([column for block in blocks for column in block])
    # Flat offsets, since such a loop may run on into the bias, the next row and the next variable.
    weight, bias = step.weights(path)
    table = step.join(weight, bias[:, None]).reshape(-1)
    input_weight = step.gather(table, rows[:, None] * (hidden + width + 1) + hidden + columns)
    inputs = step.gather(step.finite(x), width * np.arange(variables)[:, None] + columns)

    h, c = (step.carried(f"{path}/{name}", (len(x), variables, hidden)) for name in "hc")
    sums = h @ weight[rows, :hidden].T + inputs @ input_weight.T + bias[rows]
    forget, admit, emit = step.xp.split(step.activate(SIGMOID, sums[..., : 3 * hidden]), 3, -1)
    c = step.carry(f"{path}/c", forget * c + admit * step.activate(TANH, sums[..., 3 * hidden :]))
    return step.carry(f"{path}/h", emit * step.activate(TANH, c))
