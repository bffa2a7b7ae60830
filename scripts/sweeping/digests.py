"""What ties a sweep's result to the code: the digest of the graph that its kernel computes."""

import numba_act as na
from numba_act._api.activation import BACKWARD, FORWARD
from numba_act._dispatch.signature import traced
from numba_act._graph.accuracy import strain_of, strained


def graph_digest(name: str, backward: bool, device: str, precision: str) -> str:
    """Of an op's float32 value or slope, at its default parameters. It needs no GPU, and compiles nothing."""
    op, signature = na.get(name), BACKWARD if backward else FORWARD
    working, dtypes = strained(precision, strain_of(op, op._default_values)), ("float32",) * (2 + backward)
    return traced(signature, op, len(op._defaults), working, device == "cuda", "float32", dtypes).digest
