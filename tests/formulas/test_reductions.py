"""Users' formulas with reductions, against the same functions in NumPy and PyTorch."""

import pickle
import random

import ml_dtypes
import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from exact import normal
from torch_cases import on_each_device, operands

import numba_act as na

NAN, INF = np.nan, np.inf

# Random formulas. {r} is the arguments of a reduction, and {a} and {b} are earlier values.
REDUCTIONS = [
    "{a} - {b}.mean({r})",
    "{a} * torch.rsqrt(({b} * {b}).mean({r}) + 0.5)",
    "{a} / ({b}.std({r}, correction=1) + 1)",
    "{a} * torch.tanh({b}.amax({r}))",
    "{a} + {b}.amin({r})",
    "{a} - torch.logsumexp({b}, {r})",
    "{a} / (1 + torch.linalg.vector_norm({b}, 1, {r}))",
    "{a} * torch.sigmoid(torch.var({b}, {r}))",
    "torch.where({a} > 0, {b}, 0.25 * ({a} * {b}).sum({r}))",
]
ELEMENTWISE = ["{a} * w", "F.silu({a}) + v", "{a} * {b}.detach()", "torch.exp(-{a} * {a}) * v", "{a} + {b} * w"]
AXES = [-1, (0, 2), 1, (-2, -1), (0, 1, 2)]
SHAPE = (3, 4, 5)


def random_formula(seed):
    """It gives a value for each element, and one for each row."""
    rng = random.Random(seed)
    axes = AXES[seed % len(AXES)]
    values, lines = ["x"], []
    for step in [rng.choice(steps) for steps in (ELEMENTWISE, REDUCTIONS, ELEMENTWISE, REDUCTIONS)]:
        lines.append(f"t{len(values)} = " + step.format(a=values[-1], b=rng.choice(values), r=f"{axes}, keepdim=True"))
        values.append(f"t{len(values)}")
    lines.append(f"return {values[-1]}, {rng.choice(values)}.sum({axes}, keepdim={rng.random() < 0.5}) ** 2")
    scope = {"torch": torch, "F": F}
    exec("\n    ".join(["def formula(x, w, v):", *lines]), scope)
    return scope["formula"]


def derivatives(function, inputs):
    """The results, their tangents, their gradients, and the gradients of those."""
    place = inputs[0].device
    results = function(*inputs)
    directions = operands([x.shape for x in inputs], place=place, dtype=torch.float64)
    _, tangents = torch.func.jvp(function, tuple(x.detach() for x in inputs), tuple(directions))
    dys = operands([y.shape for y in results], place=place, dtype=torch.float64, grad=True)
    gradients = torch.autograd.grad(results, inputs, dys, create_graph=True, materialize_grads=True)
    along_directions = sum((gradient * each).sum() for gradient, each in zip(gradients, directions, strict=True))
    return results, tangents, gradients, torch.autograd.grad(along_directions, [*inputs, *dys], materialize_grads=True)


@pytest.mark.parametrize(
    ("place", "seed"),
    [("cpu", 0), ("cpu", 2), *[pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(10)]],
)
def test_random_formulas_to_the_second_derivative(place, seed):
    formula = random_formula(seed)
    inputs = operands([SHAPE, SHAPE[-1:], (3, 1, 1)], place=place, dtype=torch.float64, grad=True)
    torch.testing.assert_close(derivatives(na.activation(formula), inputs), derivatives(formula, inputs))


def poly_norm(x, w1, w2, epsilon=1e-6):
    def unit(v):
        return v * torch.rsqrt(v.pow(2).mean(-1, keepdim=True) + epsilon)

    return w1 * unit(x) + w2 * unit(x * x)


def batch_norm_silu(x, weight, bias):
    mean, var = x.mean((0, 2, 3), keepdims=True), np.var(x, (0, 2, 3), keepdims=True)
    return na.silu((x - mean) / np.sqrt(var + 1e-5) * weight + bias), mean, var


def add_and_norm(x, residual, weight):
    return na.rms_norm(x + residual, weight), x + residual


def test_batch_norm_with_its_statistics_in_numpy(device):
    x, weight, bias = normal((6, 3, 12, 12)) + 5, normal((3, 1, 1), seed=1), normal((3, 1, 1), seed=2)
    got = device.call(na.activation(batch_norm_silu), x, weight, bias)
    for ours, theirs in zip(got, batch_norm_silu(*(each.astype(float) for each in (x, weight, bias))), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, np.float32)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@on_each_device
@pytest.mark.parametrize(
    ("formula", "shapes"), [(poly_norm, [(9, 40), (), ()]), (add_and_norm, [(9, 40), (9, 40), (40,)])]
)
def test_norms_of_ones_own_keep_only_their_arguments(place, formula, shapes):
    inputs = operands(shapes, place=place, dtype=torch.float64, grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        results = na.activation(formula)(*inputs)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in inputs]
    expected = formula(*inputs)
    torch.testing.assert_close(results, expected)
    got, wanted = (torch.autograd.grad(sum(y.sin().sum() for y in each), inputs) for each in (results, expected))
    torch.testing.assert_close(got, wanted)


def test_a_cast_rounds_before_the_weight(device):
    @na.activation
    def llama_norm(x, weight):
        hidden = x.to(torch.float32)
        return weight * (hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True))).to(x.dtype)

    y = device.call(llama_norm, np.array([3, 4], ml_dtypes.bfloat16), np.array([3, 3], ml_dtypes.bfloat16))
    assert float(y[1]) == 3.40625


def test_equal_maxima_share_the_gradient_and_nan_spreads(device):
    largest = na.activation(lambda x: np.max(x, -1))
    x = np.float32([[1, 3, 3, 3], [INF, 0, INF, -INF], [1, NAN, 2, 0]])
    np.testing.assert_array_equal(device.call(largest, x), [3, INF, NAN])
    dx = device.call(largest.backward, np.float32([6, 6, 6]), x)
    np.testing.assert_array_equal(dx, [[0, 2, 2, 2], [3, 0, 3, 0], [NAN] * 4])


def test_nan_stays_in_the_arms_that_are_not_taken(device):
    @na.activation
    def masked_loss(x, target, counts):
        error = np.where(np.isnan(target), 0, (x - target) ** 2)
        return np.where(counts, np.sqrt(error.sum(-1)), 0)

    x, target = np.float32([[3, 1, 4], [NAN, 1, 1]]), np.float32([[0, NAN, 0], [0, 0, 0]])
    counts = np.array([True, False])
    np.testing.assert_array_equal(device.call(masked_loss, x, target, counts), [5, 0])
    dx, dtarget, dcounts = device.call(masked_loss.backward, np.float32([5, INF]), x, target, counts)
    np.testing.assert_allclose([dx, -dtarget], [[[3, 0, 4], [0, 0, 0]]] * 2, rtol=1e-6)
    assert dcounts is None


def test_nan_spoils_a_count_through_its_comparison():
    np.testing.assert_array_equal(na.activation(lambda x: np.sum(x > 0, -1))([[1, -1, 1], [1, NAN, 1]]), [2, NAN])


def test_a_results_shape_follows_what_stands_beside_the_reduction():
    def blend(x, other, share=0.25):
        return share * x.mean(-1, keepdims=True) + other

    op, x = na.activation(blend), normal((4, 4), float)
    for other in normal((4, 1), float), normal(4, float):
        np.testing.assert_allclose(op(x, other), blend(x, other))
    dx, dother = op.backward(np.ones((4, 1)), x, x[:, :1])
    np.testing.assert_allclose(dx, np.full((4, 4), 0.25 / 4))
    np.testing.assert_allclose(dother, np.ones((4, 1)))


def test_an_if_on_a_row_or_after_the_reductions():
    @na.activation
    def rectified(x, least=0.0):
        if least > 0 or x.sum(-1, keepdims=True) < 0:
            x = -x
        mean = x.mean(-1, keepdims=True)
        return x if x > mean else 0, mean

    y, mean = rectified(np.array([[1.0, 5, 3], [-1, -2, -9]]))
    np.testing.assert_array_equal(y, [[0, 5, 0], [0, 0, 9]])
    np.testing.assert_array_equal(mean, [[3], [4]])


def test_the_axis_as_an_option_and_lengths_from_the_shape():
    @na.activation
    def sized_sum(x, axis=-1):
        first, *others = np.atleast_1d(axis).tolist()
        length = x.shape[first]  # before any reduction has named the axis
        return x.sum(axis) / length + sum(x.shape[k] for k in others)

    x = normal((3, 5, 7), float)
    np.testing.assert_allclose(sized_sum(x), x.mean(-1))
    np.testing.assert_allclose(sized_sum(x[..., :6]), x[..., :6].mean(-1))
    np.testing.assert_allclose(sized_sum(x, axis=(2, 1)), x.sum((1, 2)) / 7 + 5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(sized_sum))(x), x.mean(-1))


def test_ops_along_a_row_inside_a_formula():
    squared_length = na.activation(lambda v, scale=1.0: scale * np.sum(v * v, -1, keepdims=True))

    def attention(x, mask):
        return na.softmax(na.layer_norm(x), scale=0.5, mask=mask) / squared_length(x, 2), na.logsumexp(x)

    x, mask = normal((5, 9), float), normal((5, 9)) > 0
    for ours, theirs in zip(na.activation(attention)(x, mask), attention(x, mask), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-13)


def test_empty_rows():
    x = np.empty((2, 0))
    total, mean = na.activation(lambda x: (x.sum(-1) + 1, x.mean(-1)))(x)
    np.testing.assert_array_equal([total, mean], [[1, 1], [NAN, NAN]])
    with pytest.raises(ValueError, match="no maximum"):
        na.activation(lambda x: np.max(x, -1))(x)
    with pytest.raises(ValueError, match="are empty"):
        na.activation(lambda x, w: x.sum(-1) + w).backward(np.ones(2), x, np.ones(2))


@pytest.mark.parametrize(
    ("formula", "shapes", "message"),
    [
        (lambda x, w: x - x.mean(-1), [(4, 4), ()], "keepdims=True"),
        (lambda x, w: x * w.sum(-1, keepdims=True), [(4, 4), (4, 1)], "reduces w, which does not span"),
        (lambda x, w: x * w.sum(), [(4, 4), (4,)], "reduces w, which does not span"),
        (lambda x, w: x * w.sum(0), [(4, 4), (4,)], "reduces w, which does not span"),
        (lambda x, w: x.sum(-1, keepdims=True).sum(-1), [(4, 4), ()], "reduces a reduction"),
        (lambda x, w: (x.sum(-1), w), [(4, 4), (1,)], "result 1, which is made from w, has another shape"),
        (lambda x, w: x.sum((0, 2), keepdims=True) * w, [(4, 4, 4), (4,)], "result 0"),
        (lambda x, w: x.sum(2), [(4, 4), ()], "axis 2, but x has 2 axes"),
        (lambda x, w: x.sum(-1) / w.shape[-1], [(4, 4), (4, 1)], r"shape\[-1\] of w"),
        (lambda x, w: (x * w).sum(-1), [(4, 4), (3,)], "w has shape .3,.; it must broadcast"),
    ],
)
def test_shapes_that_do_not_line_up_are_refused(formula, shapes, message):
    with pytest.raises(ValueError, match=message):
        na.activation(formula)(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x.sum(0) + x.sum(1), "one reduction has the axes 0, and another has 1"),
        (lambda x: na.rms_norm(x) - x.mean(), "has the axes -1, and another has all"),
        (lambda x: x.var(-1), "ddof, correction or unbiased"),
        (lambda x: x.std(dim=-1, keepdim=True), "ddof, correction or unbiased"),
        (lambda x: sum((x**k).sum() for k in range(1, 10)), "over 8 reductions"),
        (lambda x: x.sum(-1) / x.shape[0], "shape at axis 0, along which it does not reduce"),
        (lambda x: x / x.shape[-1], "along which it does not reduce"),
        (lambda x, k=1: x.sum(k), "named axis or dim"),
        (lambda x: x.sum(-1)[..., None], "keepdims=True"),
        (lambda x: (x if x > 0 else 0.1 * x).mean(-1), "after an `if` on an array"),
        (lambda x: na.rms_norm(x if x > 0 else -x), "Write that step with `where`"),
        (lambda x: np.linalg.norm(x, 2), "norm of a matrix"),
        (lambda x: torch.max(x, 0)[1], "indices"),
        (lambda x: na.group_norm(x, 2), "groups of channels"),
        (lambda x, c: na.rotary(x, c, c), "whole shape|splits an array"),
        (lambda x, y: na.cross_entropy(x, y), "integer labels"),
        (lambda x: na.rms_norm.backward(x, x), "backward pass of an op along a row"),
    ],
)
def test_what_a_formula_cannot_hold_is_refused(formula, message):
    with pytest.raises(TypeError, match=message):
        na.activation(formula)


def test_an_option_may_take_the_reductions_away_but_not_bring_them():
    x = normal((3, 4), float)
    np.testing.assert_array_equal(na.activation(lambda x, on=True: x - x.mean() if on else x)(x, on=False), x)
    with pytest.raises(TypeError, match="No option may add the first reduction"):
        na.activation(lambda x, on=False: x - x.mean() if on else x)(x, on=True)


def test_such_an_op_takes_arrays_only():
    op = na.activation(lambda x, y: x / y.sum(-1, keepdims=True))
    for along_a_row in op, na.rms_norm:
        with pytest.raises(numba.TypingError, match="works along a row"):
            numba.njit(lambda x: along_a_row(x, x))(1.0)  # noqa: B023
    with pytest.raises(TypeError, match="cannot be packed"):
        na.packed(op)
    with pytest.raises(TypeError, match="elementwise op of one input"):
        na.gated(na.activation(lambda x: x / x.sum()))
    with pytest.raises(TypeError, match="slope is for an elementwise op"):
        na.activation(lambda x: x.sum(), slope=lambda x: 1)
    with pytest.raises(TypeError, match="slope has a reduction"):
        na.activation(lambda x: x, slope=lambda x: x.sum())
