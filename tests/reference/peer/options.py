"""Ways to phrase and compile the peer, and the fastest found for each device and workload."""

from dataclasses import dataclass, replace

GRAPH_COMMANDS = "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,DYNAMIC_SLICE_FUSION"


@dataclass(frozen=True)
class Options:
    """None of these changes the mathematics."""

    grouped: str = "einsum"  # grouped convolution: "einsum", "dense" (block diagonal) or "reduce" (multiply and sum)
    columns: bool = False  # bottlenecks keep [channels, rows], which spares one stream every transpose
    small: int = 0  # products of up to this many multiplications are written as a multiply and sum
    split: bool = False  # many streams: weight gradients are taken for each stream, then summed
    flat: bool = False  # step: one state buffer; learning: one buffer each for weights and moments
    chunk: int = 32  # bars, or updates, in one call
    unroll: int = 1  # of the recurrent cells along time
    transfers: bool = False  # a series comes from the host and its results return there, as a step's always do
    pallas: bool = False  # GPU: one kernel for the membranes along time
    pinned: bool = False  # GPU: a step writes its result to pinned host memory, and the host polls for it
    graphs: str = ""  # GPU: "all" puts every run of kernels in a CUDA graph, and "loops" the loops too
    gemm: str = ""  # GPU: "cublas" turns Triton's products off, "MxNxK" fixes their tile, "untuned" leaves it to XLA
    byte_ring: bool = False  # the correlation's ring of spikes is int8
    wide: bool = False  # CPU: 512-bit vectors
    ynn: bool = False  # CPU: only matrix products go to the YNNPACK library

    def compiler_flags(self):
        flags = {}
        if self.graphs:
            flags["xla_gpu_graph_min_graph_size"] = 1
            flags["xla_gpu_enable_command_buffer"] = GRAPH_COMMANDS + (",WHILE" if self.graphs == "loops" else "")
        if self.ynn:
            flags["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        if self.wide:
            flags["xla_cpu_prefer_vector_width"] = 512
        if self.gemm == "cublas":
            flags["xla_gpu_enable_triton_gemm"] = False
        elif self.gemm == "untuned":
            flags["xla_gpu_autotune_level"] = 0
        elif self.gemm:
            tile = "block_m: {} block_n: {} block_k: {}".format(*self.gemm.split("x"))
            flags["xla_gpu_override_gemm_autotuner"] = tile + " num_stages: 3 num_warps: 4 num_ctas: 1"
            flags["xla_gpu_cublas_fallback"] = False
        return flags


BEST = {
    "cpu": {
        "step": Options(wide=True, columns=True, ynn=True),
        "history:scan": Options(wide=True, columns=True, ynn=True),
        "history:layers": Options(wide=True, columns=True, ynn=True, chunk=8),
        "learn-1": Options(wide=True, columns=True, chunk=16),
        "learn-64": Options(wide=True, ynn=True, grouped="dense"),
    },
    "gpu": {
        "step": Options(gemm="16x16x64", graphs="all", grouped="reduce", flat=True, pinned=True),
        # A scan over the bars takes 3 to 12 times as long as this.
        "history:layers": Options(
            gemm="cublas", graphs="loops", grouped="dense", chunk=512, pallas=True, small=2 * 2**20, unroll=4
        ),
        "learn-1": Options(gemm="16x16x64", graphs="all", grouped="reduce", flat=True, columns=True, chunk=128),
        "learn-64": Options(gemm="cublas", graphs="all", grouped="dense", flat=True, split=True, chunk=8),
    },
}


# Where nets are faster with other options: the device, the nets, the forms and the changes.
AGENTS, LEARNING = ("actor", "critic"), ("learn-1", "learn-64")
CHANGES = [
    ("gpu", ["ev-mgrflownet"], ["step", "learn-1"], {"small": 2**20}),
    ("gpu", ["s3ce"], ["learn-1"], {"gemm": "untuned"}),
    ("gpu", [*AGENTS, "dense", "odd-recurrent"], ["step", "learn-1"], {"gemm": "cublas", "small": 2**20}),
    ("gpu", ["odd-raft", "odd-attention"], ["learn-1"], {"gemm": "cublas", "small": 2**20}),  # no fixed tile compiles
    ("gpu", [*AGENTS, "dense"], ["history:layers"], {"chunk": 2**14}),
    ("gpu", AGENTS, ["learn-64"], {"split": False}),
    ("gpu", ["dense"], LEARNING, {"chunk": 256}),
    ("cpu", [*AGENTS, "odd-recurrent"], ["history:layers"], {"chunk": 64}),
    ("cpu", AGENTS, ["learn-1"], {"ynn": True}),
    ("cpu", ["dense"], ["history:layers"], {"chunk": 1024}),
    ("cpu", ["dense", "odd-recurrent"], LEARNING, {"chunk": 256}),
]


def best(device, net, form, transfers):
    options = replace(BEST[device][form], byte_ring=device == "gpu", transfers=transfers)
    for on_device, nets, forms, changes in CHANGES:
        if on_device == device and net in nets and form in forms:
            options = replace(options, **changes)
    return options
