"""The ops along a row under autograd, torch.func, torch.compile, export, CUDA graphs and Dask."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_cases import normal, on_each_device, operands

import numba_act as na
import numba_act.torch

LABELS = torch.tensor([[3, -100, 0], [5, 1, 1]])
MASK = torch.ones(3, 6, dtype=torch.bool).tril(2)
X = (2, 3, 6)


def _weighted_spread(x, weight):
    return x.std(-1, correction=0) * weight / x.shape[-1]


weighted_spread = na.activation(_weighted_spread)

CALLS = {  # ours, PyTorch's, and the shapes of their arguments
    "layer_norm": (na.layer_norm, lambda x, w, b: F.layer_norm(x, (6,), w, b), [X, (6,), (6,)]),
    "group_norm": (lambda x, w: na.group_norm(x, 1, w), lambda x, w: F.group_norm(x, 1, w), [X, (3,)]),
    "cross_entropy": (
        lambda x: na.cross_entropy(x, LABELS.to(x.device)),
        lambda x: F.cross_entropy(x.transpose(1, 2), LABELS.to(x.device), reduction="none"),
        [X],
    ),
    "masked softmax": (
        lambda x: na.softmax(x, scale=0.5, mask=MASK.to(x.device)),
        lambda x: (0.5 * x).masked_fill(~MASK.to(x.device), -torch.inf).softmax(-1),
        [X],
    ),
    "rotary": (
        na.rotary,
        lambda x, cos, sin: x * cos + torch.cat([-x[..., 3:], x[..., :3]], -1) * sin,
        [X, (3, 6), (3, 6)],
    ),
    "a formula": (lambda x, weight: weighted_spread(x, weight), _weighted_spread, [X, (2, 3)]),
}
for_each_call = pytest.mark.parametrize(("ours", "theirs", "shapes"), CALLS.values(), ids=CALLS)


def with_gradients(function, inputs, **options):
    y = function(*inputs)
    return y, *torch.autograd.grad(y, inputs, normal(*y.shape, place=y.device, dtype=y.dtype, seed=9), **options)


@on_each_device
@for_each_call
def test_to_the_second_derivative_and_in_forward_mode(place, ours, theirs, shapes):
    inputs = operands(shapes, place=place, dtype=torch.float64, grad=True)

    def derivatives(function):
        y, dx, *others = with_gradients(function, inputs, create_graph=True)
        detached = tuple(x.detach() for x in inputs)
        _, tangent = torch.func.jvp(function, detached, tuple(x.sin() for x in detached))
        return y, dx, others, tangent, torch.autograd.grad((dx * dx).sum(), inputs, materialize_grads=True)

    torch.testing.assert_close(derivatives(ours), derivatives(theirs))


@for_each_call
def test_compiled_with_shapes_that_vary_and_exported(ours, theirs, shapes):
    inputs = operands(shapes, dtype=torch.float64, grad=True)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(theirs, inputs))

    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return ours(*arguments)

    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), tuple(x.detach() for x in inputs)), file)
    torch.testing.assert_close(torch.export.load(file).module()(*inputs), theirs(*inputs))


@for_each_call
def test_vmap_over_the_first_argument(ours, theirs, shapes):
    _, *others = operands(shapes, dtype=torch.float64)
    batch = normal(4, *X, dtype=torch.float64)
    got = torch.func.vmap(lambda x: ours(x, *others))(batch)
    torch.testing.assert_close(got, torch.stack([theirs(x, *others) for x in batch]))


def test_gradients_for_each_sample():
    x, weight = operands([(4, *X), (3,)], dtype=torch.float64)

    def by_weight(norm):
        return torch.func.vmap(torch.func.grad(lambda w, x: norm(x, 1, w).sin().sum()), (None, 0))(weight, x)

    torch.testing.assert_close(by_weight(na.group_norm), by_weight(F.group_norm))


@on_each_device
def test_what_autograd_keeps(place):
    x = normal(*X, place=place, dtype=torch.bfloat16, grad=True)
    cos = normal(6, place=place, dtype=torch.bfloat16)

    def kept(function):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            return function(), [(each.shape, each.dtype) for each in saved]

    loss, saved = kept(lambda: na.cross_entropy(x, LABELS.to(place)))
    assert loss.dtype == torch.float32
    assert saved == [(X, torch.bfloat16), (X[:2], torch.int64), *[(X[:2], torch.float32)] * 2]
    expected = F.cross_entropy(x.double().transpose(1, 2), LABELS.to(place), reduction="sum")
    torch.testing.assert_close(torch.autograd.grad(loss.sum(), x), torch.autograd.grad(expected, x))

    y, saved = kept(lambda: na.rotary(x, cos, cos))
    assert saved == [((6,), torch.bfloat16)] * 2
    torch.testing.assert_close(torch.autograd.grad(y, x, y)[0], na.rotary.backward(y.detach(), x.detach(), cos, cos)[0])


def test_numpy_labels_beside_a_tensor_that_autograd_records():
    x = normal(*X, dtype=torch.float64, grad=True)
    torch.testing.assert_close(na.cross_entropy(x, LABELS.numpy()), na.cross_entropy(x, LABELS))


def test_a_norm_as_a_module():
    module = numba_act.torch.Activation(na.layer_norm, weight=torch.nn.Parameter(torch.full((6,), 2.0).double()))
    x = normal(*X, dtype=torch.float64)
    torch.testing.assert_close(module(x), 2 * F.layer_norm(x, (6,)))
    with pytest.raises(TypeError, match="eps"):
        numba_act.torch.Activation(na.layer_norm, eps=1)


@pytest.mark.gpu
@for_each_call
def test_in_a_cuda_graph(ours, theirs, shapes, monkeypatch):
    monkeypatch.setitem(globals(), "LABELS", LABELS.cuda())
    monkeypatch.setitem(globals(), "MASK", MASK.cuda())
    inputs = operands(shapes, place="cuda", dtype=torch.float64)
    ours(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(*inputs)
    inputs[0].cos_()
    graph.replay()
    torch.testing.assert_close(y, theirs(*inputs))


DASK_CALLS = {
    "layer_norm": (na.layer_norm, [X, (6,), (6,)], []),
    "group_norm": (na.group_norm, [X], [1, np.arange(3.0)]),
    "cross_entropy": (na.cross_entropy, [X], [LABELS.numpy()]),
    "rotary": (na.rotary, [X, (3, 6), (3, 6)], []),
    "a formula": (weighted_spread, [X, (3,)], []),
}


@pytest.mark.parametrize(("op", "shapes", "others"), DASK_CALLS.values(), ids=DASK_CALLS)
def test_dask_arrays_in_any_blocks(op, shapes, others):
    da = pytest.importorskip("dask.array")
    arrays = [x.numpy() for x in operands(shapes, dtype=torch.float64)]
    lazy = [da.from_array(x, chunks=(1, 2, 4)[-x.ndim :]) for x in arrays]
    y = op(*arrays, *others)
    lazy_y = op(*lazy, *others)
    pairs = [(lazy_y, y)]
    gradients = op.backward(lazy_y, *lazy, *others), op.backward(y, *arrays, *others)
    pairs += zip(*gradients, strict=True) if type(gradients[0]) is tuple else [gradients]
    for got, expected in pairs:
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got.compute(), expected, rtol=1e-12, atol=1e-14)
