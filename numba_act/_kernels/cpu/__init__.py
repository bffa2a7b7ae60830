"""The CPU back end: vector loops over a formula, spread over threads by one `prange` loop."""

from .choices import PARTIAL_DTYPE, chunks_for, prepare_map, prepare_rows, prepare_sum

__all__ = ["PARTIAL_DTYPE", "chunks_for", "prepare_map", "prepare_rows", "prepare_sum"]
