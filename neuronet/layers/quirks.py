"""The MQL5 library's departures from its own design that change what a model outputs.

A ported net keeps them, so that it computes what it computed there. This file alone knows their names. Each becomes
an index map, a state policy or an option before launch, and a net without them records nothing extra.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from neuronet import ops
from neuronet.device.tensor import Integers, Tensor
from neuronet.errors import NeuroNetError, suggestion

QUIRKS = (
    *("element_mult", "concat", "normalize", "lstm", "norm_start", "live_norms", "cached_params", "ones_state"),
    *("eval_noise", "sanitize", "ssam_load", "stfs_offset", "encoder_skip", "decoder_width", "stack_layout"),
    *("gru2d_size", "st_gates", "mh_conv", "live_inputs", "raw_time"),
)


def quirk_names(names: Iterable[str]) -> frozenset[str]:
    names = frozenset([names] if isinstance(names, str) else names)
    for name in sorted(names.difference(QUIRKS), key=str):
        raise NeuroNetError(f"Unknown quirk {name!r}. {suggestion(str(name), QUIRKS)}")
    return names


@dataclass(frozen=True)
class Quirks:
    names: frozenset[str] = frozenset()
    ported: bool = False  # the net came from a .nnw file, and starts as the library leaves it after loading

    # Options

    @property
    def sanitizes(self) -> bool:
        """Values that are not finite count as 0, instead of being reported."""
        return "sanitize" in self.names

    # State policies

    @property
    def hidden_start(self) -> float:
        return float("ones_state" in self.names)

    @property
    def stack_start(self) -> float:
        return 0.0 if self.ported else self.hidden_start

    @property
    def inner_norms_stay_live(self) -> bool:
        """TrainMode does not reach the Norms inside GRUs and embeddings."""
        return "live_norms" in self.names

    @property
    def caches_params(self) -> bool:
        """Outside training, a Params gives what its last training pass computed."""
        return "cached_params" in self.names

    def norm_holds_output(self, batch: int) -> bool:
        """A new Norm's first training pass leaves its output as it was. With a batch below 2, every pass does."""
        return "norm_start" in self.names and (batch <= 1 or not self.ported)

    # Index maps

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """The library skips every other group of four, which keeps the 1 that its buffer was filled with."""
        y = ops.multiply(a, b)
        if "element_mult" not in self.names or y.size <= 4:
            return y
        written = ops.constant((np.arange(y.size) // 4 % 2 == 0).reshape(y.shape))
        return ops.blend(written, y, ops.constant(np.ones((1, 1))))

    def join(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        """The library appends a fourth part, cut from a, to each row, and so displaces all rows but the first."""
        y = ops.join(a, b, c)
        if "concat" not in self.names:
            return y
        (rows, width), first, third = y.shape, a.shape[1], c.shape[1]
        of_a = np.arange(rows * third).reshape(rows, third)
        extra = np.where(of_a < a.size, of_a // first * width + of_a % first, -1)
        long_rows = np.hstack([np.arange(y.size).reshape(y.shape), extra])
        return ops.gather(y, long_rows.ravel()[: y.size].reshape(y.shape))

    def normalize_rows(self, x: Tensor) -> Tensor:
        """The library divides by the variance, not by its root."""
        return ops.normalize_rows(x, by_variance="normalize" in self.names)

    def across_input(self, x: Tensor, channels: int) -> Tensor:
        """GRU2D's buffers have a row for each input channel, not for each hidden one. Later rows read 0."""
        if "gru2d_size" not in self.names or x.shape[0] <= channels:
            return x
        return ops.multiply(x, ops.constant(np.arange(x.shape[0])[:, None] < channels))

    def stfs_source(self, size: int) -> int:
        """Where STFS starts to read: the library, one whole input too far."""
        return size if "stfs_offset" in self.names else 0

    @property
    def levels_are_mixes(self) -> bool:
        """Whether each level of the multi-scale stack is a fixed mix of past inputs, so that one ring serves all."""
        return "stack_layout" not in self.names and not self.stack_start

    def averaged_entries(self, slots: Integers, variables: int, levels: int, depth: int) -> tuple[Integers, Integers]:
        """(stack, slot) of what the multi-scale stack averages, each [slots, variables]. Stacks are [level, variable].

        It should be these slots of each variable's first level, but the library takes the slot as the slowest index.
        """
        slot, variable = np.broadcast_arrays(slots[:, None], np.arange(variables))
        if "stack_layout" in self.names:
            variable, slot = np.divmod(slot * variables * levels + variable, depth)
        return variable, slot

    def correlated_stacks(self, variables: int, levels: int) -> Integers:
        """[variables, levels]: the stack that each variable meets. The library takes them as [variable, level]."""
        stacks = np.arange(variables * levels)
        return stacks.reshape(variables, levels) if "stack_layout" in self.names else stacks.reshape(levels, -1).T
