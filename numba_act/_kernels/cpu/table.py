"""A function of one 16-bit number has 65,536 values. With narrow vectors, looking one up beats computing it."""

from functools import lru_cache

import numpy as np
from numba import njit

from ..._graph.formula import Formula
from ..._runtime.numba_internals import BARE
from ..._runtime.processor import processor
from ..axes import Launch
from ..entry import launcher
from ..primitives.memory import as_word, peek, poke, read
from .map import map_task

_ENTRIES = 1 << 16
_LEAST_COST = 14
_UNROLL = 8


def is_worthwhile(formula: Formula, elements: int) -> bool:
    one_short_input = formula.itemsizes == (2, 2) and formula.cost >= _LEAST_COST
    return one_short_input and elements >= 2 * _ENTRIES and not processor().avx512


@njit(**BARE)
def look_up(job: int, start: int, stop: int) -> int:
    ((source, target, table),) = read(job, 3)

    def one(index: int) -> None:
        poke(target, 2 * index, peek(table, 2 * as_word(peek(source, 2 * index, 2)), 2))

    whole = stop - (stop - start) % _UNROLL
    for first in range(start, whole, _UNROLL):
        for k in range(_UNROLL):
            one(first + k)
    for index in range(whole, stop):
        one(index)
    return 0


@lru_cache(maxsize=16)
def _table(formula: Formula, parameters: bytes) -> np.ndarray:
    """Filled by the ordinary kernel, so that both give the same bits."""
    table = np.arange(_ENTRIES, dtype=np.uint16)
    launcher(map_task(formula), _ENTRIES, b"", 2, len(formula.parameters), b"")([table.ctypes.data] * 2, parameters, 0)
    return table


def through_table(formula: Formula, launch_look_up: Launch) -> Launch:
    def launch(addresses: list[int], parameters: bytes, stream: int) -> None:
        table = _table(formula, parameters)
        launch_look_up([*addresses, table.ctypes.data], b"", stream)

    return launch
