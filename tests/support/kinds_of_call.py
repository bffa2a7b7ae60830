"""One call of each kind, for the tests that must hold for them all."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import numba_act as na

FLOATS = [np.dtype(kind) for kind in (np.float32, np.float16, np.float64, ml_dtypes.bfloat16)]
SUMMED = ("bias", "weight")


class Kind(NamedTuple):
    name: str
    function: Callable
    inputs: tuple[str, ...]
    halves: bool = False
    takes_axis: bool = False

    @property
    def backward(self):
        return self.inputs[0] == "dy"

    @property
    def lead(self):
        """The input that decides the result's shape and dtype."""
        return self.inputs[self.backward]

    @property
    def results_like(self):
        return self.inputs[1:] if self.backward else (self.lead,)

    def shapes(self, shape, axis=-1):
        """The inputs' shapes, for a forward result of this shape."""
        doubled = tuple(size * (1 + (self.halves and k == axis % len(shape))) for k, size in enumerate(shape))
        return {name: shape[-1:] if name in SUMMED else doubled if name == "x" else shape for name in self.inputs}

    def result_shapes(self, shapes, shape):
        return [shapes[name] for name in self.results_like] if self.backward else [shape]

    def arguments(self, shape, dtype=np.float32, axis=-1, seed=0):
        rng = np.random.default_rng(seed)
        return {name: values(rng, name, size, dtype) for name, size in self.shapes(shape, axis).items()}

    def __call__(self, arguments, outs=None, axis=-1, **keywords):
        """Takes and returns a sequence of results, however many there are."""
        if outs is not None:
            keywords["out"] = tuple(outs) if len(outs) > 1 else outs[0]
        if self.takes_axis:
            keywords["axis"] = axis
        results = self.function(**arguments, **keywords)
        return results if isinstance(results, tuple) else (results,)


def values(rng, name, shape, dtype):
    """Ordinary numbers; for y, ones that elu could have given."""
    return np.asarray(rng.uniform(-0.9, 0.9, shape) if name == "y" else rng.normal(0, 2, shape)).astype(dtype)


KINDS = {
    kind.name: kind
    for kind in [
        Kind("forward", na.elu, ("x",)),
        Kind("backward", na.elu.backward, ("dy", "x")),
        Kind("from_y", na.elu.backward, ("dy", "y")),
        Kind("bias", na.elu, ("x", "bias")),
        Kind("bias_backward", na.elu.backward, ("dy", "x", "bias")),
        Kind("bias_from_y", na.elu.backward, ("dy", "y", "bias")),
        Kind("prelu", na.prelu, ("x", "weight")),
        Kind("prelu_backward", na.prelu.backward, ("dy", "x", "weight")),
        Kind("gate", na.swiglu, ("gate", "up")),
        Kind("gate_backward", na.swiglu.backward, ("dy", "gate", "up")),
        Kind("packed", na.silu_and_mul, ("x",), halves=True),
        Kind("packed_backward", na.silu_and_mul.backward, ("dy", "x"), halves=True),
        Kind("glu", na.glu, ("x",), halves=True, takes_axis=True),
        Kind("glu_backward", na.glu.backward, ("dy", "x"), halves=True, takes_axis=True),
        Kind("softmax", na.softmax, ("x",), takes_axis=True),
        Kind("softmax_backward", na.softmax.backward, ("dy", "y"), takes_axis=True),
        Kind("log_softmax", na.log_softmax, ("x",), takes_axis=True),
        Kind("log_softmax_backward", na.log_softmax.backward, ("dy", "y"), takes_axis=True),
    ]
}


def kinds_where(condition):
    return pytest.mark.parametrize("kind", [kind for kind in KINDS.values() if condition(kind)], ids=lambda k: k.name)


def kinds_named(*names):
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


each_kind = kinds_named(*KINDS)
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"))
