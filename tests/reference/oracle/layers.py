"""What each field of a layer's description means to the oracle."""

from dataclasses import dataclass

import numpy as np

from neuronet.description import LayerDescription
from tests.reference.oracle import agent, embedding, flow, recurrent, spiking
from tests.reference.oracle.step import NONE, Step, flat, transpose

EMBEDDINGS = ("TSPositionEncoder", "Mamba4CastEmbeding")
# The layers that read the second input as values, not as times, and so give it a gradient.
READ_SECOND = ("Concatenate", "SpikeSTConvGRU", "FGDModule", "RelativeCrossAttention", "CrossDMHAttention")


def position_code(layer, times):
    """The part of an embedding's output that depends on the second input alone."""
    periods, frequencies = len(layer.windows), layer.window_out
    if layer.name == "Mamba4CastEmbeding":
        frequencies = (layer.window_out // 2 + 2 * periods - 1) // (2 * periods)
    return embedding.position_code(times[:, : layer.count], layer.windows, frequencies)


@dataclass(frozen=True)
class Call:
    """One application of a layer to x [streams, n]. `given` is its noise or position code, if it has one."""

    step: Step
    path: str
    layer: LayerDescription
    x: object
    given: object

    def read(self, *shape):
        """The first arguments of a layer's formula, with x in that shape."""
        return self.step, self.path, self.step.read_as(self.x, *shape)

    def rows(self):
        return self.read(self.layer.count, self.layer.window)

    def variables(self):
        return self.read(self.layer.variables, self.layer.window)

    def units(self):
        return self.read(self.layer.units[0], self.layer.windows[0])

    def split_evenly(self, variables):
        return self.step.read_as(self.x, variables, self.x.shape[1] // variables)

    def second(self, *shape):
        return self.step.read_as(self.step.second, *shape)

    def positions(self):
        """[count, window]: where each window of a convolution or a pooling reads."""
        return self.layer.step * np.arange(self.layer.count)[:, None] + np.arange(self.layer.window)

    def stages(self):
        return list(zip(self.layer.units, self.layer.windows, strict=True))[1:]

    def heads(self):
        return max(self.layer.step, 1)


def core_layer(call):
    step, path, layer, x = call.step, call.path, call.layer, call.x
    activation = int(layer.activation)
    epsilon = 0.0 if path == "1" else None  # raw features may be far smaller than any epsilon
    match layer.name:
        case "BaseOCL":
            return step.dense(path, x, activation)
        case "Concatenate":
            return step.dense(path, step.join(x, call.second(layer.step)), activation)
        case "ConvOCL":
            return step.conv(path, step.gather(call.split_evenly(layer.layers), call.positions()), activation)
        case "ProofOCL":
            return step.max_pool(x, call.positions())
        case "SoftMaxOCL":
            return step.softmax(step.read_as(x, call.heads(), layer.count))
        case "DropoutOCL":
            x, keep = step.fit(x, layer.count), 1.0 if call.given is None else call.given
            return step.multiply(x, keep / (1 - layer.probability)) if step.trains(path) else x
        case "LSTMOCL":
            return recurrent.lstm(step, path, x, max(layer.layers, 1), layer.count)
        case "BatchNormOCL":
            return step.norm(path, step.fit(x, layer.count), activation, epsilon=epsilon)
        case "BatchNormWithNoise":
            noise = np.zeros((len(x), layer.count + 1)) if call.given is None else call.given
            return step.norm(path, step.fit(x, layer.count), activation, epsilon=epsilon, noise=noise)
        case "TransposeOCL":
            return transpose(step.read_as(x, layer.count, layer.window))
        case "TransposeRCDOCL":
            return step.read_as(x, layer.count, layer.window, layer.step).swapaxes(1, 2)
        case "TransposeVRCOCL":
            return transpose(step.read_as(x, layer.step, layer.count, layer.window))
    return None


def spiking_layer(call):
    step, path, layer, x = call.step, call.path, call.layer, call.x
    units, windows = layer.units, layer.windows
    match layer.name:
        case "Params":
            return step.xp.tile(step.params(path, int(layer.activation)), (len(x), 1))
        case "SpikeActivation":
            return step.spike(path, step.fit(x, layer.count))
        case "SpikeConv":
            return spiking.spike_conv(step, path, step.gather(call.split_evenly(layer.variables), call.positions()))
        case "SpikeConvBlock":
            positions = call.positions()
            spikes = step.spike(f"{path}/spike", step.read_as(x, layer.variables, positions.max() + 1))
            return step.norm(f"{path}/norm", step.conv(f"{path}/conv", step.gather(spikes, positions), NONE))
        case "MultiWindowsConvOCL":
            rows = step.fit(call.split_evenly(layer.layers), layer.count * sum(windows))
            return step.grouped(path, rows.reshape(len(x), -1, sum(windows)), windows, NONE)
        case "SpikeResNeXtBottleneck":
            return spiking.bottleneck(*call.units(), units[1], units[2])
        case "SpikeResNeXtResidual":
            return spiking.residual(*call.units(), units[1], windows[1])
        case "SpikeResNeXtBlock":
            return spiking.block(*call.units(), units[1], windows[1], units[2])
        case "SSAM":
            return spiking.ssam(*call.rows(), call.heads(), masked=layer.probability != 0)
        case "SSAMResNeXtBlock":
            return spiking.block(*call.units(), units[1], windows[1], units[2], call.heads())
        case "STFS":
            return spiking.stfs(step, path, x, units[0], windows[0], int(layer.activation), call.given)
    return None


def flow_layer(call):
    step, layer = call.step, call.layer
    count, windows = layer.count, layer.windows
    match layer.name:
        case "AddToStack":
            return step.push(call.path, step.read_as(call.x, layer.variables, layer.window), count)
        case "StackCorrelation":
            return step.activate(int(layer.activation), recurrent.stack_correlation(*call.variables(), count))
        case "MultiScaleStackCorrelation":
            return recurrent.multi_scale_correlation(*call.variables(), count, layer.layers)
        case "SpikeConvGRU":
            return recurrent.conv_gru(*call.rows(), layer.window_out)
        case "SpikeConvGRU2D":
            return recurrent.conv_gru(*call.rows(), layer.window_out, two_d=True)
        case "SpikeSTConvGRU":
            return recurrent.st_conv_gru(
                *call.read(count, windows[0]), call.second(count, windows[1]), layer.window_out
            )
        case "FGDModule":
            return recurrent.fgd(*call.rows(), call.second(count, layer.step))[0]
        case "RAFT":
            return flow.raft(*call.units(), call.stages(), layer.step, count, layer.layers)
        case "STEFlowNetEncoder":
            return flow.ste_encoder(*call.units(), call.stages(), layer.variables, call.heads(), count)
        case "STEFlowNetResidualBlock":
            return flow.neck(*call.rows(), layer.step)
        case "STEFlowNetDecoder":
            return flow.ste_decoder(*call.units(), call.stages(), layer.variables, call.heads(), str(layer.layers))
        case "STEFlowNet":
            return flow.ste_flownet(*call.units(), call.stages(), layer.variables, call.heads(), count)
        case "FERENet":
            return flow.fere_net(*call.read(count, windows[0]), windows[1:])[-1]
        case "EVMGRFlowNet":
            return flow.ev_mgr_flownet(*call.read(count, windows[0]), windows[1:])
    return None


def embedding_layer(call):
    step, layer = call.step, call.layer
    match layer.name:
        case "ConcatDiff":
            return embedding.concat_diff(step, step.read_as(call.x, layer.count, layer.layers), layer.step)
        case "TSPositionEncoder":
            return embedding.position_encoder(*call.rows(), call.given)
        case "Mamba4CastEmbeding":
            return embedding.mamba4cast(*call.rows(), call.given)
    return None


def agent_layer(call):
    layer = call.layer
    match layer.name:
        case "MHAttentionPooling":
            return agent.attention_pooling(*call.read(layer.count, call.heads(), layer.window))
        case "RelativeSelfAttention":
            return agent.self_attention(*call.rows(), call.heads())
        case "RelativeCrossAttention":
            return agent.cross_attention(*call.units(), call.second(*call.stages()[0]), call.heads())
        case "CrossDMHAttention":
            return agent.cross_dmh_attention(*call.units(), call.second(*call.stages()[0]), call.heads(), layer.layers)
        case "MHConvOCL":
            x = call.split_evenly(layer.heads[0])
            return agent.mh_conv(call.step, call.path, x, layer.count, layer.window, layer.step, layer.heads[1], NONE)
        case "MHFeedForward":
            return agent.feed_forward(*call.read(layer.heads[0], layer.count, layer.window), layer.heads[1])
        case "VAEOCL":
            return agent.vae(*call.read(2 * layer.count), call.given)
    return None


def apply_layer(step, index, layer, x, given):
    """[streams, n] -> [streams, m]."""
    step.batch = layer.batch
    call = Call(step, str(index), layer, x, given)
    for family in (core_layer, spiking_layer, flow_layer, embedding_layer, agent_layer):
        if (y := family(call)) is not None:
            return flat(y)
    raise NotImplementedError(f"the oracle has no {layer.name}")


def apply_net(step, layers, x, second, given, twice):
    """Every layer's flat output. `twice` uses each layer's parameters two times in one pass."""
    step.second = second
    outputs = [step.fit(x, layers[0].count)]
    for index, layer in enumerate(layers[1:], 1):
        y = apply_layer(step, index, layer, outputs[-1], given.get(index))
        if twice:
            y = y + 2 * apply_layer(step, index, layer, 0.5 * outputs[-1], given.get(index))
        outputs.append(y)
    return outputs
