"""Indices beyond 32 bits, results too large to allocate, and memory beyond the result."""

import tracemalloc
import weakref

import numpy as np
import pytest
from kinds_of_call import assert_same_bits, each_kind

import numba_act as na

COUNT = 2**32 + 5
PERIOD = 4099  # a prime, so an index that wraps at a power of two lands on another value
PATTERN = np.linspace(-4, 4, PERIOD).astype(np.float16)
CHUNK = PERIOD * 2**14


def periodic(device, pattern, step=1):
    """COUNT elements that repeat the pattern, `step` apart. CuPy mirrors NumPy here."""
    library = np if device.name == "cpu" else pytest.importorskip("cupy")
    array = library.empty(COUNT * abs(step), np.float16)[::step]
    chunk = library.asarray(np.tile(pattern, CHUNK // PERIOD))
    for start in range(0, COUNT, CHUNK):
        array[start : start + CHUNK] = chunk[: COUNT - start]
    return array


def assert_periodic(device, result, pattern):
    chunk = np.tile(pattern, CHUNK // PERIOD)
    assert result.shape == (COUNT,)
    for start in range(0, COUNT, CHUNK):
        part = na.to_host(result[start : start + CHUNK])
        assert np.array_equal(part.view(np.uint16), chunk[: COUNT - start].view(np.uint16)), start


@pytest.mark.huge
@pytest.mark.parametrize("step", [1, -2], ids=["contiguous", "strided"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_more_elements_than_32_bits_can_count(device, step, backward):
    """Up to 26 GB: the input, with its gaps, and the result."""
    function = (lambda x, **out: na.gelu.backward(x, x, **out)) if backward else na.gelu
    x, expected = periodic(device, PATTERN, step), device.call(function, PATTERN)
    assert_periodic(device, function(x), expected)
    assert_periodic(device, function(x, out=x), expected)


@each_kind
@pytest.mark.parametrize("shape", [(2**25, 2**25), (2**48, 4), (4, 2**48)], ids=["square", "tall", "wide"])
def test_a_result_too_large_to_allocate_is_a_memory_error(kind, shape):
    """Four petabytes, which is more than a process can even address."""
    small = kind.arguments((3, 4))
    before = kind(small)
    with pytest.raises(MemoryError):
        kind({name: np.broadcast_to(np.float32(1), size) for name, size in kind.shapes(shape).items()})
    for result, expected in zip(kind(small), before, strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize("function", [na.relu, na.softmax, lambda x: na.prelu.backward(x, x, x[0])])
def test_a_result_whose_bytes_overflow_64_bits_is_a_memory_error(function):
    with pytest.raises(MemoryError):
        function(np.broadcast_to(np.int8(1), (2, 2**61)))


def test_a_tensor_too_large_to_allocate_gives_pytorchs_own_error():
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="allocate"):
        na.relu(torch.ones(()).expand(2**25, 2**25))
    assert na.relu(torch.ones(())).item() == 1


@each_kind
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T.copy().T[::-1]], ids=["dense", "transposed and reversed"])
def test_no_input_is_copied(kind, view):
    arguments = {name: view(x) for name, x in kind.arguments((512, 512)).items()}
    outs = kind(arguments)
    kind(arguments, outs)  # compiles and plans
    tracemalloc.start()
    try:
        kind(arguments, outs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < outs[0].nbytes / 20


def test_more_than_64_dimensions_are_refused():
    torch = pytest.importorskip("torch")
    assert na.relu(torch.ones((1,) * 64)).ndim == 64
    with pytest.raises(ValueError, match="x has 65 dimensions; the most is 64"):
        na.relu(torch.ones((1,) * 65))


@each_kind
def test_what_is_remembered_of_a_call_holds_none_of_its_arrays(kind):
    arguments = kind.arguments((7, 22))
    outs = kind(arguments, kind(arguments))
    arrays = [weakref.ref(x) for x in (*arguments.values(), *outs)]
    del arguments, outs
    assert [array() for array in arrays] == [None] * len(arrays)
