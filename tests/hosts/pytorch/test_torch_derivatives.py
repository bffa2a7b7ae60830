"""Derivatives of any order, forward mode, torch.func and batched gradients."""

import mpmath
import pytest
import torch
from own_ops import lstm_cell
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch_cases import CALLS, assert_same, for_each_call, normal, on_each_device, operands, serf

import numba_act as na

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")  # PyTorch's forward mode loads by way of it
EVERY_WAY = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}


def doubles(shapes, **options):
    return operands(shapes, dtype=torch.float64, **options)


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-12, atol=1e-13)


@on_each_device
@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_every_op_has_two_derivatives(op, place):
    x = torch.tensor([-4.1, -1.7, -0.6, -0.2, 0.3, 0.8, 2.2, 6.5], dtype=torch.float64, device=place)
    x = (x.abs() if op in (na.sqrt, na.log) else x).requires_grad_()
    assert gradcheck(op, x, check_batched_grad=True)
    assert gradgradcheck(op, x, check_batched_grad=True)


@on_each_device
@for_each_call
def test_every_form_has_two_derivatives_in_both_modes(function, shapes, place):
    inputs = doubles(shapes, place=place, grad=True)
    assert gradcheck(function, inputs, **EVERY_WAY)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, check_batched_grad=True)


def exact_serf(x):
    return x * mpmath.erf(mpmath.log1p(mpmath.exp(x)))


@pytest.mark.parametrize(("op", "exact"), [(na.tanh, mpmath.tanh), (serf, exact_serf)], ids=["tanh", "own op"])
def test_autograd_reaches_the_sixth_order_and_keeps_the_tails(op, exact):
    x = torch.tensor([-25, -1.5, 0, 0.75], dtype=torch.float64, requires_grad=True)
    y = op(x)
    for order in range(1, 7):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        with mpmath.workdps(60):
            expected = [float(mpmath.diff(exact, point, order)) for point in x.tolist()]
        assert y[0].item() == pytest.approx(expected[0], rel=1e-11, abs=0)
        assert y.tolist() == pytest.approx(expected, rel=1e-11, abs=1e-11)


def test_each_derivative_is_one_call():
    (x,) = doubles([(5,)], grad=True)
    (slope,) = torch.autograd.grad(na.mish(x), x, torch.ones_like(x), create_graph=True)
    (curvature,) = torch.autograd.grad(slope, x, torch.ones_like(x), create_graph=True)
    assert [type(node).__name__ for node, _ in curvature.grad_fn.next_functions if node] == ["AccumulateGrad"]
    assert_close(curvature, na.mish.derivative(x, order=2))


def test_prelus_mixed_derivative_takes_the_left_side_of_the_kink():
    x, weight = torch.zeros(()), torch.tensor(0.25)
    assert func.grad(func.grad(na.prelu, 0), 1)(x, weight) == func.grad(func.grad(na.prelu, 1), 0)(x, weight) == 1


def test_backward_calls_and_derivatives_are_differentiable():
    assert gradcheck(na.swiglu.backward, doubles([(3,), (2, 3), (2, 3)], grad=True), **EVERY_WAY)
    assert gradcheck(lambda dy, y: na.tanh.backward(dy, y=y), doubles([(3,), (3,)], grad=True), **EVERY_WAY)
    assert gradcheck(lambda x, b: na.silu.derivative(x, order=2, beta=b), doubles([(3,), ()], grad=True), **EVERY_WAY)
    for op in (na.softmax, na.log_softmax):
        inputs = doubles([(3,), (2, 3)], grad=True)
        assert gradcheck(lambda dy, y, op=op: op.backward(dy, y=y, axis=0), inputs, **EVERY_WAY)


@for_each_call
def test_vmap_gives_each_sample_its_own_result_and_gradients(function, shapes):
    def with_gradients(*inputs):
        y, pull_back = func.vjp(function, *inputs)
        return y, *pull_back(y)

    for batched in {0, len(shapes) - 1}:
        inputs = doubles(shapes)
        inputs[batched] = normal(*shapes[batched], 3, dtype=torch.float64)
        dims = tuple(-1 if k == batched else None for k in range(len(shapes)))
        samples = [[x if dim is None else x[..., k] for x, dim in zip(inputs, dims, strict=True)] for k in range(3)]
        expected = [torch.stack(each) for each in zip(*(with_gradients(*sample) for sample in samples), strict=True)]
        assert_close(func.vmap(with_gradients, dims)(*inputs), expected)


def test_vmap_over_scalars_and_twice():
    x = normal(2, 3)
    assert func.vmap(func.vmap(na.softmax))(x).tolist() == [[1] * 3] * 2
    assert_same(
        func.vmap(func.vmap(na.prelu, (0, None)), (None, 0))(x[0], x[1]), na.prelu(x[0].expand(3, 3), x[1, :, None])
    )


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd], ids=["rev", "fwd"])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd], ids=["rev", "fwd"])
def test_hessians_in_every_order_of_modes(outer, inner):
    (x,) = doubles([(4,)])
    assert_close(outer(inner(lambda x: na.exp(2 * x).sum()))(x), torch.diag(4 * (2 * x).exp()))
    y = x.exp() / x.exp().sum()
    assert_close(outer(inner(lambda x: na.log_softmax(x)[0]))(x), torch.outer(y, y) - torch.diag(y))


def test_the_functional_api_with_its_older_vmap():
    (x,) = doubles([(4,)])
    for strategy in ("reverse-mode", "forward-mode"):
        options = {"vectorize": True, "outer_jacobian_strategy": strategy}
        assert_close(torch.autograd.functional.hessian(lambda x: na.exp(x).sum(), x, **options), torch.diag(x.exp()))


def test_a_pull_back_that_outlives_its_transform():
    (x,) = doubles([(4,)])
    y, pull_back = func.vjp(na.exp, x)
    assert_close(pull_back(x)[0], x * y)


def test_out_and_numbers_under_transforms():
    (x,) = doubles([(4,)])
    assert_close(func.vmap(lambda x: na.square(x, bias=1.0, out=torch.zeros_like(x)))(x), (x + 1) ** 2)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), torch.ones_like(x))
        assert_close(forward_ad.unpack_dual(na.square(dual, out=dual)).tangent, 2 * x)


@pytest.mark.parametrize("second", [lambda x: x[1:], lambda x: x[-1].expand(4)], ids=["each other", "itself"])
def test_forward_mode_writes_no_out_if_one_overlaps(second):
    memory, x = torch.zeros(5), torch.ones(4)
    with forward_ad.dual_level(), pytest.raises(ValueError, match=r"out\[1\] overlap"):
        lstm_cell(forward_ad.make_dual(x, x), x, x, x, x, out=(memory[:4], second(memory)))
    assert not memory.any()


def test_vmap_checks_the_shapes_of_a_sample():
    with pytest.raises(ValueError, match=r"weight has shape \(3, 4\); it must broadcast to \(4,\)"):
        func.vmap(na.prelu, (0, None))(normal(3, 4), normal(3, 4))
    with pytest.raises(ValueError, match="axis is -2"):
        func.vmap(lambda x: na.softmax(x, -2))(normal(3, 4))


def test_autograd_computes_only_the_gradients_that_it_needs(monkeypatch):
    from numba_act._hosts.torch import autograd

    asked, run = [], autograd.run
    monkeypatch.setattr(autograd, "run", lambda signature, *rest: asked.append(signature) or run(signature, *rest))
    function, shapes = CALLS["cell"]
    z, c = doubles(shapes)
    na.tanh(z, alpha=z[0], beta=z[1].clone().requires_grad_()).sum().backward()
    function(z, c.requires_grad_()).sum().backward()
    assert [[result.name for result in signature.results] for signature in asked] == [["beta"], ["c"]]
