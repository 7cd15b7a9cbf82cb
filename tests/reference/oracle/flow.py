"""The oracle's flow networks. `shapes` holds the (units, channels) of each stage's output."""

from tests.reference.oracle.recurrent import conv_gru, fgd, multi_scale_correlation, st_conv_gru, stack_correlation
from tests.reference.oracle.spiking import block, bottleneck, mix_channels, residual

EV_NECK_GROUPS = 8


def raft(step, path, x, shapes, groups, depth, levels):
    features = context = x
    for i, shape in enumerate(shapes):
        features = block(step, f"{path}/features/{i}", features, *shape, groups)
        context = block(step, f"{path}/context/{i}", context, *shape, groups)
    units, channels = shapes[-1]
    context = conv_gru(step, f"{path}/context_gru", context, channels, two_d=True)
    correlation = multi_scale_correlation(step, f"{path}/correlation", features, depth, levels)
    motion = block(step, f"{path}/motion", correlation, units, channels, groups)
    update = conv_gru(step, f"{path}/update_gru", step.join_many(features, context, motion), channels, two_d=True)
    return step.norm_spike(path, update + residual(step, f"{path}/skip", x, units, channels))


# STE-FlowNet


def ste_encoder(step, path, x, shapes, groups, heads, depth):
    """Leaves every stage's output in `step.encoded[path]`, for a decoder."""
    outputs, flow = [], None
    for i, (units, channels) in enumerate(shapes):
        features = block(step, f"{path}/blocks/{i}", x, units, channels, groups, heads)
        flow = block(step, f"{path}/flows/{i - 1}", flow, units, channels, groups, heads) if i else features
        joined = step.join(features, stack_correlation(step, f"{path}/correlations/{i}", flow, depth))
        if "encoder_skip" in step.quirks:
            joined = step.truncate(joined, units * channels * depth)  # too short for one channel or one slot
        outputs.append(conv_gru(step, f"{path}/grus/{i}", joined, channels))
        x = step.read_as(joined, units, channels) if "encoder_skip" in step.quirks else outputs[-1]
    step.encoded[path] = outputs
    return outputs[-1]


def neck(step, path, x, groups):
    """[U, C] -> [U, 2C]: the blocks' output and x, interleaved."""
    streams, units, channels = x.shape
    y = bottleneck(step, f"{path}/blocks/0", x, units, groups)
    for i in (1, 2):
        y = block(step, f"{path}/blocks/{i}", y, units, channels, groups)
    return step.xp.stack([y, x], -1).reshape(streams, units, -1)


def ste_decoder(step, path, x, shapes, groups, heads, encoder):
    """`encoder` is the path of the encoder whose stages are joined in, deepest first."""
    for i, (units, channels) in enumerate(shapes):
        width = x.shape[2] if i and "decoder_width" in step.quirks else channels
        main = block(step, f"{path}/mains/{i}", x, units, width, groups, heads)
        y = mix_channels(step, f"{path}/stages/{i}", step.read_as(main, units, channels))
        if i + 1 < len(shapes):
            side = block(step, f"{path}/sides/{i}", x, units, channels, groups, heads)
            x = step.join_many(y, side, step.encoded[encoder][-2 - i])
    return y


def ste_flownet(step, path, x, shapes, groups, heads, depth):
    deepest = ste_encoder(step, f"{path}/encoder", x, shapes, groups, heads, depth)
    batch, step.batch = step.batch, step.settings.neck_batches.get(path, step.batch)
    deepest = neck(step, f"{path}/neck", deepest, groups)
    step.batch = batch
    way_back = [*reversed(shapes[:-1]), x.shape[1:]]
    return ste_decoder(step, f"{path}/decoder", deepest, way_back, groups, heads, f"{path}/encoder")


# EV-MGRFlowNet: `widths` holds the channels of each cell's output


def fere_net(step, path, x, widths):
    """Every cell's output."""
    *inner, last = (f"{path}/cells/{i}" for i in range(len(widths)))
    cells = [*map(step.missed, inner), last]
    outputs = [st_conv_gru(step, cells[0], x, step.hidden(f"{last}/h", x, widths[-1]), widths[0])]
    for cell, width in zip(cells[1:], widths[1:], strict=True):
        outputs.append(conv_gru(step, cell, outputs[-1], width))
    return outputs


def ev_mgr_flownet(step, path, x, widths):
    *skips, deepest = fere_net(step, step.missed(f"{path}/encoder"), x, widths)
    flow = step.hidden(f"{path}/flow", x, x.shape[2])
    y, guide = fgd(step, f"{path}/decoder/0", neck(step, step.missed(f"{path}/neck"), deepest, EV_NECK_GROUPS), flow)
    for i, skip in enumerate(reversed(skips), 1):
        y, guide = fgd(step, f"{path}/decoder/{i}", step.join_many(y, guide, skip), flow)
    step.missed(f"{path}/norm")
    return step.norm_spike(path, step.carry(f"{path}/flow", y))
