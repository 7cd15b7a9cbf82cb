"""The RAFT encoder and its STFS head in tuned float32 JAX: the speed that the engine is measured against."""
