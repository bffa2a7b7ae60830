"""Users' ops of several arrays, and what they compute in float64."""

import numpy as np

import numba_act as na


@na.activation
def lstm_cell(i, f, g, o, c):
    c = na.sigmoid(f) * c + na.sigmoid(i) * na.tanh(g)
    return na.sigmoid(o) * na.tanh(c), c


@na.activation
def affine(x, gain, shift, token, scalar=1.0):
    """On small integers, every product and sum of this is exact."""
    return x * gain + shift, x * token + scalar * x * x


@na.activation
def masked(x, keep, fill=0.0):
    return x * x if keep else fill


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def exact_lstm(dh, dc, *inputs):
    """The two results, and then the five gradients."""
    i, f, g, o, c = (np.asarray(x, np.float64) for x in inputs)
    i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
    state = f * c + i * g
    squashed, dh = np.tanh(state), np.asarray(dh, np.float64)
    d = np.asarray(dc, np.float64) + dh * o * (1 - squashed**2)
    gradients = d * g * i * (1 - i), d * c * f * (1 - f), d * i * (1 - g * g), dh * squashed * o * (1 - o), d * f
    return (o * squashed, state), gradients


def small_integers(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.integers(-3, 4, shape), dtype) for shape in shapes]


def summed_to(terms, like):
    terms = np.asarray(terms, np.float64)
    terms = terms.sum(tuple(range(terms.ndim - np.ndim(like))))
    return terms.sum(tuple(k for k, size in enumerate(np.shape(like)) if size == 1), keepdims=True)


def exact_affine_gradients(first, second, *inputs):
    x, gain, _, token, scalar = (np.asarray(each, np.float64) for each in inputs)
    first, second = (np.broadcast_to(np.asarray(dy, np.float64), x.shape) for dy in (first, second))
    terms = first * gain + second * (token + 2 * scalar * x), first * x, first, second * x, second * x * x
    return [np.asarray(summed_to(term, like)).astype(like.dtype) for term, like in zip(terms, inputs, strict=True)]


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
