"""How the kernels are shaped for a device."""

from dataclasses import dataclass
from enum import IntEnum

MOST_LANES = 256
LEAST_LANES = 64  # below this, tiles in local memory do not pay, and a GPU runs the CPU's bodies


class Fence(IntEnum):
    """What makes one work-group's writes visible to another within a launch."""

    PLAIN = 1
    NVIDIA = 2


@dataclass(frozen=True)
class Form:
    """A large product's tile: each lane sums `high` x `wide` blocks of 4 x 4, with `across` lanes side by side."""

    high: int
    wide: int
    across: int

    @property
    def width(self) -> int:
        return 4 * self.wide * self.across

    def height(self, lanes: int) -> int:
        return 4 * self.high * lanes // self.across


_FORMS = (Form(2, 1, 16), Form(1, 1, 16), Form(1, 1, 8), Form(1, 1, 4))


@dataclass(frozen=True)
class Variant:
    lanes: int  # work-items in a group; 1 selects the CPU's bodies
    vector: int  # floats that a work-item handles at once
    units: int  # cores or multiprocessors
    fence: Fence | None  # None where work-groups cannot share a queue of tasks

    @property
    def is_cpu(self) -> bool:
        return self.lanes == 1

    @property
    def panel_vectors(self) -> int:
        """Accumulators in a row of the CPU's product. Only AVX-512 has the registers for four."""
        return 4 if self.vector == 16 else 2

    @property
    def forms(self) -> tuple[Form, ...]:
        return () if self.is_cpu else _FORMS

    def defines(self) -> dict[str, object]:
        forms = " ".join(f"X({i}, {form.high}, {form.wide}, {form.across})" for i, form in enumerate(self.forms))
        return {
            "LANES": self.lanes,
            "VECTOR": self.vector,
            "PANEL_VECTORS": self.panel_vectors,
            "BATCH": 4 if self.is_cpu else 8,
            "STAGED_FORMS(X)": forms,
            "QUEUE": int(self.fence or 0),
            "QUEUE_NVIDIA": int(Fence.NVIDIA),
        }
