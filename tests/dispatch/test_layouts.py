"""Any view gives the bits of a clean copy, and nothing outside the result is written."""

from bisect import bisect_left
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_call import FLOATS, KINDS, SUMMED, assert_same_bits, each_float, each_kind, kinds_named, values
from raw_memory import Arena, check_call, download, upload

import numba_act as na
from numba_act._runtime import threads

SIZES = [8, 1, 2, 3, 5, 13, 16, 33, 64, 1030]
# Every tail of the widest vector loop, then both sides of a grain, a tile and a GPU block.
LENGTHS = [*range(132), *(2**power + step for power in range(8, 14) for step in (-8, -1, 0, 1, 8))]


def dtypes_for(kind):
    """Two of the four, because each is a kernel to compile. Along rows each layout is one too, so those get one."""
    if "softmax" in kind.name:
        return [FLOATS[(list(KINDS).index(kind.name) + 2) % 4]]
    return FLOATS[:2] if list(KINDS).index(kind.name) % 4 in (0, 3) else FLOATS[2:]


def draw_place(draw, device, arena, shape, dtype, *, may_repeat):
    steps = st.sampled_from([1, 1, 1, -1, 2, -3] + [0] * may_repeat)
    grain = 1 if device.name == "cpu" else dtype.itemsize  # a GPU cannot read an item off its boundary
    return arena.place(
        shape,
        dtype,
        order=draw(st.permutations(range(len(shape)))),
        steps=[draw(steps) for _ in shape],
        padding=draw(st.sampled_from([0, 0, 1, 8])),
        shift=draw(st.sampled_from([0, 0, grain, dtype.itemsize, 3 * dtype.itemsize, 16])),
    )


def draw_inputs(draw, device, kind, arena):
    shapes = st.lists(st.sampled_from(SIZES), min_size=int(kind.halves), max_size=4).map(tuple)
    shape = draw(shapes.filter(lambda shape: prod(shape) < 40_000), label="shape")
    axis = draw(st.integers(-len(shape), len(shape) - 1), label="axis") if kind.takes_axis and shape else -1
    dtype, rng = draw(st.sampled_from(dtypes_for(kind)), label="dtype"), np.random.default_rng(shape)
    places = {}
    for name, size in kind.shapes(shape, axis).items():
        if name in SUMMED or (name == "dy" and draw(st.booleans())):
            size = tuple(draw(st.sampled_from([length, 1])) for length in shape[draw(st.integers(0, len(shape))) :])
        places[name] = draw_place(draw, device, arena, size, dtype, may_repeat=True)
    arguments = {name: values(rng, name, place.shape, dtype) for name, place in places.items()}
    results = kind.result_shapes({name: place.shape for name, place in places.items()}, shape)
    return places, arguments, results, shape, axis


def assert_dense_in_the_order_of(result, like):
    axes = [axis for axis, size in enumerate(result.shape) if size > 1]
    assert result.transpose(np.argsort(result.strides)[::-1]).flags.c_contiguous
    telling = [axis for axis in axes if like.strides[axis]]
    assert sorted(telling, key=lambda k: result.strides[k]) == sorted(telling, key=lambda k: abs(like.strides[k]))


@each_kind
@settings(max_examples=40)
@given(data=st.data())
def test_any_view_gives_the_bits_of_a_clean_copy(device, kind, data):
    arena, draw = Arena(), data.draw
    places, arguments, results, shape, axis = draw_inputs(draw, device, kind, arena)
    dtype = places[kind.lead].dtype
    outs = [
        None if draw(st.booleans()) else draw_place(draw, device, arena, size, dtype, may_repeat=False)
        for size in results
    ]
    found = check_call(device, kind, arena, places, arguments, outs, shape, axis)
    for result, out, like in zip(found, outs, kind.results_like, strict=True):
        if out is None:
            assert_dense_in_the_order_of(result, places[like])


@each_kind
@settings(max_examples=20)
@given(data=st.data())
def test_an_out_that_overlaps_an_input_acts_as_if_that_was_copied(device, kind, data):
    arena, draw = Arena(), data.draw
    places, arguments, results, shape, axis = draw_inputs(draw, device, kind, arena)
    which, victim = draw(st.integers(0, len(results) - 1)), places[draw(st.sampled_from(kind.inputs))]
    if victim.shape == results[which] and all(victim.strides) and draw(st.booleans()):
        out = victim
    else:
        out = draw_place(draw, device, Arena(), results[which], victim.dtype, may_repeat=False)
    start = victim.span()[0] + draw(st.sampled_from([0, 1, -1, 5, -16])) * victim.dtype.itemsize
    out = arena.reserve(out._replace(offset=out.offset + start - out.span()[0]))
    outs = [out if k == which else None for k in range(len(results))]
    check_call(device, kind, arena, places, arguments, outs, shape, axis)


def check_plain(device, kind, shape, dtype, axis=-1, *, arguments=None, in_place=False, **layout):
    """`check_call`, with all the arrays of the lead's rank laid out alike."""
    arena, arguments = Arena(), arguments or kind.arguments(shape, dtype, axis)

    def place(size, dtype):
        return arena.place(size, dtype, **(layout if len(size) == len(shape) else {}))

    places = {name: place(array.shape, array.dtype) for name, array in arguments.items()}
    sizes = kind.result_shapes({name: array.shape for name, array in arguments.items()}, shape)
    outs = [
        places[like] if in_place and size == places[like].shape else place(size, places[like].dtype)
        for like, size in zip(kind.results_like, sizes, strict=True)
    ]
    return check_call(device, kind, arena, places, arguments, outs, shape, axis)


@each_kind
@pytest.mark.parametrize("shape", [(6, 40), (3, 4104), (300, 264)], ids=str)
def test_in_place(device, kind, shape):
    check_plain(device, kind, shape, dtypes_for(kind)[0], in_place=True)


def check_prefixes(device, kind, dtype, lengths, **layout):
    whole = kind.arguments((max(lengths),), dtype)
    expected = check_plain(device, kind, (max(lengths),), dtype, arguments=whole)
    for length in lengths:
        arguments = {name: array[:length] for name, array in whole.items()}
        results = check_plain(device, kind, (length,), dtype, arguments=arguments, **layout)
        for result, longer in zip(results, expected, strict=True):
            assert_same_bits(result, longer[:length])


@kinds_named("forward", "gate_backward")
@each_float
@pytest.mark.parametrize("layout", [{}, {"shift": 8}, {"steps": [-2]}], ids=["dense", "shifted", "strided"])
def test_every_length_gives_the_start_of_a_longer_result(device, kind, dtype, layout):
    check_prefixes(device, kind, dtype, LENGTHS, **layout)


@kinds_named("bias_backward", "packed_backward", "softmax", "softmax_backward")
@pytest.mark.parametrize("axis", [0, 1])
def test_every_length_of_a_row_and_count_of_rows(device, kind, axis):
    for length in LENGTHS:
        shape = (length, 8) if axis == 0 else (3, length)
        check_plain(device, kind, shape, dtypes_for(kind)[0], order=[1, 0])


@kinds_named("forward", "gate_backward")
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_every_length_around_the_parallel_threshold(device, kind, monkeypatch):
    def wants_threads(length):
        asked = []
        with monkeypatch.context() as patch:
            patch.setattr(threads, "layer_to_use", lambda: asked.append(True))
            kind(kind.arguments((length,)))
        return bool(asked)

    threshold = bisect_left(range(2**20), True, key=wants_threads)
    assert 0 < threshold < 2**20
    even_split = (threshold // 512 + 1) * 512
    lengths = [middle + step for middle in (threshold, even_split) for step in range(-8, 9)]
    check_prefixes(device, kind, np.float32, lengths)


@kinds_named("bias_backward", "prelu_backward")
@pytest.mark.parametrize("summed", [(), (24,), (40, 1), (300, 1, 1), (300, 1, 24)], ids=str)
def test_long_sums_give_the_same_bits_on_every_run(device, kind, summed):
    shape, dtype = (300, 40, 24), dtypes_for(kind)[0]
    arguments = kind.arguments(shape, dtype) | {kind.inputs[-1]: values(np.random.default_rng(1), "", summed, dtype)}
    first, second = (check_plain(device, kind, shape, dtype, arguments=arguments)[1] for _ in range(2))
    assert_same_bits(first, second)


@kinds_named("bias", "bias_backward", "prelu_backward")
@pytest.mark.parametrize("layout", [{}, {"order": [1, 0]}, {"padding": 1}], ids=["dense", "transposed", "padded"])
def test_float32_beside_16_bit_data(device, kind, layout):
    arguments, name = kind.arguments((200, 72), np.float16), kind.inputs[-1]
    arguments[name] = kind.arguments((200, 72), np.float32)[name]
    check_plain(device, kind, (200, 72), np.float16, arguments=arguments, **layout)


@each_kind
@pytest.mark.parametrize("shape", [(0,), (0, 4), (3, 0), (2, 0, 4)], ids=str)
def test_empty(device, kind, shape):
    arguments = kind.arguments(shape, dtypes_for(kind)[0])
    check_plain(device, kind, shape, dtypes_for(kind)[0])
    results = kind({name: device.put(array) for name, array in arguments.items()})
    sizes = kind.result_shapes(kind.shapes(shape), shape)
    for result, size in zip(results, sizes, strict=True):
        assert_same_bits(na.to_host(result), np.zeros(size, dtypes_for(kind)[0]))


@kinds_named("forward", "bias_backward", "gate_backward", "softmax", "log_softmax_backward")
def test_0_d_arrays_stay_arrays(device, kind):
    arguments = kind.arguments((), dtypes_for(kind)[0])
    results = kind({name: device.put(array) for name, array in arguments.items()})
    expected = kind({name: device.put(array.reshape(1)) for name, array in arguments.items()})
    for result, row in zip(results, expected, strict=True):
        assert type(result) is type(row)
        assert_same_bits(na.to_host(result), na.to_host(row).reshape(()))


@kinds_named("forward", "bias_backward", "glu_backward", "softmax")
def test_64_dimensions(device, kind):
    small, order = (2, 3, 2, 4), (2, 0, 3, 1)
    arguments = kind.arguments(small, dtypes_for(kind)[0])
    arguments[kind.lead] = arguments[kind.lead].transpose(order).copy().transpose(np.argsort(order))
    spread = (slice(None), *[None] * 20) * 3
    many = {name: array[spread] if array.ndim > 1 else array for name, array in arguments.items()}
    assert many[kind.lead].ndim == 64
    results, expected = (kind({k: device.put(v) for k, v in each.items()}) for each in (many, arguments))
    assert results[0].ndim == 64
    for result, plain in zip(results, expected, strict=True):
        assert_same_bits(na.to_host(result).reshape(plain.shape), na.to_host(plain))


def test_many_axes_that_cannot_be_merged(device):
    order = np.random.default_rng(0).permutation(12).tolist()
    check_plain(device, KINDS["forward"], (2,) * 12, np.float32, order=order, steps=[1, -1] * 6)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_and_booleans_compute_as_float64(device, dtype):
    limits = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.concatenate([np.arange(-35, 35).astype(dtype), np.array(limits, dtype)]).reshape(8, 9).T
    assert_same_bits(device.call(na.identity, x), x.astype(np.float64))


@kinds_named("bias_backward", "gate_backward", "glu", "softmax")
def test_integers_in_other_kinds_of_call(device, kind):
    whole = kind.arguments((5, 16), np.int16)
    results = kind({name: device.put(array) for name, array in whole.items()})
    expected = kind({name: device.put(array.astype(np.float64)) for name, array in whole.items()})
    for result, floats in zip(results, expected, strict=True):
        assert_same_bits(na.to_host(result), na.to_host(floats))


def test_python_numbers_take_the_dtype_of_x(device):
    x = KINDS["forward"].arguments((40,), np.float16)["x"]
    tenths = np.full_like(x, 0.1)
    assert_same_bits(device.call(na.elu.backward, 0.1, x), device.call(na.elu.backward, tenths, x))
    assert_same_bits(device.call(na.prelu, x, 0.1), device.call(na.prelu, x, tenths))
    assert_same_bits(device.call(na.elu, x, bias=2), device.call(na.elu, x, bias=np.full_like(x, 2)))


def test_the_body_and_the_tail_of_a_vector_loop_agree(device):
    nans = np.full(65, np.nan, np.float32)
    slopes = device.call(na.elu.backward, np.ones_like(nans), nans)
    assert np.isnan(slopes[0])
    assert len(set(slopes.view(np.uint32))) == 1
    assert len(set(device.call(na.sigmoid, np.full(10, 0.2, np.float32)).view(np.uint32))) == 1


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "layout"),
    [
        pytest.param("packed", (2, 2), np.float32, {"padding": 4}, id="half of each row"),
        pytest.param("packed", (5, 1001), np.float16, {}, id="halves off a vector boundary"),
        pytest.param("forward", (1000,), np.float32, {"steps": [-1]}, id="reversed"),
        pytest.param("forward", (2, 8, 5, 5), np.float32, {"order": [0, 2, 3, 1]}, id="channels last"),
    ],
)
def test_views_that_broke_other_libraries(device, name, shape, dtype, layout):
    kind = KINDS[name]
    (result,) = check_plain(device, kind, shape, dtype, **layout)
    if kind.halves:
        gate, up = np.split(kind.arguments(shape, dtype)["x"], 2, axis=-1)
        assert_same_bits(result, device.call(na.swiglu, gate.ravel(), up.ravel()).reshape(shape))


def test_one_value_broadcast_to_a_thousand(device):
    arena = Arena()
    place = arena.place((1000,), np.float32, steps=[0])
    x = place.over(upload(device, arena.filled({"x": place}, {"x": -0.5})))
    assert_same_bits(download(na.elu(x)), device.call(na.elu, np.full(1000, -0.5, np.float32)))
