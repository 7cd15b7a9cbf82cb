"""Small nets of odd sizes, one for each layer, and helpers to feed them."""

import numpy as np

import neuronet as nn


def layer(type, **fields):
    return nn.LayerDescription(type, **{"activation": "None", "batch": 11, **fields})


def net_of(inputs, *layers):
    return [layer("BaseOCL", count=inputs), *layers]


ACTIVATIONS = ("TANH", "SIGMOID", "LReLU", "SoftPlus", "GELU", "MinusSoftPlus", "ELU", "None")
STE = {"window": 2, "variables": 1, "step": 1, "window_out": 2}
CASES = {
    "dense": net_of(7, *(layer("BaseOCL", count=19 - 2 * i, activation=name) for i, name in enumerate(ACTIVATIONS))),
    "conv": net_of(
        39,
        layer("ConvOCL", count=6, window=4, step=2, window_out=5, layers=3, activation="TANH"),  # a short last window
        layer("ConvOCL", count=28, window=3, step=1, window_out=1, layers=3, activation="GELU"),
        layer("ConvOCL", count=12, window=7, step=7, window_out=3),
        layer("ConvOCL", count=7, window=2, step=5, window_out=2),  # gaps
    ),
    "transposes": net_of(
        30,
        layer("TransposeOCL", count=5, window=6),
        layer("ConvOCL", count=6, window=5, step=5, window_out=7),
        layer("TransposeRCDOCL", count=2, window=3, step=7),
        layer("TransposeVRCOCL", count=2, window=7, step=3),
    ),
    "norm": net_of(19, layer("BatchNormOCL", count=19, activation="TANH"), layer("BatchNormOCL", count=19)),
    "norm_of_one": net_of(5, layer("BaseOCL", count=3), layer("BatchNormOCL", count=3, batch=1)),
    "noisy_norm": net_of(7, layer("BatchNormWithNoise", count=7, activation="SIGMOID")),
    "concat_diff": net_of(35, layer("ConcatDiff", count=7, layers=5, step=2)),
    "position_encoder": net_of(15, layer("TSPositionEncoder", count=3, window=5, window_out=3, windows=[24, 170])),
    "embedding": net_of(15, layer("Mamba4CastEmbeding", count=3, window=5, window_out=19, windows=[24, 170])),
    "params": net_of(3, layer("Params", count=7, activation="SoftPlus")),
    "spike": net_of(21, layer("SpikeActivation", count=21)),
    "pieces": net_of(60, layer("MultiWindowsConvOCL", count=3, layers=2, windows=[2, 5, 3], window_out=7)),
    "equal_pieces": net_of(45, layer("MultiWindowsConvOCL", count=5, windows=[3, 3, 3], window_out=7)),
    "bottleneck": net_of(15, layer("SpikeResNeXtBottleneck", windows=[3, 7, 3], units=[5, 3, 2])),
    "residual": net_of(
        15,
        layer("SpikeResNeXtResidual", windows=[3, 7], units=[5, 3]),
        layer("SpikeResNeXtResidual", windows=[7, 7], units=[3, 3]),
    ),
    "block": net_of(15, layer("SpikeResNeXtBlock", windows=[3, 7, 3], units=[5, 3, 2])),
    "gru": net_of(15, layer("SpikeConvGRU", count=3, window=5, window_out=7)),
    "gru_2d": net_of(15, layer("SpikeConvGRU2D", count=5, window=3, window_out=7)),
    "stack": net_of(15, layer("AddToStack", count=3, window=5, variables=3)),
    "correlation": net_of(57, layer("StackCorrelation", count=3, window=19, variables=3, activation="TANH")),
    "multi_scale": net_of(15, layer("MultiScaleStackCorrelation", count=5, window=5, variables=3, layers=3)),
    "deep_stack": net_of(6, layer("MultiScaleStackCorrelation", count=259, window=3, variables=2, layers=2)),
    "stfs": net_of(35, layer("STFS", windows=[7, 3], units=[5, 9], activation="TANH")),
    "pooling": net_of(23, layer("ProofOCL", count=8, window=4, step=3)),
    "concatenate": net_of(7, layer("Concatenate", count=5, window=7, step=3, activation="TANH")),
    "softmax": net_of(57, layer("SoftMaxOCL", count=19, step=3)),
    "dropout": net_of(19, layer("DropoutOCL", count=19, probability=0.3)),
    "lstm": net_of(14, layer("LSTMOCL", count=5, layers=2), layer("LSTMOCL", count=3)),
    "vae": net_of(14, layer("VAEOCL", count=7)),
    "spike_conv": net_of(22, layer("SpikeConv", count=5, window=3, step=2, window_out=3, variables=2)),
    "spike_conv_block": net_of(22, layer("SpikeConvBlock", count=5, window=3, step=2, window_out=3, variables=2)),
    "ssam": net_of(15, layer("SSAM", count=5, window=3, step=2, window_out=3)),
    "unmasked_ssam": net_of(38, layer("SSAM", count=19, window=2, step=1, window_out=2, probability=0)),
    "attention_block": net_of(6, layer("SSAMResNeXtBlock", windows=[3, 2, 2], units=[2, 3, 2], step=2, window_out=1)),
    "neck": net_of(6, layer("STEFlowNetResidualBlock", count=2, window=3, window_out=2, step=1)),
    "ste_encoder_and_decoder": net_of(
        6,
        layer("STEFlowNetEncoder", windows=[3, 2, 3], units=[2, 2, 2], count=2, **STE),
        layer("STEFlowNetDecoder", windows=[3, 2, 3], units=[2, 2, 3], layers=1, **STE),
    ),
    "ste_flownet": net_of(6, layer("STEFlowNet", windows=[3, 2, 3], units=[2, 2, 2], count=2, **STE)),
    "st_gru": net_of(15, layer("SpikeSTConvGRU", count=3, windows=[5, 2], window_out=3)),
    "st_gru_wide_memory": net_of(15, layer("SpikeSTConvGRU", count=3, windows=[5, 7], window_out=3)),
    "fere_net": net_of(15, layer("FERENet", count=3, windows=[5, 3, 2, 5])),
    "fgd": net_of(15, layer("FGDModule", count=3, window=5, window_out=3, step=2)),
    "ev_mgrflownet": net_of(6, layer("EVMGRFlowNet", count=2, windows=[3, 2, 3])),
    "attention_pooling": net_of(30, layer("MHAttentionPooling", count=2, window=5, step=3)),
    "self_attention": net_of(15, layer("RelativeSelfAttention", count=3, window=5, window_out=3, step=2)),
    "cross_attention": net_of(15, layer("RelativeCrossAttention", windows=[5, 2], units=[3, 7], window_out=3, step=2)),
    "mh_conv": net_of(34, layer("MHConvOCL", count=3, window=11, step=5, window_out=7, heads=[2, 4])),
    "mh_feed_forward": net_of(15, layer("MHFeedForward", count=3, window=5, window_out=11, heads=[1, 4])),
    "cross_dmh": net_of(6, layer("CrossDMHAttention", windows=[3, 5], units=[2, 3], window_out=2, step=2, layers=2)),
    "raft": net_of(15, layer("RAFT", windows=[5, 3], units=[3, 3], window=3, step=2, count=3, layers=2)),
}
# The library's STFS reads the second half of an input twice as long.
WITH_QUIRKS = CASES | {"stfs": [layer("BaseOCL", count=70), CASES["stfs"][1]]}


def randomise(net, rng):
    """Parameters under which some spikes fire and some do not, at every depth."""
    spans = {"gamma": (0.7, 1.6), "beta": (-0.4, 0.4), "mean": (0.0, 0.5), "variance": (0.2, 0.6), "cache": (0.2, 0.8)}
    arrays = {}
    for path, array in net.arrays().items():
        name = path.rpartition("/")[2]
        if name in spans or name in ("weight", "bias"):
            low, high = spans.get(name, (-2.0, -0.5) if path.endswith("threshold/weight") else (-0.9, 0.9))
            arrays[path] = rng.uniform(low, high, array.shape)
    net.set_arrays(arrays)
    return net


def bars(net, rng, *front):
    """Inputs and second inputs, which for an embedding are times."""
    shape = (*front, max(layer.second_size for layer in net.layers))
    is_timed = any(hasattr(layer, "projection") and layer.second_size for layer in net.layers)
    second = rng.integers(0, 500, shape) if is_timed else rng.normal(size=shape)
    return rng.normal(0, 1.2, (*front, net.sizes[0])).astype(np.float32), second.astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5, label=""):
    """Within tolerance * (1 + |value|); spikes exactly. A NaN matches nothing."""
    assert np.shape(actual) == np.shape(expected), label
    exact = np.isin(expected, (-1, 0, 1)).all()
    tolerance = 0 if exact else tolerance
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=label)
