"""A function of one 16-bit number has 65,536 values. With narrow vectors, looking one up beats computing it."""

from functools import lru_cache

import numpy as np
from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE
from ..._runtime.processor import processor
from ..axes import Launch
from ..entry import launcher
from ..primitives.memory import as_word, load_bytes, store_bytes
from ..primitives.pointers import pointer_to
from ..tasks import KernelJob
from .map import map_task

OPERANDS = 3  # of the task: the input, the output and the table
NANOSECONDS_PER_ELEMENT = 0.4

_ITEMSIZE = 2
_ENTRIES = 1 << 16
_LEAST_COST = 14  # a cheaper formula is computed more quickly than it is looked up
_LEAST_ELEMENTS = 2 * _ENTRIES  # fewer would not repay filling the table
_TABLES_KEPT = 16  # of 128 KiB each; every value of the parameters needs its own
_UNROLL = 8

_job_at = pointer_to(KernelJob, addresses=OPERANDS, parameters=0)


def is_worthwhile(formula: Formula, elements: int) -> bool:
    return (
        formula.itemsizes == (_ITEMSIZE, _ITEMSIZE)
        and formula.cost >= _LEAST_COST
        and elements >= _LEAST_ELEMENTS
        and not processor().avx512
    )


@njit(**BARE)
def look_up(job_address: int, start: int, stop: int) -> int:
    source, target, table = _job_at(job_address).addresses

    def look_up_one(index: int) -> None:
        entry = as_word(load_bytes(source, _ITEMSIZE * index, _ITEMSIZE))
        store_bytes(target, _ITEMSIZE * index, load_bytes(table, _ITEMSIZE * entry, _ITEMSIZE))

    unrolled_stop = stop - (stop - start) % _UNROLL
    for first in range(start, unrolled_stop, _UNROLL):
        for k in range(_UNROLL):
            look_up_one(first + k)
    for index in range(unrolled_stop, stop):
        look_up_one(index)
    return 0


@lru_cache(maxsize=_TABLES_KEPT)
def _table(formula: Formula, parameters: bytes) -> np.ndarray:
    """The ordinary kernel fills it, in place from every bit pattern, so that both ways give the same bits."""
    table = np.arange(_ENTRIES, dtype=np.uint16)
    fill = launcher(map_task(formula), _ENTRIES, b"", len(formula.dtypes), len(formula.parameters), b"")
    fill([table.ctypes.data, table.ctypes.data], parameters, 0)
    return table


def through_table(formula: Formula, launch_look_up: Launch) -> Launch:
    """The formula's launch, from that of `look_up`, which takes the table as one more operand."""

    def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
        table = _table(formula, parameters)
        launch_look_up([*addresses, table.ctypes.data], b"", stream)

    return launch
