"""CANN's two functions, their flags, and data_size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import numba_act as na
from numba_act.compat import cann

SHAPE = (2, 3, 4)
STRIDES = {  # in elements
    "C": (12, 4, 1),
    "Fortran": (1, 2, 6),
    "channels last": (12, 1, 3),
    "gaps": (40, 11, 2),
    "reversed": (-12, 4, -1),
    "broadcast": (0, 1, 0),
}
MEMORY = np.random.default_rng(0).standard_normal(100, np.float32)


def exact_gelu(x):
    x = np.asarray(x, float)
    return x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def view(memory, layout, start=20):
    strides = tuple(4 * stride for stride in STRIDES[layout])
    if isinstance(memory, np.ndarray):
        return np.ndarray(SHAPE, np.float32, memory, 4 * start, strides)
    return type(memory)(SHAPE, strides, np.float32, gpu_data=memory.gpu_data.view(4 * start))


def test_the_formulas(device):
    x = np.linspace(-9, 9, 101, dtype=np.float32)
    assert_allclose(device.call(cann.gelu, x), exact_gelu(x), rtol=5e-7)
    assert_allclose(device.call(cann.faster_gelu, x), x * expit(1.702 * x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize(("function", "op"), [(cann.gelu, na.gelu_tanh), (cann.faster_gelu, na.faster_gelu)])
def test_the_flags_choose_a_precision(device, function, op):
    x = np.linspace(-9, 9, 1001, dtype=np.float32)
    by_precision = {name: device.call(op, x, precision=name).tobytes() for name in ("default", "high", "fast")}
    assert by_precision["default"] != by_precision["high"] != by_precision["fast"]
    for precise, quick, name in [(0, 0, "default"), (1, 0, "high"), (0, 1, "fast"), (1, 1, "high")]:
        flags = {"high_precision": bool(precise), "high_performance": bool(quick)}
        assert device.call(function, x, **flags).tobytes() == by_precision[name]
        part = device.call(function, x, **flags, out=np.zeros_like(x), data_size=1000)
        assert part.tobytes() == by_precision[name][:-4] + bytes(4)


def check_every_count(device, x_layout, out_layout, *, shift=None):
    """With a `shift`, out lies in x's memory, that many elements further on."""
    start = 20 + (shift or 0)
    for count in range(np.prod(SHAPE) + 1):
        written = device.put(MEMORY.copy())
        read = device.put(MEMORY) if shift is None else written
        out = view(written, out_layout, start)
        assert cann.gelu(view(read, x_layout), out=out, data_size=count) is out
        expected = MEMORY.copy()
        view(expected, out_layout, start).flat[:count] = exact_gelu(view(MEMORY, x_layout).flat[:count])
        assert_allclose(na.to_host(written), expected, rtol=5e-7, err_msg=f"data_size={count}")


@pytest.mark.parametrize("x_layout", STRIDES)
@pytest.mark.parametrize("out_layout", ["C", "Fortran", "gaps", "reversed"])
def test_data_size_counts_in_c_order_and_leaves_the_rest(device, x_layout, out_layout):
    check_every_count(device, x_layout, out_layout)


@pytest.mark.parametrize(("out_layout", "shift"), [("C", 0), ("C", 1), ("C", -5), ("Fortran", 0), ("reversed", 15)])
def test_data_size_reads_x_before_an_overlapping_out_is_written(device, out_layout, shift):
    check_every_count(device, "C", out_layout, shift=shift)


@pytest.mark.parametrize("in_place", [False, True])
def test_data_size_hands_the_kernel_views_and_not_copies(monkeypatch, in_place):
    x, calls = view(MEMORY.copy(), "gaps"), []
    out = x if in_place else np.zeros(SHAPE, np.float32, order="F")
    monkeypatch.setattr(cann.gaussian, "gelu_tanh", lambda x, out, precision: calls.append((x, out)))
    cann.gelu(x, out=out, data_size=23)
    assert [(np.shares_memory(a, x), np.shares_memory(b, out)) for a, b in calls] == [(True, True)] * x.ndim


def test_data_size_on_scalars_lists_and_empty_arrays():
    out = np.array(7.0)
    assert cann.gelu(1.0, out=out, data_size=0) == 7
    assert_allclose(cann.gelu(1.0, out=out, data_size=1), exact_gelu(1))
    assert_allclose(cann.gelu([1, 2, 3], out=np.zeros(3), data_size=np.int64(2)), [*exact_gelu([1, 2]), 0])
    assert cann.gelu(np.zeros((3, 0)), out=np.zeros((3, 0)), data_size=0).shape == (3, 0)


def test_data_size_on_tensors(device):
    torch = pytest.importorskip("torch")
    x = torch.tensor(MEMORY[:12], device=device.name).reshape(3, 4).T
    out = torch.zeros(4, 3, device=device.name)
    assert cann.gelu(x, out=out, data_size=7) is out
    assert_allclose(na.to_host(out).ravel(), [*exact_gelu(na.to_host(x).ravel()[:7]), *[0] * 5], rtol=5e-7)
    with pytest.raises(ValueError, match="autograd"):
        cann.gelu(x.requires_grad_(), out=out, data_size=7)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"data_size": 25}, ValueError, "data_size is 25, but x has 24 elements"),
        ({"data_size": -1}, ValueError, "data_size is -1"),
        ({"data_size": 2.0}, TypeError, "data_size is 2.0"),
        ({"data_size": True}, TypeError, "data_size is True"),
        ({"out": None}, ValueError, "without out"),
        ({"x": np.ones((3, 3, 4), np.float32)}, ValueError, "out has shape"),
        ({"x": np.ones(SHAPE), "data_size": 0}, ValueError, "out has dtype"),
        ({"x": np.ones(SHAPE, complex)}, TypeError, "x has dtype complex128"),
        ({"out": view(np.zeros(100, np.float32), "broadcast"), "data_size": 1}, ValueError, "overlaps itself"),
        ({"high_precision": "no"}, TypeError, "high_precision is 'no'"),
    ],
)
def test_a_refused_call_writes_nothing(keywords, error, message):
    keywords = {"x": np.ones(SHAPE, np.float32), "out": np.zeros(SHAPE, np.float32), "data_size": 17} | keywords
    with pytest.raises(error, match=message):
        cann.faster_gelu(**keywords)
    if keywords["out"] is not None:
        assert_array_equal(keywords["out"], 0)
