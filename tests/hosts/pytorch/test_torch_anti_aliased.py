"""anti_aliased under autograd, compilers and transforms. It has first derivatives only."""

import io

import pytest
import torch
from torch_cases import assert_same, normal, on_each_device, operands, with_gradients

import numba_act as na
import numba_act.torch

SHAPES = (2, 3, 9), (3, 1), (3, 1)


def snake(x, alpha, beta):
    return na.anti_aliased(na.snake_beta)(x, alpha=alpha, beta=beta.exp())


class Snake(torch.nn.Module):
    forward = staticmethod(snake)


@on_each_device
def test_gradients_and_tangents_are_the_numerical_ones(place):
    inputs = operands(SHAPES, place=place, dtype=torch.float64, grad=True)
    assert torch.autograd.gradcheck(snake, inputs, check_batched_grad=True, fast_mode=True)
    _, tangent = torch.func.jvp(snake, tuple(inputs), moves := tuple(normal(*s).to(inputs[0]) for s in SHAPES))
    ahead, behind = (snake(*(x + h * move for x, move in zip(inputs, moves, strict=True))) for h in (1e-6, -1e-6))
    torch.testing.assert_close(tangent, (ahead - behind) / 2e-6)


@on_each_device
def test_autograd_saves_the_arguments_and_computes_what_is_needed(place):
    x, alpha, beta = operands(SHAPES, place=place, grad=True)
    y = snake(x, alpha, beta)  # PyTorch 2.11 frees what is saved together with the result
    assert [saved.shape for saved in y.grad_fn.saved_tensors] == list(SHAPES)
    _, alone = with_gradients(lambda alpha: snake(x.detach(), alpha, beta.detach()), alpha)
    assert_same(alone, with_gradients(snake, x, alpha, beta)[2])


@on_each_device
def test_compile_for_all_lengths(place):
    function = torch.compile(snake, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (9, 20):
        inputs = operands([(2, 3, length), *SHAPES[1:]], place=place, grad=True)
        assert_same(with_gradients(function, *inputs), with_gradients(snake, *inputs))


def test_compile_may_be_the_first_to_ask_for_the_op():
    own, x = na.activation(lambda x: 2 * x), torch.ones(5)
    torch.testing.assert_close(
        torch.compile(lambda x: na.anti_aliased(own)(x), backend="eager", fullgraph=True)(x), 2 * x
    )


def test_an_exported_program_has_first_derivatives_and_refuses_a_second():
    inputs, file = operands(SHAPES, grad=True), io.BytesIO()
    torch.export.save(torch.export.export(Snake(), tuple(inputs)), file)
    loaded = torch.export.load(file).module()
    assert_same(with_gradients(loaded, *inputs), with_gradients(snake, *inputs))
    for function in (loaded, snake):
        (dx,) = torch.autograd.grad(function(*inputs).sum(), inputs[0], create_graph=True)
        with pytest.raises(RuntimeError, match="first derivatives only"):
            dx.sum().backward()


def test_forward_mode_refuses_a_second_derivative_too():
    x, alpha, beta = operands(SHAPES)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.func.hessian(lambda x: snake(x, alpha, beta).sum())(x)


def test_vmap_never_filters_along_the_batch():
    x, smooth = normal(9), na.anti_aliased(na.square)
    torch.testing.assert_close(torch.vmap(smooth)(x), x * x)


def test_meta_tensors_and_vmap():
    x, alpha, beta = operands(SHAPES)
    assert snake(*(each.to("meta") for each in (x, alpha, beta))).shape == x.shape
    with pytest.raises(ValueError, match="varies along the axis"):
        snake(*(each.to("meta") for each in (x, x, beta)))
    assert_same(torch.vmap(snake, (0, None, None))(x, alpha, beta), snake(x, alpha, beta))
