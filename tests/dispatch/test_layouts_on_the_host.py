"""The forms that only host data takes: read-only, byte-swapped, lists, scalars, subclasses and CPU tensors."""

import array
import ctypes
import mmap
import sys

import numpy as np
import pytest
from kinds_of_call import KINDS, assert_same_bits, each_float, each_kind, kinds_named

import numba_act as na

SHAPE = (5, 14)


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def assert_same_results(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_same_bits(result, wanted)


@each_kind
@pytest.mark.parametrize("form", [swapped, read_only, field_of_records, memoryview])
def test_other_forms_of_input(kind, form):
    arguments = kind.arguments(SHAPE)
    given = {name: form(x) for name, x in arguments.items()}
    assert_same_results(kind(given), kind(arguments))
    for name, x in arguments.items():
        np.testing.assert_array_equal(given[name], x)


@each_kind
def test_a_byte_swapped_out(kind):
    arguments = kind.arguments(SHAPE)
    expected = kind(arguments)
    outs = [swapped(np.full_like(result, np.nan)) for result in expected]
    for out, result, wanted in zip(outs, kind(arguments, outs), expected, strict=True):
        assert result is out
        assert_same_bits(out.astype(np.float32), wanted)


def test_byte_swapped_in_place_with_gaps():
    x = KINDS["forward"].arguments((40,))["x"]
    whole = swapped(x)
    na.relu(whole[::2], out=whole[::2])
    np.testing.assert_array_equal(whole[::2], np.maximum(x[::2], 0))
    np.testing.assert_array_equal(whole[1::2], x[1::2])


def test_a_byte_swapped_array_keeps_its_memory_order():
    assert na.relu(swapped(np.ones((3, 4), np.float32)).T).flags.f_contiguous


@kinds_named("forward", "bias_backward", "gate_backward", "glu", "softmax")
def test_lists_give_numpy_arrays(kind):
    arguments = kind.arguments(SHAPE, np.float64)
    assert_same_results(kind({name: x.tolist() for name, x in arguments.items()}), kind(arguments))


@pytest.mark.parametrize("x", [(-1, 2), range(-1, 3, 3), array.array("i", [-1, 2])], ids=repr)
def test_other_sequences(x):
    assert_same_bits(na.relu(x), np.array([0.0, 2.0]))


@pytest.mark.parametrize("x", [2.0, 2, True, 2**70, np.float64(2), np.int8(2), np.True_], ids=repr)
def test_a_scalar_gives_a_scalar(x):
    for _ in range(2):  # a repeated call takes a shorter way
        assert type(na.relu(x)) is np.float64
        assert na.relu(x) == x


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_a_numpy_scalar_keeps_its_dtype(kind):
    assert [(type(y), y) for y in (na.relu(kind(2)), na.relu.backward(3.0, kind(2)))] == [(kind, 2), (kind, 3)]


@each_float
@pytest.mark.parametrize("number", [1e-40, -3e-39, -1e-50, 2.0**-126 * (1 - 2.0**-30), 1e-7, 1e300])
def test_a_python_number_is_rounded_as_numpy_would(dtype, number):
    with np.errstate(over="ignore"):
        expected = np.array([number], dtype)
    assert_same_bits(na.identity.backward(number, np.ones(1, dtype)), expected)


@each_float
def test_every_float_type_may_be_byte_swapped(dtype):
    x = KINDS["forward"].arguments(SHAPE, dtype)["x"]
    assert_same_bits(na.elu(x.view(f"u{x.itemsize}").byteswap().view(dtype.newbyteorder())), na.elu(x))
    out = np.zeros(SHAPE, dtype.newbyteorder())
    assert_same_bits(na.elu(x, out=out).view(f"u{x.itemsize}").byteswap().view(dtype), na.elu(x))


def test_the_gradient_of_a_number_is_a_scalar():
    _, dw = na.prelu.backward(1.0, np.array([-1, -2, 3], np.float32), 0.25)
    assert (type(dw), dw) == (np.float32, -3)


def test_a_memory_map_as_input_and_as_out(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=3)
    mapped[:] = [-1, 0, 2]
    assert type(na.relu(mapped)) is np.ndarray
    assert na.relu(mapped, out=mapped) is mapped
    assert mapped.tolist() == [0, 0, 2]


def test_a_result_owns_its_memory_and_is_writable():
    for x in (read_only(np.ones((3, 4))), read_only(np.ones((3, 4))).T, np.broadcast_to(1.0, (3, 4))):
        y = na.identity(x)
        assert (y.flags.owndata, y.flags.writeable) == (True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="calls mprotect")
@each_kind
@pytest.mark.parametrize("at_the_end", [False, True])
def test_nothing_is_read_beyond_an_input(kind, at_the_end):
    """Each input touches a page that cannot be read, so a load that strays would crash."""

    def fenced(x):
        raw = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
        for page in (0, 2):
            start = ctypes.c_void_p(raw.ctypes.data + page * mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        view = np.ndarray(x.shape, x.dtype, raw, mmap.PAGESIZE + at_the_end * (mmap.PAGESIZE - x.nbytes))
        view[...] = x
        return view

    for axis in (0, 1):
        arguments = kind.arguments((3, 37), axis=axis if kind.takes_axis else -1)
        assert_same_results(kind({k: fenced(x) for k, x in arguments.items()}, axis=axis), kind(arguments, axis=axis))


@each_kind
def test_tensors_come_back_as_tensors_in_their_memory_order(kind):
    torch = pytest.importorskip("torch")
    arguments = {name: np.asfortranarray(x) for name, x in kind.arguments(SHAPE).items()}
    results, expected = kind({name: torch.from_numpy(x) for name, x in arguments.items()}), kind(arguments)
    assert_same_results([result.numpy() for result in results], expected)
    assert results[0].T.is_contiguous()


def test_integer_tensors_take_pytorchs_default_dtype():
    torch = pytest.importorskip("torch")
    x = torch.arange(-1, 2)
    assert na.relu(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert na.relu(x).dtype == torch.float64
        assert na.relu(x).tolist() == [0, 0, 1]
    finally:
        torch.set_default_dtype(torch.float32)
