"""A scan has the bits of a Python loop over its cell, and the gradients of float64 autograd through such a loop."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from cells import (
    assert_same_bits,
    leaky,
    lif,
    looped,
    normal,
    oscillator,
    plain_leaky,
    plain_lif,
    plain_oscillator,
    running_product,
    spike,
)
from raw_memory import Arena, download, upload

import numba_act as na

neurons = na.scan(lif, states=1)
smoothed = na.scan(leaky)
oscillators = na.scan(oscillator, states=2)

each_direction = pytest.mark.parametrize("reverse", [False, True], ids=["up", "down"])


def without(shape, axis):
    return tuple(np.delete(shape, axis).astype(int))


def exact_gradients(plain, dys, inputs, states, axis=0, reverse=False, **parameters):
    """Of each array but a mask."""
    torch = pytest.importorskip("torch")

    def leaf(array):
        return torch.tensor(array) if array.dtype == bool else torch.tensor(array.astype(float), requires_grad=True)

    inputs, states = list(map(leaf, inputs)), list(map(leaf, states))
    parameters = {name: leaf(array) for name, array in parameters.items()}
    results = looped(plain, inputs, states, axis=axis, reverse=reverse, library=torch, **parameters)
    loss = sum((y * torch.tensor(dy.astype(float))).sum() for y, dy in zip(results, dys, strict=True) if dy is not None)
    leaves = [each for each in (*inputs, *states, *parameters.values()) if each.requires_grad]
    return [gradient.numpy() for gradient in torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_close(gradients, exact, tolerance):
    for gradient, wanted in zip([each for each in gradients if each is not None], exact, strict=True):
        assert gradient.shape == wanted.shape
        np.testing.assert_allclose(gradient.astype(float), wanted, rtol=0, atol=tolerance * abs(wanted).max())


# Values


@each_direction
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_neuron_has_the_bits_of_a_loop_along_any_axis(device, axis, reverse):
    shape = 19, 37, 24
    x, v = normal(shape, without(shape, axis))
    expected = looped(partial(device.call, lif), [x], [v], axis=axis, reverse=reverse, decay=0.8)
    assert 0.05 < expected[0].mean() < 0.5
    assert_same_bits(device.call(neurons, x, v, decay=0.8, axis=axis, reverse=reverse), expected)


@pytest.mark.parametrize(("dtype", "precision"), [("f4", "default"), ("f4", "high"), ("f4", "fast"), ("f8", "default")])
def test_two_states_with_a_mask_have_the_bits_of_a_loop(device, dtype, precision):
    x, gate, chance, u, v, damping = normal((21, 3, 43), (21, 1, 43), (21, 3, 1), (3, 43), (43,), (43,), dtype=dtype)
    gate[5, 0, :3] = 200, -200, -95  # the sigmoid's tails
    x[17, 1, :2] = np.nan, np.inf
    inputs = x, gate, chance > 1
    damping = 0.8 + damping / 50
    expected = looped(partial(device.call, oscillator, precision=precision), inputs, [u, v], damping=damping)
    assert_same_bits(device.call(oscillators, *inputs, u, v, damping, precision=precision), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_state_of_16_bit_data_stays_in_float32(device, dtype):
    x, dy, h = normal((40, 64), (40, 64), (64,), dtype=dtype)
    wide_x, wide_dy, wide_h = (each.astype(np.float32) for each in (x, dy, h))
    y, last = device.call(smoothed, wide_x, wide_h, 0.99)
    assert_same_bits(device.call(smoothed, x, h, 0.99), [y.astype(dtype), last.astype(dtype)])
    assert_same_bits(device.call(smoothed, x, wide_h, 0.99), [y.astype(dtype), last])
    dx, dh = device.call(smoothed.backward, (wide_dy, None), wide_x, wide_h, 0.99)
    assert_same_bits(device.call(smoothed.backward, (dy, None), x, wide_h, 0.99), [dx.astype(dtype), dh])


@each_direction
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_sequence_may_be_cut_in_two(device, dtype, reverse):
    (x,) = normal((30, 40), dtype=dtype)
    scan = partial(device.call, neurons, reverse=reverse)
    v = np.zeros(40, np.float32)
    order = slice(None, None, -1 if reverse else 1)
    first, second = [x[:13], x[13:]][order]
    first_spikes, middle = scan(first, v)
    second_spikes, last = scan(second, middle)
    assert_same_bits([np.concatenate([first_spikes, second_spikes][order]), last], scan(x, v))


def test_a_state_may_be_a_number_and_a_sequence_may_have_one_lane(device):
    y, last = device.call(smoothed, np.array([1, 2, 3], np.float32), 4.0)
    assert_same_bits([y, last], [np.array([3, 3.5, 4.75], np.float32), np.float32(4.75)])


def test_integers_are_scanned_as_float64():
    y, last = smoothed(np.array([[1], [2]]), np.array([2**40 + 1]), decay=1)
    assert_same_bits([y, last], [np.array([[2.0**40 + 2], [2.0**40 + 4]]), np.array([2.0**40 + 4])])


def test_a_cell_may_give_only_its_state_and_may_be_built_in(device):
    up, gate, dy = normal((20,), (6, 20), (20,), dtype="f8")
    (expected,) = looped(lambda *step: [device.call(na.swiglu, *step)], [gate], [up])
    assert_same_bits([device.call(na.scan(na.swiglu), gate, up)], [expected])
    exact = exact_gradients(lambda gate, up: [gate * gate.sigmoid() * up], [dy], [gate], [up])
    assert_close(device.call(na.scan(na.swiglu).backward, dy, gate, up), exact, 1e-13)


def test_options_and_careful_arms_reach_the_kernel(device):
    @na.activation
    def cell(x, h, alpha=1.0, negated=False):
        h = na.celu(h + x, alpha)
        return -h if negated else h, h

    x, h = normal((9, 20), (20,))
    alpha = np.where(np.arange(20) == 3, 1e-30, 0.5).astype(np.float32)
    expected = looped(partial(device.call, cell, negated=True), [x], [h], alpha=alpha)
    assert_same_bits(device.call(na.scan(cell), x, h, alpha, negated=True), expected)


# Gradients


@each_direction
@pytest.mark.parametrize(
    ("axis", "state_shape", "decay_shape"),
    [
        (0, (5, 24), (24,)),
        (0, (24,), ()),
        (0, (), (5, 24)),
        (0, (5, 1), (36, 1, 1)),
        (0, (5, 24), (36, 5, 24)),
        (1, (36, 24), (36, 1, 1)),
        (2, (5,), (5, 1)),
        (2, (36, 5), (24,)),
    ],
)
def test_a_neuron_learns_a_decay_of_any_shape(device, axis, state_shape, decay_shape, reverse):
    shape = 36, 5, 24
    x, dy, dlast, v, decay = normal(shape, shape, without(shape, axis), state_shape, decay_shape)
    decay = np.asarray(0.8 + decay / 20, np.float32)
    settings = {"decay": decay, "axis": axis, "reverse": reverse}
    exact = exact_gradients(plain_lif, (dy, dlast), [x], [v], **settings)
    assert_close(device.call(neurons.backward, (dy, dlast), x, v, **settings), exact, 2e-5)


@pytest.mark.parametrize("given", [(0, 1, 2), (0,), (2,)])
def test_the_gradients_of_two_states_with_a_mask(device, given):
    shape = 23, 3, 20
    x, gate, chance, u, v, damping = normal(shape, (23, 1, 20), (23, 3, 1), (3, 20), (20,), (20,), dtype="f8")
    dys = tuple(dy if k in given else None for k, dy in enumerate(normal(shape, (3, 20), (20,), dtype="f8", seed=1)))
    inputs = x, gate, chance > 1
    gradients = device.call(oscillators.backward, dys, *inputs, u, v, damping / 2)
    assert gradients[2] is None
    assert_close(gradients, exact_gradients(plain_oscillator, dys, inputs, [u, v], damping=damping / 2), 1e-12)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 33), 0), ((2, 33), 0), ((17, 1), 0), ((1100, 3), 0), ((70, 2100), 0), ((70, 1100), 1), ((9, 1 << 19), 0)],
    ids=str,
)
def test_any_number_of_steps_and_lanes(device, shape, axis):
    """From less than a vector and a segment, to many tiles, checkpoints and threads."""
    x, dy, h, decay = normal(shape, shape, without(shape, axis), ())
    decay = np.asarray(np.tanh(decay))
    assert_same_bits(
        device.call(smoothed, x, h, decay, axis=axis), looped(plain_leaky, [x], [h], axis=axis, decay=decay)
    )
    exact = exact_gradients(plain_leaky, (dy, None), [x], [h], axis=axis, decay=decay)
    assert_close(device.call(smoothed.backward, (dy, None), x, h, decay, axis=axis), exact, 2e-5)


def test_a_product_through_zero_has_its_gradient(device):
    dx, _ = device.call(na.scan(running_product).backward, (1.0, None), np.array([3.0, 0, 5]), 1.0)
    np.testing.assert_array_equal(dx, [1, 18, 0])


def test_a_total_over_more_steps_than_float32_counts(device):
    @na.activation
    def offset(x, h, bias=0.0):
        return x + bias, h

    ones = np.ones((1 << 20) + 1, np.float32)
    dy = np.concatenate([ones[1:], [2.0**24]]).astype(np.float32)  # the large term comes first
    *_, dbias = device.call(na.scan(offset).backward, (dy, None), ones, 0.0, np.zeros((), np.float32))
    assert dbias == 2**24 + 2**20


def test_an_unused_last_state_adds_no_nan_to_the_gradients(device):
    @na.activation
    def rooted(x, h):
        return x + h, x**0.5

    dx, dh = device.call(na.scan(rooted).backward, (1.0, None), np.array([4.0, 0]), np.zeros(()))
    np.testing.assert_array_equal([*dx, dh], [1.25, 1, 1])


def test_a_neuron_is_snntorchs():
    torch = pytest.importorskip("torch")
    snntorch = pytest.importorskip("snntorch")

    @na.activation
    def delayed_reset(x, v, beta=0.9):
        v = beta * v + x - na.detach(spike(v - 1))
        return spike(v - 1), v

    x, dy = (torch.tensor(each) for each in normal((50, 4, 16), (50, 4, 16)))
    theirs = snntorch.Leaky(beta=torch.linspace(0.5, 0.95, 16), learn_beta=True)
    leaves = x.requires_grad_(), theirs.beta
    expected = looped(theirs, [x], [torch.zeros(4, 16)], library=torch)
    results = na.scan(delayed_reset)(x, 0.0, theirs.beta)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    torch.testing.assert_close(*[torch.autograd.grad(spikes, leaves, dy) for spikes, _ in (results, expected)])


# Empty arrays


@each_direction
def test_no_steps_give_the_state_back(device, reverse):
    x, v, decay, dlast = normal((0, 3, 5), (5,), (5,), (3, 5))
    assert_same_bits(device.call(neurons, x, v, decay, reverse=reverse), [x, np.broadcast_to(v, (3, 5))])
    dx, dv, ddecay = device.call(neurons.backward, (x, dlast), x, v, decay, reverse=reverse)
    assert_same_bits([dx, ddecay], [x, np.zeros_like(decay)])
    np.testing.assert_allclose(dv, dlast.astype(float).sum(0), atol=1e-6)


def test_no_lanes_give_gradients_of_zero(device):
    x, v, decay = normal((4, 0, 5), (5,), (4, 1, 1))
    assert_same_bits(device.call(neurons, x, v, decay), [x, x[0]])
    gradients = device.call(neurons.backward, (x, x[0]), x, v, decay)
    assert_same_bits(gradients, [x, np.zeros_like(v), np.zeros_like(decay)])


# Layouts

LAYOUTS = {
    "time last": {"order": (1, 2, 0)},
    "time between": {"order": (2, 0, 1)},
    "gaps": {"steps": (2, 1, 3)},
    "flipped": {"steps": (-1, 1, -1)},
    "time last and flipped": {"order": (1, 2, 0), "steps": (-1, 1, 1)},
    "padded and shifted": {"padding": 3, "shift": 8},
}


@each_direction
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("length", "dtype"), [(4, "f4"), (21, "f4"), (40, "f2"), (10, "f8")])
def test_no_layout_changes_a_bit_or_a_stray_byte(device, layout, length, dtype, reverse):
    """The gradient of the result lies another way than x."""
    shape = length, 3, 43
    arrays = dict(zip(["x", "dy", "h", "decay"], normal(shape, shape, shape[1:], shape[1:], dtype=dtype), strict=True))
    arrays["decay"] = np.tanh(arrays["decay"])

    def both_passes(x, dy, h, decay, y=None, last=None, dx=None, dh=None, ddecay=None):
        results = smoothed(x, h, decay, reverse=reverse, out=(y, last))
        return results + smoothed.backward((dy, None), x, h, decay, reverse=reverse, out=(dx, dh, ddecay))

    expected = dict(zip(["y", "last", "dx", "dh", "ddecay"], device.call(both_passes, **arrays), strict=True))
    arena = Arena()
    places = {}
    for name, array in (arrays | expected).items():
        how = {"order": (1, 0)} if array.ndim == 2 else LAYOUTS[layout]
        places[name] = arena.place(array.shape, dtype, **{} if (name, length) == ("dy", 21) else how)
    memory = upload(device, arena.filled({name: places[name] for name in arrays}, arrays))
    both_passes(**{name: place.over(memory) for name, place in places.items()})
    np.testing.assert_array_equal(download(memory), arena.filled(places, arrays | expected))


def test_results_keep_the_memory_order_of_x():
    (x,) = normal((5, 6, 7))
    spikes, last = neurons(x.T, 0.0, axis=1)
    assert spikes.flags.f_contiguous and last.flags.f_contiguous


@pytest.mark.parametrize("length", [0, 40])
def test_an_out_may_lie_on_an_input_or_across_it(device, length):
    lanes = 3000
    x, h = normal((length + 1, lanes), (lanes + 1,))
    expected = device.call(smoothed, x[:-1], h[:-1])
    library = np if device.name == "cpu" else pytest.importorskip("cupy")
    for shift in 0, 1:
        own_x, own_h = library.array(x), library.array(h)
        outs = own_x[shift:][:length], own_h[shift:][:lanes]
        smoothed(own_x[:-1], own_h[:-1], out=outs)
        assert_same_bits(map(na.to_host, outs), expected)


def test_the_number_of_threads_changes_no_bit():
    numba = pytest.importorskip("numba")
    x, dy, decay = normal((300, 8, 500), (300, 8, 500), (500,))
    call = partial(neurons.backward, (dy, None), x, 0.0, np.tanh(decay))
    expected = call()
    numba.set_num_threads(1)
    try:
        assert_same_bits(call(), expected)
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)


@pytest.mark.huge
@pytest.mark.parametrize("shape", [(5, 2**30), (2**16 + 1, 2**16)], ids=["wide", "long"])
def test_more_elements_than_32_bits_can_count(device, shape):
    library = np if device.name == "cpu" else pytest.importorskip("cupy")
    x = library.zeros(shape, np.float16)
    x[-2, -3] = 1
    y, last = smoothed(x, 0.0)
    assert (library.count_nonzero(y), y[-2, -3], y[-1, -3], last[-3]) == (2, 1, 0.5, 0.5)
    dx, _ = smoothed.backward((x, None), x, last, out=(y, None))
    assert (dx[-1, -3], dx[-2, -3], dx[-3, -3], library.count_nonzero(dx[:, :-3])) == (0, 1, 0.5, 0)
