"""How a net learns."""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

from neuronet.errors import NeuroNetError

LIBRARY_LIMIT = 0.01  # the MQL5 library's MAX_GRAD


@dataclass(frozen=True)
class Training:
    """Settings of the backward pass and of the optimisers. None of them changes what a given net outputs."""

    # None: 0.001 times the root of the number of streams, and at most 0.01.
    rate: float | None = None
    # Each update takes `weight_decay * rate * w` from the weights of convolutions.
    weight_decay: float = 0.3
    # A spike passes its gradient where the membrane is this near its threshold. None: everywhere.
    surrogate_width: float | None = 1.0
    # What that gradient is multiplied by.
    surrogate_gain: float = 1.0
    # Limit of each element of a parameter's gradient.
    clip: float | None = None
    # New weights are uniform in +-init_scale / sqrt(inputs + 1).
    init_scale: float = 1.0
    # What a new Spike's threshold and gate are. The gate is the share of the input in the membrane.
    init_threshold: float = 0.0024757
    init_gate: float = 0.5
    # The gamma of the Norm that ends each bottleneck of a new block. Small, the block starts as its residual path.
    init_branch: float = 1.0
    # Whether STFS also trains its four masked views.
    stfs_views: bool = False
    # Patterns of parameter paths that are not trained, such as "4/*/gamma".
    frozen: tuple[str, ...] = ()
    # The MQL5 library's limited derivatives, penalties and soft update. See `library`.
    library_rule: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_off = value is None and name in ("rate", "surrogate_width", "clip")
            if name not in ("stfs_views", "frozen", "library_rule") and not is_off:
                object.__setattr__(self, name, checked_amount(f"Training's {name}", value))
        if not (self.init_threshold > 0 and 0 < self.init_gate < 1):
            raise NeuroNetError("Training's init_threshold must be above 0, and its init_gate between 0 and 1.")
        object.__setattr__(self, "frozen", (self.frozen,) if isinstance(self.frozen, str) else tuple(self.frozen))

    @classmethod
    def library(cls, **changes: Any) -> "Training":
        """The MQL5 library's own rule. It is for comparisons: the spiking networks do not learn under it."""
        rule = cls(
            rate=3e-4, weight_decay=0, surrogate_width=None, clip=LIBRARY_LIMIT, init_scale=0.01, stfs_views=True
        )
        return replace(rule, **{"frozen": ("*/gamma", "*/beta"), "library_rule": True, **changes})

    def freezes(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.frozen)

    def rate_for(self, streams: int) -> float:
        return min(1e-3 * math.sqrt(streams), 1e-2) if self.rate is None else self.rate


def checked_amount(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise NeuroNetError(f"{name} must be a finite number that is not negative, not {value!r}.")
    return float(value)
