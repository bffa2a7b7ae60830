"""The GPU back end: `@cuda.jit` kernels over a formula, launched straight through the driver."""

from .launches import PARTIAL_DTYPE, chunks_for, prepare_map, prepare_rows, prepare_sum

__all__ = ["PARTIAL_DTYPE", "chunks_for", "prepare_map", "prepare_rows", "prepare_sum"]
