"""Turns an op's reference and the contract into one CUDA kernel, by running them on numbers that write C++."""

import math
from collections.abc import Callable
from functools import partial
from string import Template
from typing import Any

from numba_act.testing._arithmetic import Arithmetic
from numba_act.testing._contract import Contract

KERNEL = Template(r"""
typedef unsigned long long u64;

// CuPy compiles with flush-to-zero for float32, so subnormals are widened by hand.
__device__ inline double widen(unsigned bits) {
    const unsigned size = bits & 0x7fffffffu;
    const double wide = size < 0x800000u ? size * 1.401298464324817e-45 : (double)__uint_as_float(size);
    return __longlong_as_double(__double_as_longlong(wide) | (long long)((u64)(bits >> 31) << 63));
}

__device__ inline double binade(double x) {
    return __longlong_as_double(__double_as_longlong(x) & 0x7ff0000000000000LL);
}

__device__ inline bool has_sign(double x) { return __double_as_longlong(x) < 0; }

struct Tally {
    u64 worst = 0;  // the error above the inverted input, so that one maximum finds both, and ties go to the first
    unsigned wrong_specials = 0, out_of_range = 0;

    __device__ void add(unsigned input, double error, bool wrong_special, bool outside) {
        worst = max(worst, (u64)__float_as_uint(__double2float_ru(fabs(error))) << 32 | (u64)~input);
        wrong_specials += wrong_special;
        out_of_range += outside;
    }

    __device__ void publish(u64* total) {
        for (int lane = 16; lane; lane /= 2) worst = max(worst, __shfl_xor_sync(0xffffffffu, worst, lane));
        if (threadIdx.x % 32 == 0) atomicMax(total, worst);
        if (wrong_specials) atomicAdd(total + 1, (u64)wrong_specials);
        if (out_of_range) atomicAdd(total + 2, (u64)out_of_range);
    }
};

extern "C" __global__ void __launch_bounds__($threads)
judge(const unsigned* inputs, const unsigned* results, long long pitch, long long count, u64* totals) {
    Tally tallies[$columns];
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        $body
    }
    #pragma unroll
    for (int column = 0; column < $columns; column++) tallies[column].publish(totals + 3 * column);
}
""")
THREADS = 256


def _operator(pattern: str) -> Callable[..., "Term"]:
    return lambda self, *others: self.listing.assign(pattern, self, *others)


class Term:
    """A C++ variable. Arithmetic on it adds a line to its listing."""

    def __init__(self, listing: "Listing", name: str) -> None:
        self.listing, self.name = listing, name

    def __bool__(self) -> bool:
        raise TypeError("a reference cannot branch on a number; use `where`")

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")  # type: ignore[assignment]
    __and__, __or__, __invert__ = _operator("{0} && {1}"), _operator("{0} || {1}"), _operator("!{0}")
    __neg__, __abs__ = _operator("-{0}"), _operator("fabs({0})")


class Listing:
    """Straight-line C++. The compiler folds its constants and drops what is repeated or unused."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def assign(self, pattern: str, *operands: Any) -> Term:
        term = Term(self, f"t{len(self.lines)}")
        self.lines.append(f"const auto {term.name} = {pattern.format(*map(_spell, operands))};")
        return term

    def arithmetic(self) -> Arithmetic:
        patterns = {name: name + "({0})" for name in "sqrt exp expm1 log log1p tanh sin cos erfc floor".split()}
        patterns |= {"number": "{0}", "where": "{0} ? {1} : {2}", "divide": "{0} / {1}", "pow": "pow({0}, {1})"}
        patterns |= {"binade": "binade({0})", "signbit": "has_sign({0})"}
        return Arithmetic(**{name: partial(self.assign, pattern) for name, pattern in patterns.items()})


def _spell(operand: Any) -> str:
    if isinstance(operand, Term):
        return operand.name
    value = float(operand)
    if math.isfinite(value):
        return f"({value!r})"
    bits = "0x7ff8000000000000LL" if math.isnan(value) else "0x7ff0000000000000LL"  # NVRTC has no NAN or INFINITY
    return f"({'-' if value < 0 else ''}__longlong_as_double({bits}))"


def kernel_source(contract: Contract, precisions: list[str]) -> str:
    """A kernel that computes the reference once, and judges a row of results for each entry of `precisions`."""
    listing = Listing()
    m = listing.arithmetic()
    x = listing.assign("widen(inputs[i])")
    exact = contract.exact(m, x)
    for column, precision in enumerate(precisions):
        result = listing.assign(f"widen(results[{column} * pitch + i])")
        verdict = contract.judge(m, x, exact, result, precision)
        listing.lines.append(f"tallies[{column}].add(inputs[i], {', '.join(map(_spell, verdict))});")
    return KERNEL.substitute(threads=THREADS, columns=len(precisions), body="\n        ".join(listing.lines))
