"""A new kind of loop is one class. This one reverses an axis, and no other file knows of it."""

from dataclasses import replace

import numba
import numpy as np
import pytest

import numba_act as na
from numba_act._api.signatures import FORWARD
from numba_act._api.sorting import sorted_by
from numba_act._dispatch.loops.loop import Loop
from numba_act._dispatch.steps import root
from numba_act._kernels.axes import merged


class Reversing(Loop):
    """y, and so dy, runs backwards along the axis. It borrows the map kernel."""

    why_not_on_scalars = "reverses an axis"
    works_in_place = False

    def __init__(self, reversed_array=1):
        self.reversed_array = reversed_array

    def whole_axes(self, axis):
        return (axis,)

    def differentiated(self, *, backward):
        derivative = Reversing(0 if backward else 2)
        derivative.why_no_derivative = "a reversal has one derivative"
        return derivative

    def plan(self, planner, formula):
        views = planner.reads + planner.writes
        view = views[self.reversed_array]
        strides = list(view.strides)
        last = (planner.shape[planner.axis] - 1) * strides[planner.axis]
        strides[planner.axis] *= -1
        views[self.reversed_array] = view._replace(offset=last, strides=tuple(strides))
        planner.add(planner.backend.map(formula, merged(planner.axes_of(views).values(), len(views))), views)


REVERSING = root(replace(FORWARD, name="reversing", gradients_from_output=None, loop=Reversing()))


@sorted_by(na.relu._definition, REVERSING)
def reversed_relu(x, axis=-1):
    return REVERSING, na.relu._definition, (x,), (), axis


X, DY = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)
Y = np.maximum(X, 0)[::-1]
DX = DY[::-1] * (X > 0)


def test_it_runs_on_arrays_and_in_place():
    np.testing.assert_array_equal(reversed_relu(X, 0), Y)
    x = X.copy()
    np.testing.assert_array_equal(reversed_relu(x, 0, out=x), Y)
    np.testing.assert_array_equal(reversed_relu.backward(DY, X, 0), DX)


def test_its_axis_is_checked():
    with pytest.raises(ValueError, match="axis is 2"):
        reversed_relu(X, 2)


def test_it_is_refused_on_scalars():
    with pytest.raises(TypeError, match="reverses an axis"):
        na.activation(lambda x: reversed_relu(x))
    with pytest.raises(numba.TypingError, match="reverses an axis"):
        numba.njit(lambda x: reversed_relu(x))(1.0)


def test_dask_joins_its_blocks():
    x = pytest.importorskip("dask.array").from_array(X, chunks=2)
    np.testing.assert_array_equal(reversed_relu(x, 0).compute(), Y)


def test_pytorch_differentiates_batches_and_compiles_it():
    torch = pytest.importorskip("torch")
    import numba_act.torch  # noqa: F401

    def function(x):
        return reversed_relu(x, 0)

    x, dy = torch.tensor(X, requires_grad=True), torch.tensor(DY)
    for each in function, torch.compile(function, backend="aot_eager", fullgraph=True):
        np.testing.assert_array_equal(torch.autograd.grad(each(x), x, dy)[0], DX)
    np.testing.assert_array_equal(torch.func.jvp(function, (x.detach(),), (dy,))[1], (DY * (X > 0))[::-1])
    np.testing.assert_array_equal(torch.func.vmap(function, 1, 1)(x.detach()), Y)
    (dx,) = torch.autograd.grad(function(x), x, dy, create_graph=True)
    with pytest.raises(RuntimeError, match="one derivative"):
        dx.sum().backward()
