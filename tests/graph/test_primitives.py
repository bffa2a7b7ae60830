"""The primitives that are not a single IEEE operation, and the analysis that drops a guard."""

import numpy as np
import pytest

import numba_act as na
from numba_act._formulas.symbol import recorded, result_of
from numba_act._graph.accuracy import SINGLE, accuracy_for, carrier, wanting
from numba_act._graph.guards import hands_on_nan
from numba_act._graph.primitives import PRIMITIVES
from numba_act._graph.real import argument, maximum, operation, where
from numba_act._kernels.primitives.cpu_arithmetic import CpuEmitter
from numba_act._kernels.primitives.cuda_arithmetic import CudaEmitter


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unscaling_rounds_as_a_multiplication_does(device, dtype):
    info, room = np.finfo(dtype), carrier(dtype).headroom
    rng = np.random.default_rng(0)
    exponents = rng.integers(info.minexp + room - info.nmant - 4, info.minexp + room + 4, 100_000)
    short = rng.integers(-64, 64, exponents.size) / 32  # many of these are ties
    x = np.ldexp([short, rng.uniform(-2, 2, exponents.size)], exponents).astype(dtype)
    unscale = na.activation(lambda x: result_of(recorded(lambda a: operation("unscale", a, a), x)), slope=lambda x: 0)
    got = device.call(unscale, x)
    assert got.tobytes() == np.ldexp(x, -room).tobytes()


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        (lambda x, p: where(x <= 0, 0, x), True),
        (lambda x, p: x * p - maximum(x, 0), True),
        (lambda x, p: where(p == 0, x, 2 * x), True),
        (lambda x, p: where(x > 0, x, 0), False),
        (lambda x, p: maximum(x, 0), False),
        (lambda x, p: where(p == 0, 0, x), False),
        (lambda x, p: x + abs(x), False),
        (lambda x, p: operation("unscale", x, x), False),
    ],
)
def test_a_guard_is_dropped_only_where_one_nan_surely_passes(formula, passes):
    x, p = argument("x", SINGLE), argument("p", SINGLE)
    with wanting(accuracy_for("float32", "default", cuda=False)):
        assert hands_on_nan(formula(x, p), x) == passes


NEVER_EMITTED = {"argument", "constant", "variable", "passive", "reduction"}


@pytest.mark.parametrize("kind", sorted(PRIMITIVES.keys() - NEVER_EMITTED))
def test_every_primitive_has_ir_for_each_target_that_uses_it(kind):
    llvm, ptx, *_ = PRIMITIVES[kind]
    assert ptx or llvm or hasattr(CudaEmitter, kind)
    assert bool(llvm or hasattr(CpuEmitter, kind)) != kind.startswith("rough_")
