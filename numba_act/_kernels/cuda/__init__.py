"""The GPU back end: `@cuda.jit` kernels over a formula, launched straight through the driver."""

from .choices import PARTIAL_DTYPE, chunks_for, prepare_map, prepare_rows, prepare_sum

__all__ = ["PARTIAL_DTYPE", "chunks_for", "prepare_map", "prepare_rows", "prepare_sum"]
