"""The engine's mathematics a second time: a float64 oracle for correctness, and a float32 peer for speed."""
