"""A function of one 16-bit number has 65,536 values. With narrow vectors, looking one up beats computing it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from llvmlite import ir

from ..._graph.formula import Formula
from ..._runtime.processor import processor
from ..entry import Launch, launcher
from ..primitives.integers import INT64, Int, loop
from ..tasks import task
from .frame import kernel
from .map import map_task

_ENTRIES = 1 << 16
_LEAST_COST = 14
_UNROLL = 8


def is_worthwhile(formula: Formula, elements: int) -> bool:
    one_short_input = formula.itemsizes == (2, 2) and formula.cost >= _LEAST_COST
    return one_short_input and elements >= 2 * _ENTRIES and processor().vector_bytes < 64


@lru_cache(maxsize=16)
def _table(formula: Formula, parameters: bytes) -> np.ndarray:
    """Filled by the ordinary kernel, so that both give the same bits."""
    table = np.arange(_ENTRIES, dtype=np.uint16)
    launcher(map_task(formula), _ENTRIES, b"", 2, len(formula.parameters), b"")([table.ctypes.data] * 2, parameters, 0)
    return table


def _emit(job: Int, start: Int, stop: Int) -> None:
    builder, item = job.builder, ir.IntType(16)
    source, target, table = (Int(builder, builder.load((job + 8 * k).pointer(INT64))) for k in range(3))

    def look_up(index: Int) -> None:
        key = Int(builder, builder.zext(builder.load((source + index * 2).pointer(item), align=1), INT64))
        builder.store(builder.load((table + key * 2).pointer(item)), (target + index * 2).pointer(item), align=1)

    whole = start + ((stop - start) & -_UNROLL)
    with loop(start, whole, _UNROLL) as index:
        for k in range(_UNROLL):
            look_up(index + k)
    with loop(whole, stop) as index:
        look_up(index)


def look_up_task() -> int:
    """Its job is the addresses of the input, the output and the table."""
    return task("look_up", lambda: kernel(_emit))


def through_table(formula: Formula, look_up: Launch) -> Launch:
    def launch(addresses: Sequence[int], parameters: bytes, stream: int) -> None:
        table = _table(formula, parameters)
        look_up([*addresses, table.ctypes.data], b"", stream)

    return launch
