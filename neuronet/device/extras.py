"""The extra rows of the table: the losses and the warps. They are all here, so that their codes are always the same."""

from functools import partial

from neuronet.device.table import Operation

_extra = partial(Operation, extra=True)

OVER_VALID = _extra("over_valid", reads="flags terms", writes="out", ints="streams count")
# These give a value and, where there is a `downhill`, minus its slopes.
_loss = partial(_extra, reads="x evidence share", writes="value downhill")
PHOTOMETRIC = _loss("photometric", ints="cells scales", floats="smoothness")
SEQUENCE = _loss("sequence", ints="size passes", floats="decay")
CROSS_ENTROPY = _loss("cross_entropy", ints="classes views", floats="smoothing")
HMC = _loss("hmc", writes="value downhill canvas", ints="cells scales room", floats="counts smoothness")
LOSS_GRADIENT = _extra("loss_gradient", reads="downhill dy", writes="out")
HARDEST = _extra("hardest", reads="f evidence", writes="choices", ints="streams size", floats="gap margin")
TRIPLET_GRADIENT = _extra("triplet_gradient", reads="f choices dy", writes="out", ints="streams views size accumulate")

WARP = _extra("warp", reads="features flow lags", writes="out", ints="cells", floats="unit")
WARP_TO_FEATURES = _extra("warp_to_features", reads="dy flow lags", writes="out", ints="cells", floats="unit")
WARP_TO_FLOW = _extra(
    "warp_to_flow", reads="dy features flow lags", writes="out", ints="cells slices channels", floats="unit"
)
LOOK_UP = _extra("look_up", reads="pyramid flow", writes="out", ints="cells radius")
LOOK_UP_GRADIENT = _extra("look_up_gradient", reads="dy flow", writes="out", ints="cells radius")
FORWARD_WARP = _extra("forward_warp", reads="flow shift", writes="out", ints="cells")
