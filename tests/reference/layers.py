"""What each field of a layer's description means to the oracle."""

import numpy as np

from tests.reference import composites
from tests.reference.step import NONE, flat, transpose

EMBEDDINGS = ("TSPositionEncoder", "Mamba4CastEmbeding")


def position_code(layer, times):
    """The part of an embedding's output that depends on the second input alone."""
    periods, frequencies = len(layer.windows), layer.window_out
    if layer.name == "Mamba4CastEmbeding":
        frequencies = (layer.window_out // 2 + 2 * periods - 1) // (2 * periods)
    return composites.position_code(times[:, : layer.count], layer.windows, frequencies)


def apply_layer(step, index, layer, x, given):
    """[streams, n] -> [streams, ...]. `given` is the layer's noise or position code, if it has one."""
    path, activation = str(index), int(layer.activation)
    step.batch = layer.batch
    epsilon = 0.0 if index == 1 else None  # raw features may be far smaller than any epsilon

    def rows():
        return step.read_as(x, layer.count, layer.window)

    def variables():
        return step.read_as(x, layer.variables, layer.window)

    def units():
        return step.read_as(x, layer.units[0], layer.windows[0])

    def split_evenly(length):
        """[V, length], where each of the V variables starts at its share of the source."""
        return step.fit(step.read_as(x, layer.layers, x.shape[1] // layer.layers), length)

    match layer.name:
        case "BaseOCL":
            return step.dense(path, x, activation)
        case "ConvOCL":
            positions = layer.step * np.arange(layer.count)[:, None] + np.arange(layer.window)
            return step.conv(path, split_evenly(positions.max() + 1)[:, :, positions], activation)
        case "MultiWindowsConvOCL":
            width = sum(layer.windows)
            return step.grouped(path, split_evenly(layer.count * width).reshape(len(x), -1, width), layer.windows, NONE)
        case "BatchNormOCL":
            return step.norm(path, step.fit(x, layer.count), activation, epsilon=epsilon)
        case "BatchNormWithNoise":
            noise = np.zeros((len(x), layer.count + 1)) if given is None else given
            return step.norm(path, step.fit(x, layer.count), activation, epsilon=epsilon, noise=noise)
        case "Params":
            return step.xp.tile(step.params(path, activation), (len(x), 1))
        case "SpikeActivation":
            return step.spike(path, step.fit(x, layer.count))
        case "TransposeOCL":
            return transpose(rows())
        case "TransposeRCDOCL":
            return step.read_as(x, layer.count, layer.window, layer.step).swapaxes(1, 2)
        case "TransposeVRCOCL":
            return transpose(step.read_as(x, layer.step, layer.count, layer.window))
        case "ConcatDiff":
            return composites.concat_diff(step, step.read_as(x, layer.count, layer.layers), layer.step)
        case "TSPositionEncoder":
            return composites.position_encoder(step, path, rows(), given)
        case "Mamba4CastEmbeding":
            return composites.mamba4cast(step, path, rows(), given)
        case "SpikeResNeXtBottleneck":
            return composites.bottleneck(step, path, units(), layer.units[1], layer.units[2])
        case "SpikeResNeXtResidual":
            return composites.residual(step, path, units(), layer.units[1], layer.windows[1])
        case "SpikeResNeXtBlock":
            return composites.block(step, path, units(), layer.units[1], layer.windows[1], layer.units[2])
        case "STFS":
            return composites.stfs(step, path, x, layer.units[0], layer.windows[0], activation, given)
        case "AddToStack":
            return step.push(path, variables(), layer.count)
        case "StackCorrelation":
            return step.activate(activation, composites.stack_correlation(step, path, variables(), layer.count))
        case "MultiScaleStackCorrelation":
            return composites.multi_scale_correlation(step, path, variables(), layer.count, layer.layers)
        case "SpikeConvGRU":
            return composites.conv_gru(step, path, rows(), layer.window_out)
        case "SpikeConvGRU2D":
            return composites.conv_gru(step, path, rows(), layer.window_out, two_d=True)
        case "RAFT":
            shapes = list(zip(layer.units, layer.windows, strict=True))[1:]
            return composites.raft(step, path, units(), shapes, layer.step, layer.count, layer.layers)
    raise NotImplementedError(f"the oracle has no {layer.name}")


def apply_net(step, layers, x, given, twice):
    """Every layer's flat output. `twice` uses each layer's parameters two times in one pass."""
    outputs = [step.fit(x, layers[0].count)]
    for index, layer in enumerate(layers[1:], 1):
        y = flat(apply_layer(step, index, layer, outputs[-1], given.get(index)))
        if twice:
            y = y + 2 * flat(apply_layer(step, index, layer, 0.5 * outputs[-1], given.get(index)))
        outputs.append(y)
    return outputs
