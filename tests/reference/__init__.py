"""The engine's mathematics again: a float64 oracle for correctness, and float32 peers for speed."""

from importlib.metadata import version

# XLA's options for tests. Their nets are tiny, so compiling is the whole cost.
QUICK_COMPILE = {
    "xla_backend_optimization_level": 0,
    # algsimp would divide times by a reciprocal, whose rounding shifts the time code and flips spikes.
    "xla_disable_hlo_passes": "algsimp,cse,reshape-mover,constant_folding",
    "xla_cpu_parallel_codegen_split_count": 1,
}
if version("jax").startswith("0.10."):  # later ones refuse this option
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False
