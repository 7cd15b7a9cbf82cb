"""The table of operations: what each reads and writes, and its options.

The kernels' structs are generated from it, so the host and the device cannot disagree on a layout.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod

from neuronet.description import Activation
from neuronet.device.tensor import Axes, Storage, Tensor

Size = tuple[int, int, int, int]

AXES = "sgrc"  # every operation works on [samples, groups, rows, columns]; k is the axis of a sum
SLOTS = 20  # buffers that one launch can reach
SLOT_MARK = 0x7FC00000  # on an operand's slot; no size, divisor or float of an operation has these bits
COUNTER_WORDS = 32  # a cache line
MOST_BARS = 2048  # in a block


class Function(IntEnum):
    """Of a map; kernels/map.cl has the formulas."""

    LINEAR = 0
    MULTIPLY = 1
    BLEND = 2
    SCALED_DIFFERENCE = 3
    SLOPE = 4
    LIMITED_SLOPE = 5
    NOISE = 6
    NOISE_SLOPE = 7
    COUNT = 8
    WRAP = 9
    EXPONENTIAL = 10
    RATIO = 11


class RowFunction(IntEnum):
    NORMALIZE = 0
    NORMALIZE_BY_VARIANCE = 1
    SOFTMAX = 2
    MAXIMUM = 3


class Distribution(IntEnum):
    UNIFORM = 0
    NORMAL = 1
    MASK = 2  # ones at half as many picks as there are values
    KEEP = 3  # ones, with a given number of zeros among them


class Counter(IntEnum):
    """Of a queue of tasks. Those of single jobs follow."""

    TAKEN = 0
    LEFT = 1  # work-groups that have found no more tasks
    ENDS = 2  # finished tasks of the jobs that no other waits for


class Operation:
    """A row of the table. Each argument lists names; `writes` may say `name?option` for a write that is optional.

    Few nets need an `extra` one, so it is only in the program of the plans that use any.
    """

    def __init__(
        self, name: str, *, reads: str, writes: str, ints: str = "", floats: str = "", extra: bool = False
    ) -> None:
        self.name, self.code = name, len(OPERATIONS) + len(EXTRAS)
        self.writes = {name: option for name, _, option in (word.partition("?") for word in writes.split())}
        self.operands, self.ints, self.floats = [*reads.split(), *self.writes], ints.split(), floats.split()
        # The operands start on whole vectors, so that a GPU reads four of their fields at once.
        self.ints += [f"padding{n}" for n in range(-(22 + len(self.ints) + len(self.floats)) % 4)]
        self.layout = struct.Struct(f"=13i9I{len(self.ints)}i{len(self.floats)}f{8 * len(self.operands)}i")
        self.words = self.layout.size // 4
        self.float_words = range(
            self.words - 8 * len(self.operands) - len(self.floats), self.words - 8 * len(self.operands)
        )
        (EXTRAS if extra else OPERATIONS).append(self)

    @property
    def struct_name(self) -> str:
        return self.name.title().replace("_", "")

    def declaration(self) -> str:
        members = [f"int {name};" for name in self.ints] + [f"float {name};" for name in self.floats]
        members += [f"Operand {name};" for name in self.operands]
        return f"typedef struct {{ Header header; {' '.join(members)} }} {self.struct_name};"


OPERATIONS: list[Operation] = []
EXTRAS: list[Operation] = []
PRODUCT = Operation(
    "product",
    reads="a b start",
    writes="out",
    ints="depth chunk activation finite aligned rows is_small a_is_exact b_is_exact rider",
)
MAP = Operation("map", reads="a b c", writes="out", ints="function activation finite accumulate", floats="p q shift")
NEURON = Operation(
    "neuron",
    reads="x2 x3 count gamma beta threshold gate",
    writes="x?keep mean?learns variance?learns membrane y",
    ints="bars streams soft keep finite learns keeps_zero raw_threshold raw_gate usual",
    floats="epsilon window",
)
NEURON_GRADIENT = Operation(
    "neuron_gradient",
    reads="x x2 x3 count mean variance gamma beta threshold gate membrane y dy",
    writes="dx dgamma dbeta dthreshold dgate",
    ints="streams soft finite learns raw_threshold raw_gate usual",
    floats="epsilon width limit",
)
GRU = Operation("gru", reads="t0 t1 t2 t3 t4 t5 p", writes="out")
GRU_GRADIENT = Operation("gru_gradient", reads="t0 t1 t2 t3 t4 t5 p dy", writes="d0 d1 d2 d3 d4 d5 dp")
ROWS = Operation("rows", reads="x dy diagonal", writes="out", ints="function length masked", floats="scale")
ATTEND = Operation(
    "attend",
    reads="own other paired own_pull diagonal delta",
    writes="level?is_forward ddiagonal out",
    ints="depth masked is_forward owns_keys aligned",
)
RELATE = Operation("relate", reads="content position key bias", writes="out", ints="depth finite aligned")
RELATE_GRADIENT = Operation(
    "relate_gradient", reads="content position key bias dy", writes="dkey dbias", ints="queries"
)
GATHER = Operation("gather", reads="x index weight", writes="out", ints="terms")
CORRELATE = Operation("correlate", reads="query x ring head", writes="out", ints="streams depth width")
CORRELATE_GRADIENT = Operation("correlate_gradient", reads="dy ring head", writes="out", ints="depth width")
RECALL = Operation("recall", reads="entries x ring head", writes="out", ints="streams depth width")
PUSH = Operation("push", reads="x head", writes="ring", ints="bars streams depth width")
DRAW = Operation("draw", reads="clock", writes="out", ints="streams salt distribution zeros")
TIME_CODE = Operation("time_code", reads="times periods", writes="out")
UPDATE = Operation(
    "update",
    reads="gradient factor rates fault",  # only atomics write to fault, so updates need no order
    writes="weight first second",
    ints="corrected number slow_start slow_end",
    floats="speed scale pull clip least epsilon l1 l2 decay pace",
)


def declarations(extras: bool) -> str:
    """The table in OpenCL C."""
    operations = OPERATIONS + EXTRAS * extras
    lines = [
        f"#define {enum.__name__.upper()}_{name} ({member.value})"
        for enum in (Activation, Function, RowFunction, Distribution, Counter)
        for name, member in enum.__members__.items()
    ]
    names = [f"b{slot}" for slot in range(SLOTS)]
    lines += [
        f"#define SLOTS {SLOTS}",
        f"#define COUNTER_WORDS {COUNTER_WORDS}",
        *(f"#define CODE_{each.name.upper()} {each.code}" for each in (PRODUCT, MAP, NEURON, NEURON_GRADIENT)),
        f"#define SLOT_MARK {SLOT_MARK}",
        f"#define MOST_BARS {MOST_BARS}",
        f"#define BUFFER_ARGUMENTS {', '.join(f'global float *{name}' for name in names)}",
        f"#define SHARE_BUFFERS {' '.join(f'buffers[{slot}] = {name};' for slot, name in enumerate(names, 1))}",
        f"#define OPERATIONS(X) {' '.join(f'X({o.code}, {o.name}, {o.struct_name})' for o in operations)}",
        "typedef struct __attribute__((aligned(16))) {",
        "    union { struct { int slot, offset; } place; global float *data; } at; int bar, s, g, r, c, k;",
        "} Operand;",
        "typedef struct { uint value, factor, shift; } Divisor;",
        "typedef struct { int size[4], tile[4], code, words, items, slices, inner;",
        "                 Divisor groups, rows, columns; } Header;",
        "typedef struct { int start, words, waits, counter, baked, bars, count, rounds, counters,",
        "                 tile[4], round; } Task;",
    ]
    return "\n".join(lines + [operation.declaration() for operation in operations])


@dataclass(frozen=True)
class Operand:
    """A tensor as an operation sees it."""

    tensor: Tensor
    axes: str  # the operation's axis for each dimension; empty where the body finds its own way
    strides: Mapping[str, int]

    @property
    def is_boxed(self) -> bool:
        """Whether a task touches just the values at its box's positions."""
        return bool(self.axes) and "k" not in self.axes

    @staticmethod
    def of(tensor: Tensor, axes: str = "") -> "Operand":
        """Dimensions of length 1 are broadcast."""
        strides = dict.fromkeys(AXES + "k", 0)
        strides["s"] = 0 if tensor.storage.axes is Axes.SHARED else tensor.storage.pitch
        strides |= {axis: stride * (n > 1) for axis, n, stride in zip(axes, tensor.shape, tensor.strides, strict=False)}
        return Operand(tensor, axes, strides)


def _divisor(value: int) -> tuple[int, int, int]:
    """With these, n // value is (2 * n * factor) >> (32 + shift) for every n below 2^31."""
    shift = (value - 1).bit_length()
    return value, -(-(1 << 31 + shift) // value), shift


@dataclass(frozen=True)
class Cut:
    """How an operation is shared out: a tile for each task, and within it, on a GPU, an item for some lanes."""

    tile: Size
    item: Size = (1, 1, 1, 1)
    slices: int = 1  # that the loop inside an item is cut into; a power of two
    inner: bool = False  # whether neighbouring lanes take slices of one item


@dataclass(frozen=True)
class Effort:
    """All that tiling knows of an extra operation."""

    work: int  # for one element, in multiplications of a product
    slices: int = 1  # the lanes of a GPU that an item can keep busy
    vectors: bool = False  # whether an item is a vector of columns, and not one column
    inner: bool = True  # as in Cut


@dataclass(eq=False)
class Op:
    """One recorded use of an operation. Operands that it leaves out are absent, and options are 0."""

    operation: Operation
    size: Size
    operands: dict[str, Operand]
    options: dict[str, float] = field(default_factory=dict)
    effort: Effort | None = None  # of an extra operation

    def touches(self) -> Iterator[tuple[Operand, bool]]:
        """Each operand, and whether it is written."""
        for name, operand in self.operands.items():
            option = self.operation.writes.get(name)
            yield operand, option == "" or bool(self.options.get(option or ""))

    def words(self, cut: Cut, streams: int, address: Callable[[Storage], tuple[int, int]]) -> list[float]:
        """The fields of the operation's struct. `address` gives a storage's slot and offset."""
        operation = self.operation
        items = [-(-min(tile, size) // item) for tile, size, item in zip(cut.tile, self.size, cut.item, strict=True)]
        rider = OPERATIONS[int(code)].words if (code := self.options.get("rider")) else 0  # the chain goes on after it
        values: list[float] = [*self.size, *cut.tile, operation.code, operation.words + rider]
        values += (prod(items), cut.slices.bit_length() - 1, cut.inner)
        values += (*_divisor(items[1]), *_divisor(items[2]), *_divisor(items[3]))
        values += [int(self.options.get(name, 0)) for name in operation.ints]
        values += [self.options.get(name, 0.0) for name in operation.floats]
        for name in operation.operands:
            if (operand := self.operands.get(name)) is None:
                values += (0,) * 8
                continue
            storage = operand.tensor.storage
            slot, offset = address(storage)
            bar = streams * storage.pitch if storage.axes is Axes.SAMPLES else 0
            values += (
                SLOT_MARK + slot,
                offset + operand.tensor.offset,
                bar,
                *(operand.strides[axis] for axis in AXES + "k"),
            )
        return values

    def __str__(self) -> str:
        depth = f" over {self.options['depth'] * self.options['chunk']}" if self.operation is PRODUCT else ""
        return f"{self.operation.name} {list(self.size)}{depth}"


@dataclass(eq=False)
class Scan:
    """Operations on one bar, repeated for each bar of a block."""

    ops: list[Op]

    def touches(self) -> Iterator[tuple[Operand, bool]]:
        for op in self.ops:
            yield from op.touches()


@dataclass(eq=False)
class Foreign:
    """A launch of a user's kernel."""

    source: str
    name: str
    items: tuple[int, ...]
    samples: int
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    numbers: Sequence[float]

    def touches(self) -> Iterator[tuple[Operand, bool]]:
        for tensors, written in ((self.reads, False), (self.writes, True)):
            yield from ((Operand.of(tensor), written) for tensor in tensors)

    def __str__(self) -> str:
        return f"kernel {self.name!r}"


Step = Op | Scan | Foreign


def has_extras(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Op) and step.effort for step in steps)
