"""How a net learns."""

import math
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from neuronet.arguments import as_names, checked_amount, checked_flag
from neuronet.errors import NeuroNetError

LIBRARY_LIMIT = 0.01  # the MQL5 library's MAX_GRAD
LIBRARY_START: dict[str, Any] = {"init_threshold": 0.0024757, "init_gate": 0.5, "init_branch": 1.0}


@dataclass(frozen=True, kw_only=True)
class Training:
    """Settings of the backward pass and of the optimisers. None of them changes a net's outputs in evaluation mode."""

    # None: 0.001 times the root of the number of streams, and at most 0.01.
    rate: float | None = None
    # Each update takes `weight_decay * rate * w` from the weights of convolutions.
    weight_decay: float = 0.3
    # A spike passes its gradient where the membrane is this near its threshold. None: everywhere.
    surrogate_width: float | None = 1.0
    # Limit of each element of a parameter's gradient.
    clip: float | None = None
    # New weights are uniform in +-init_scale / sqrt(inputs + 1).
    init_scale: float = 1.0
    # What a new Spike's threshold and gate are. The gate is the share of the input in the membrane.
    # From the library's start, the gradient shrinks tenfold in every block.
    init_threshold: float = 0.5
    init_gate: float = 0.95
    # The gamma of the Norm that ends each bottleneck of a new block. Small, the block starts as its residual path.
    init_branch: float = 0.1
    # Whether STFS also trains its four masked views.
    stfs_views: bool = False
    # Patterns of parameter paths that are not trained, such as "4/*/gamma".
    frozen: tuple[str, ...] = ()
    # Whether to train the map through which EV-MGRFlowNet's output returns to itself. Nothing bounds that loop.
    train_feedback: bool = False
    # Whether Norms keep their statistics as they are, and normalise by them as in evaluation mode.
    freeze_statistics: bool = False
    # The MQL5 library's limited derivatives, penalties and soft update. See `library`.
    library_rule: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is float or (field.type == float | None and value is not None):
                object.__setattr__(self, field.name, checked_amount(f"Training's {field.name}", value))
            elif field.type is bool:
                object.__setattr__(self, field.name, checked_flag(f"Training's {field.name}", value))
        if not (self.init_threshold > 0 and 0 < self.init_gate < 1):
            raise NeuroNetError("Training's init_threshold must be above 0, and its init_gate between 0 and 1.")
        object.__setattr__(self, "frozen", as_names("Training's frozen", self.frozen))

    @classmethod
    def library(cls, **changes: Any) -> "Training":
        """The MQL5 library's own rule. It is for comparisons: the spiking networks do not learn under it."""
        limits = cls(
            rate=3e-4, weight_decay=0, surrogate_width=None, clip=LIBRARY_LIMIT, init_scale=0.01, **LIBRARY_START
        )
        rule = replace(limits, stfs_views=True, train_feedback=True, frozen=("*/gamma", "*/beta"), library_rule=True)
        return replace(rule, **changes)

    def freezes(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.frozen)

    def rate_for(self, streams: int) -> float:
        return min(1e-3 * math.sqrt(streams), 1e-2) if self.rate is None else self.rate
