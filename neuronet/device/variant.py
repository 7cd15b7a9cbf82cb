"""How the kernels are shaped for a device."""

from dataclasses import dataclass, replace
from enum import IntEnum

MOST_LANES = 256
LEAST_LANES = 64  # below this, a GPU runs the CPU's bodies
GPU_VECTOR = 4
MOST_REGISTERS = 128  # so that two groups of the most lanes fit a multiprocessor
# With many samples, smaller groups fill one another's waits. Three fit, with registers enough not to spill.
BUSY_LANES, BUSY_REGISTERS = 128, 168
BLOCK = 32  # the side of the square of a product that as many lanes of a GPU sum together
STEP = 16  # terms of a block's sum that tensor cores load at once
SMALL_TERMS, SMALL_SLICES = 16, 16  # in a small product: the most terms for a lane, and lanes for a sum
WARP_LINES = 16  # of attention
BATCH = 4  # samples that a neuron's lane takes at once
GRADIENT_BATCH = 2  # on the way back, where a GPU's lane has fewer registers to spare
CHAIN_WORDS = 3072  # of local memory, for the operations of one task
SCRATCH = 8  # vectors of local memory for each lane


class Fence(IntEnum):
    """What makes one work-group's writes visible to another within a launch."""

    PLAIN = 1
    YIELDING = 2  # as PLAIN, and a thread that waits gives its core away
    NVIDIA = 3


@dataclass(frozen=True)
class Variant:
    lanes: int  # work-items in a group; 1 selects the CPU's bodies
    vector: int  # floats that a work-item handles at once
    units: int  # cores or multiprocessors
    fence: Fence | None  # None where work-groups cannot share a queue of tasks
    tensor_cores: bool = False
    registers: int = 0  # the most for a lane, where the compiler takes such a limit
    one_sample: bool = False  # see `for_samples`
    extras: bool = False  # whether the program has the extra operations

    @property
    def is_cpu(self) -> bool:
        return self.lanes == 1

    @property
    def width(self) -> int:
        """Floats that a work-item moves at once."""
        return self.vector if self.is_cpu else GPU_VECTOR

    @property
    def waits_on_gpu(self) -> bool:
        """Whether the work-groups of a GPU wait for one another, so that plans are shaped by their longest path."""
        return not self.is_cpu and self.fence is not None

    @property
    def panel_vectors(self) -> int:
        """Accumulators in a row of the CPU's product. Only AVX-512 has the registers for four."""
        return 4 if self.vector == 16 else 2

    @property
    def chain_words(self) -> int:
        """The most that the operations of one task may take."""
        return CHAIN_WORDS * (8 if self.is_cpu else 1)

    @property
    def groups(self) -> int:
        """Work-groups that run at once."""
        return self.units * (1 if self.is_cpu else 2**16 // ((self.registers or MOST_REGISTERS) * self.lanes))

    def for_samples(self, samples: int, extras: bool = False) -> "Variant":
        """With one, a device waits for its instructions rather than for memory, so it gets leaner bodies.

        Nets with extra operations have just one program, for any number of samples.
        """
        if samples > 1 or extras:
            registers = self.registers and BUSY_REGISTERS
            return replace(self, lanes=min(self.lanes, BUSY_LANES), registers=registers, extras=extras)
        return replace(self, vector=self.vector if self.is_cpu else 1, one_sample=True)

    def portable(self) -> "Variant":
        """With nothing but standard OpenCL C. A CPU still shares its independent tasks out through a queue."""
        return replace(self, fence=self.fence and (Fence.PLAIN if self.is_cpu else None), tensor_cores=False)

    def defines(self) -> dict[str, int]:
        return {
            "LANES": self.lanes,
            "LANE_BITS": self.lanes.bit_length() - 1,
            "VECTOR": self.vector,
            "WIDTH": self.width,
            "ONE_SAMPLE": int(self.one_sample),
            "REGISTERS": self.registers,
            "PANEL_VECTORS": self.panel_vectors,
            "BLOCK": BLOCK,
            "SMALL_TERMS": SMALL_TERMS,
            "SMALL_SLICES": SMALL_SLICES,
            "WARP_LINES": WARP_LINES,
            "BATCH": BATCH,
            "GRADIENT_BATCH": BATCH if self.is_cpu else GRADIENT_BATCH,
            "CHAIN_WORDS": self.chain_words,
            "SCRATCH": SCRATCH,
            "QUEUE": int(self.fence is not None),
            "YIELDS": int(self.fence is Fence.YIELDING),
            "NVIDIA": int(self.fence is Fence.NVIDIA),
            "TENSOR_CORES": int(self.tensor_cores),
        }
