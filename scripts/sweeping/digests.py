"""What ties a sweep's result to the code: the digest of the graph that its kernel computes."""

import numba_act as na
from numba_act._api.signatures import BACKWARD, FORWARD
from numba_act._dispatch.signature import traced
from numba_act._graph.accuracy import strain_of, strained
from numba_act._runtime.processor import processor


def graph_digest(name: str, backward: bool, device: str, precision: str) -> str:
    """Of an op's float32 value or slope, at its default parameters. It needs no GPU, and compiles nothing."""
    op, signature = na.get(name)._definition, BACKWARD if backward else FORWARD
    working, dtypes = strained(precision, strain_of(op, op.default_values)), ("float32",) * (2 + backward)
    on_gpu, avx512 = device == "cuda", device == "avx512"
    return traced(signature, op, len(op.defaults), working, on_gpu, "float32", dtypes, avx512).digest


def differs_on_avx512(name: str, backward: bool, precision: str) -> bool:
    """Then it has a record for the device "avx512", and that for "cpu" speaks only for the other processors."""
    return graph_digest(name, backward, "avx512", precision) != graph_digest(name, backward, "cpu", precision)


def device_swept(name: str, backward: bool, device: str, precision: str) -> str:
    """What a sweep on this machine vouches for."""
    return (
        "avx512" if device == "cpu" and processor().avx512 and differs_on_avx512(name, backward, precision) else device
    )
