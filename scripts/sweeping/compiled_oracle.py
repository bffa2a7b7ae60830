"""The reference and the contract as loops that Numba compiles, which makes a full sweep possible without a GPU."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numba
import numpy as np

from numba_act.testing._contract import Contract, Verdict
from numba_act.testing._oracle import Oracle

from .listing import Listing, Term


@numba.njit
def _where(condition: bool, a: float, b: float) -> float:
    return a if condition else b


@numba.njit
def _binade(x: float) -> float:
    return np.int64(np.float64(x).view(np.int64) & 0x7FF0000000000000).view(np.float64)


_NAMES = vars(math) | {"floor": np.floor, "has_sign": np.signbit, "where": _where, "binade": _binade}


def _loop(function: Callable[..., Sequence[Term]], inputs: int) -> Callable[..., None]:
    """`function` takes an `Arithmetic` and numbers. The loop takes an array for each of those, then for each result."""
    listing = Listing()
    results = function(listing.arithmetic(), *(listing.assign(f"1.0 * array{k}[i]") for k in range(inputs)))
    stores = [f"array{k}[i] = {listing.spell(result)}" for k, result in enumerate(results, inputs)]
    arrays = ", ".join(f"array{k}" for k in range(inputs + len(results)))
    names = dict(_NAMES)
    exec(f"def loop({arrays}):\n for i in range(array0.size): {'; '.join(listing.lines + stores)}", names)
    return numba.njit(names["loop"], error_model="numpy")


@cache
def _exact(contract: Contract) -> Callable[..., None]:
    return _loop(lambda m, x: [contract.exact(m, x)], 1)


@cache
def _judge(contract: Contract, precision: str) -> Callable[..., None]:
    """Apart from the reference, whose calls to the maths library would keep this loop from being vectorised."""
    return _loop(lambda m, x, exact, result: contract.judge(m, x, exact, result, precision), 3)


class CompiledOracle(Oracle):
    """For float32, at default parameters."""

    def __init__(self, contract: Contract, x: np.ndarray) -> None:
        self.contract, self.inputs, self.exact = contract, x, np.empty(x.size)
        _exact(contract)(x, self.exact)

    def judge(self, result: np.ndarray, precision: str = "default") -> Verdict:
        verdict = Verdict(*(np.empty(result.size, dtype) for dtype in (float, bool, bool)))
        _judge(self.contract, precision)(self.inputs, self.exact, result, *verdict)
        return verdict
