"""Exact values of the ops along a row, with the size at which each one's error is measured.

They are worked out in NumPy's long double, straight from the definitions, and share no code with the kernels.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Axes = int | tuple[int, ...]


class Reference(NamedTuple):
    """A result may be off by `ulps` units in the last place of `size`."""

    exact: np.ndarray
    size: np.ndarray
    ulps: Any


def wide(array: ArrayLike) -> np.ndarray:
    return np.asarray(array).astype(np.float64).astype(np.longdouble)


def rms_norm(x: ArrayLike, weight: ArrayLike = 1, epsilon: float = 1e-6, axis: Axes = -1) -> Reference:
    x = wide(x)
    exact = x / np.sqrt(np.mean(x * x, axis, keepdims=True) + epsilon) * wide(weight)
    return Reference(exact, abs(exact), 8)


def standardised(x: np.ndarray, epsilon: float, axis: Axes) -> tuple[np.ndarray, np.ndarray]:
    """The standard scores, and what the deviations were divided by. Taking the maximum off first is exact enough."""
    x = x - x.max(axis, keepdims=True)
    deviations = x - x.mean(axis, keepdims=True)
    spread = np.sqrt(np.mean(deviations * deviations, axis, keepdims=True) + epsilon)
    return deviations / spread, spread


def _scaled_and_shifted(scores: np.ndarray, weight: ArrayLike, bias: ArrayLike) -> Reference:
    exact = scores * wide(weight) + wide(bias)
    return Reference(exact, np.maximum(abs(exact), abs(wide(weight)) + abs(wide(bias))), 16)


def layer_norm(
    x: ArrayLike, weight: ArrayLike = 1, bias: ArrayLike = 0, epsilon: float = 1e-5, axis: Axes = -1
) -> Reference:
    scores, _ = standardised(wide(x), epsilon, axis)
    return _scaled_and_shifted(scores, weight, bias)


def group_norm(
    x: ArrayLike, groups: int, weight: ArrayLike = 1, bias: ArrayLike = 0, epsilon: float = 1e-5
) -> Reference:
    x = wide(x)
    scores, _ = standardised(x.reshape(len(x), groups, -1), epsilon, -1)
    along_channels = (-1,) + (1,) * (x.ndim - 2)
    return _scaled_and_shifted(
        scores.reshape(x.shape), np.reshape(weight, along_channels), np.reshape(bias, along_channels)
    )


def _shifted(x: ArrayLike, axis: Axes, scale: ArrayLike, mask: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """x · scale less its maximum, and -inf where it is masked; and the logarithm of its sum of exponentials."""
    scaled = np.where(mask, wide(x) * wide(scale), -np.inf)
    with np.errstate(invalid="ignore", divide="ignore"):
        shifted = np.where(mask, scaled - scaled.max(axis, keepdims=True), -np.inf)
        others = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis, keepdims=True)
        return shifted, np.log1p(others + ((shifted == 0).sum(axis, keepdims=True) - 1))


def softmax(x: ArrayLike, axis: int = -1, scale: ArrayLike = 1, mask: ArrayLike = True) -> Reference:
    shifted, _ = _shifted(x, axis, scale, mask)
    exact = np.exp(log_softmax(x, axis, scale, mask).exact)
    return Reference(exact, exact, 8 + np.log2(shifted.shape[axis]) - np.where(np.isinf(shifted), 0, shifted))


def log_softmax(x: ArrayLike, axis: int = -1, scale: ArrayLike = 1, mask: ArrayLike = True) -> Reference:
    shifted, logarithm = _shifted(x, axis, scale, mask)
    with np.errstate(invalid="ignore"):
        exact = np.where(mask, shifted - logarithm, -np.inf)
    return Reference(exact, np.maximum(-exact, 1), 8)


def logsumexp(x: ArrayLike, axis: Axes = -1, keepdims: bool = False) -> Reference:
    top = wide(x).max(axis, keepdims=True)
    _, logarithm = _shifted(x, axis, 1, True)
    exact = np.where(np.isinf(top), top, top + logarithm)
    if not keepdims:
        exact = exact.squeeze(axis)
    return Reference(exact, np.maximum(abs(exact), 1), 8)


def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, axis: int = -1, ignore_index: int = -100, label_smoothing: float = 0.0
) -> Reference:
    surprises = -log_softmax(logits, axis).exact
    is_ignored = np.asarray(labels) == ignore_index
    picks = np.expand_dims(np.where(is_ignored, 0, labels).astype(np.int64), axis)
    exact = np.take_along_axis(surprises, picks, axis).squeeze(axis)
    if label_smoothing:
        exact = (1 - label_smoothing) * exact + label_smoothing * surprises.mean(axis)
    exact = np.where(is_ignored, 0, exact)
    return Reference(exact, np.maximum(exact, 1), 8)


def turned(x: np.ndarray, interleaved: bool) -> np.ndarray:
    if interleaved:
        return np.stack([-x[..., 1::2], x[..., 0::2]], -1).reshape(x.shape)
    first, second = np.split(x, 2, -1)
    return np.concatenate([-second, first], -1)


def rotary(x: ArrayLike, cos: ArrayLike, sin: ArrayLike, interleaved: bool = False) -> Reference:
    straight = wide(x) * wide(cos)
    across = turned(wide(x), interleaved) * wide(sin)
    return Reference(straight + across, abs(straight) + abs(across), 2)
