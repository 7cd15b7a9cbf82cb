"""What each field of a layer's description means to the peer. It knows the layers of the benchmark's nets."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.reference.peer import agent, flow, recurrent, spiking
from tests.reference.peer.ops import ACTIVATIONS, join


def _embedding(run, name, x, times, width, periods):
    y = jnp.tanh(run.lin(f"{name}/projection|{name}/encoder/projection", x, width))
    y = run.norm(f"{name}/norm|{name}/encoder/norm", y, missed=True)
    frequencies = (width // 2 + 2 * len(periods) - 1) // (2 * len(periods))
    periods = lax.optimization_barrier(jnp.asarray(np.float32(periods)))  # XLA may still use its reciprocal
    turns = lax.optimization_barrier(np.float32(np.pi) * (times[..., None] / periods))
    angle = turns[..., None, :] * np.float32(2.0 ** np.arange(1, frequencies + 1))[:, None]
    code = jnp.stack([jnp.sin(angle), jnp.cos(angle)], -1).reshape((1, *times.shape, -1))
    return y + jnp.pad(code, ((0, 0), (0, 0), (0, 0), (width - code.shape[-1], 0)))


def _apply(run, name, layer, x, second):
    def rows(count, values=x):
        return values.reshape(1, x.shape[1], count, -1)

    def windows():
        if layer.step == layer.window:
            return rows(layer.count)
        return rows(1)[:, :, 0, layer.step * np.arange(layer.count)[:, None] + np.arange(layer.window)]

    activation, units, widths = ACTIVATIONS[layer.activation.mql5_name], layer.units, layer.windows
    match layer.name:
        case "BaseOCL":
            return activation(run.lin(name, rows(1), layer.count))
        case "ConvOCL":
            return activation(run.lin(name, windows(), layer.window_out))
        case "BatchNormOCL" | "BatchNormWithNoise":
            return activation(run.norm(name, x, noisy=layer.name == "BatchNormWithNoise"))
        case "LSTMOCL":
            return recurrent.lstm(run, name, rows(1), layer.count)
        case "ConcatDiff":
            x = rows(layer.count)
            change = jnp.pad(x[:, :, : -layer.step] - x[:, :, layer.step :], ((0, 0), (0, 0), (0, layer.step), (0, 0)))
            return join(run.row_norm(x), run.row_norm(change))
        case "Mamba4CastEmbeding":
            return _embedding(run, name, rows(layer.count), second, layer.window_out, widths)
        case "SpikeConv":
            return spiking.spike_conv(run, name, windows(), layer.window_out)
        case "SpikeConvGRU":
            return recurrent.conv_gru(run, name, rows(layer.count), layer.window_out)
        case "SpikeResNeXtBlock" | "SSAMResNeXtBlock":
            attention = (layer.step, layer.window_out) if layer.name == "SSAMResNeXtBlock" else None
            return spiking.block(run, name, rows(units[0]), widths[1], units[1], widths[2], units[2], attention)
        case "STFS":
            return spiking.stfs(run, name, rows(units[0]), widths[1], units[1], activation)
        case "RAFT":
            return flow.raft(run, name, rows(units[0]), layer)
        case "STEFlowNet":
            return flow.ste_flownet(run, name, rows(units[0]), layer)
        case "EVMGRFlowNet":
            return flow.ev_mgrflownet(run, name, rows(layer.count), layer)
        case "CrossDMHAttention":
            sizes = layer.step, layer.window_out, layer.layers
            return agent.cross_dmh_attention(run, name, rows(units[0]), rows(units[1], second), *sizes)
        case "VAEOCL":
            return agent.vae(run, rows(1))
    raise NotImplementedError(f"the peer has no {layer.name}")


def apply_net(run, samples):
    """[N, inputs + second inputs] -> [N, outputs]. One array holds both, since each transfer costs."""
    first, *layers = run.net.layers
    if run.quirks:  # sanitize
        samples = jnp.where(jnp.isfinite(samples), samples, 0.0)
    x, second = samples[None, :, None, : first.count], samples[:, first.count :]
    for index, layer in enumerate(layers, 1):
        x = _apply(run, str(index), layer, x, second)
    return x.reshape(len(samples), -1)
