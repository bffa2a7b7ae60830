"""A scan under PyTorch and Dask, in a pickle, and where it is refused."""

import inspect
import pickle

import numba
import numpy as np
import pytest
from cells import assert_same_bits, leaky, lif, looped, normal, oscillator, plain_oscillator

import numba_act as na

neurons = na.scan(lif)
oscillators = na.scan(oscillator, states=2)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    import numba_act.torch  # noqa: F401

    return torch


@pytest.fixture
def leaves(torch, device):
    """x, the gate, both states and the damping, for time on axis 1."""
    arrays = normal((3, 7, 5), (7, 5), (3, 5), (5,), (5,), dtype="f8")
    return tuple(torch.tensor(array / 2, device=device.name, requires_grad=True) for array in arrays)


def ours(x, gate, u, v, damping):
    return oscillators(x, gate, x > 0.6, u, v, damping, axis=1, reverse=True)


def plain(x, gate, u, v, damping):
    import torch

    return looped(plain_oscillator, [x, gate, x > 0.6], [u, v], axis=1, reverse=True, library=torch, damping=damping)


def gradients_of(torch, function, leaves):
    y, _, v = function(*leaves)
    return y, v, *torch.autograd.grad(y.sin().sum() + v.sum(), leaves)


def test_autograd_agrees_with_a_loop(torch, leaves):
    torch.testing.assert_close(gradients_of(torch, ours, leaves), gradients_of(torch, plain, leaves))


def test_only_some_gradients_may_be_wanted(torch, leaves):
    x, gate, u, v, damping = leaves
    only = [
        torch.autograd.grad(f(x.detach(), gate.detach(), u.detach(), v.detach(), damping)[0].sum(), damping)
        for f in (ours, plain)
    ]
    torch.testing.assert_close(*only)


def test_autograd_keeps_only_the_arguments(torch, leaves):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        ours(*leaves)
    assert {tensor.data_ptr() for tensor in kept if tensor.is_floating_point()} == {x.data_ptr() for x in leaves}


@pytest.mark.parametrize("moving", [(0, 1, 2, 3, 4), (1,)])
def test_forward_mode_agrees_with_a_loop(torch, leaves, moving):
    def tangents_of(function):
        def of_moving(*given):
            return function(*(dict(enumerate(leaves)) | dict(zip(moving, given, strict=True))).values())

        primals = tuple(leaves[k].detach() for k in moving)
        return torch.func.jvp(of_moving, primals, tuple(x.cos() for x in primals))

    torch.testing.assert_close(tangents_of(ours), tangents_of(plain))


def test_each_sample_of_a_batch_gets_its_own_gradients(torch, leaves):
    x, *shared = (leaf.detach() for leaf in leaves)

    def per_sample(function):
        gradient = torch.func.grad(lambda *given: function(*given)[0].sum(), argnums=(0, 3, 4))
        return torch.func.vmap(gradient, (1, None, None, None, None))(torch.stack([x, -x], 1), *shared)

    torch.testing.assert_close(per_sample(ours), per_sample(plain))


def test_a_second_derivative_is_refused(torch, leaves):
    (dx,) = torch.autograd.grad(ours(*leaves)[0].sum(), leaves[0], create_graph=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        dx.sum().backward()
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.func.hessian(lambda damping: ours(*leaves[:4], damping)[0].sum())(leaves[4].detach())


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_as_one_graph(torch, leaves, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    expected = gradients_of(torch, ours, leaves)
    torch.testing.assert_close(gradients_of(torch, compiled, leaves), expected, rtol=0, atol=0)


def test_its_backward_pass_compiles_and_a_layer_exports(torch):
    class Layer(torch.nn.Module):
        def forward(self, x):
            spikes, last = neurons(x, 0.0, decay=0.5)
            return spikes, last, *neurons.backward((spikes, None), x, last)

    x = torch.tensor(normal((6, 4))[0])
    for program in (
        torch.compile(Layer(), backend="aot_eager", fullgraph=True),
        torch.export.export(Layer(), (x,)).module(),
    ):
        torch.testing.assert_close(program(x), Layer()(x), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_cuda_graph_replays_on_changed_input(torch):
    def both_passes():
        return *neurons(x, 0.5, decay), *neurons.backward((x, None), x, 0.5, decay)

    x, decay = torch.randn(50, 8, 64, device="cuda"), torch.rand(64, device="cuda")
    both_passes()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, both_passes(), rtol=0, atol=0)


@pytest.mark.parametrize("axis", [0, -1])
def test_dask_joins_the_blocks_of_a_sequence(axis):
    da = pytest.importorskip("dask.array")
    x, dy, v, decay, dlast = normal((8, 6, 8), (8, 6, 8), (1, 1), (8,), np.delete((8, 6, 8), axis))
    lazy_x, lazy_dlast = da.from_array(x, chunks=3), da.from_array(dlast, chunks=4)
    results = neurons(lazy_x, v, decay / 4, axis=axis)
    assert_same_bits(da.compute(*results), neurons(x, v, decay / 4, axis=axis))
    gradients = neurons.backward((dy, lazy_dlast), lazy_x, v, decay / 4, axis=axis)
    for gradient, expected in zip(gradients, neurons.backward((dy, dlast), x, v, decay / 4, axis=axis), strict=True):
        np.testing.assert_allclose(gradient.compute(), expected, rtol=1e-5, atol=1e-5, strict=True)


def test_it_pickles_and_shows_its_arguments():
    assert pickle.loads(pickle.dumps(oscillators)) is oscillators is na.scan(oscillator, 2)
    assert pickle.loads(pickle.dumps(neurons.backward)) is neurons.backward
    arguments = "x, v, decay=0.9, threshold=1.0, *, axis=0, reverse=False, out=None, precision='default'"
    assert str(inspect.signature(neurons)) == f"({arguments})"
    assert str(inspect.signature(neurons.backward)) == f"(dy, {arguments})"


@pytest.mark.parametrize(
    ("cell", "states", "error", "message"),
    [
        (lif, 0, ValueError, "states is 0, but lif has 2 inputs.*use 1$"),
        (lif, 2, ValueError, "states is 2, but lif has 2 inputs"),
        (oscillator, 4, ValueError, "states is 4.*3 results; use 1 to 3"),
        (lif, 1.0, TypeError, "states is 1.0"),
        (lif, True, TypeError, "states is True"),
        (lambda x, h: h, 1, TypeError, "it must be an op"),
        (na.relu, 1, TypeError, "relu has one input"),
        (na.softmax, 1, TypeError, "softmax works along a row"),
        (na.silu_and_mul, 1, TypeError, "splits an array"),
        (neurons, 1, TypeError, "carries a state"),
        (na.activation(lambda x, h, reverse=False: h), 1, TypeError, "named 'reverse'"),
    ],
)
def test_what_cannot_be_scanned_is_refused(cell, states, error, message):
    with pytest.raises(error, match=message):
        na.scan(cell, states)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"h": np.ones((4, 3), np.float32)}, ValueError, r"h has shape \(4, 3\); it must broadcast to \(3,\)"),
        ({"h": np.ones((1, 3), np.float32)}, ValueError, r"h has shape \(1, 3\)"),
        ({"axis": 1}, ValueError, r"h has shape \(3,\); it must broadcast to \(4,\)"),
        ({"h": np.ones(3)}, TypeError, "h has dtype float64"),
        ({"h": np.ones(3, bool)}, TypeError, "h has dtype bool"),
        ({"decay": np.ones(4, np.float32)}, ValueError, r"decay has shape \(4,\)"),
        ({"axis": 2}, ValueError, "axis is 2"),
        ({"axis": -3}, ValueError, "axis is -3"),
        ({"axis": (0, 1)}, TypeError, r"axis is \(0, 1\)"),
        ({"reverse": 1}, TypeError, "reverse is 1"),
        ({"x": np.float32(1), "h": 0.0}, ValueError, "a scan needs an axis"),
    ],
)
def test_a_wrong_call_names_its_fault_and_writes_nothing(changes, error, message):
    outs = np.full((4, 3), 7, np.float32), np.full(3, 7, np.float32)
    arguments = {"x": np.ones((4, 3), np.float32), "h": np.ones(3, np.float32)} | changes
    with pytest.raises(error, match=message):
        na.scan(leaky)(**arguments, out=outs)
    assert all((out == 7).all() for out in outs)


def test_a_cell_with_a_reduction_is_refused():
    with pytest.raises(TypeError, match=r"sum|elementwise"):
        na.scan(na.activation(lambda x, h: h + x.sum(-1, keepdims=True)))


def test_it_is_refused_on_scalars_and_is_not_packed():
    with pytest.raises(TypeError, match="carries a state"):
        na.activation(lambda x, v: neurons(x, v))
    with pytest.raises(numba.TypingError, match="carries a state"):
        numba.njit(lambda x: neurons(x, x))(1.0)
    with pytest.raises(TypeError, match="cannot be packed"):
        na.packed(neurons)
