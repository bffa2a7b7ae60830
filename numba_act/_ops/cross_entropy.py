"""cross_entropy: the loss of a classifier, straight from its logits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._api.row_signatures import as_result, in_working_width
from .._api.sorting import Sorted, sorted_by
from .._definitions.definition import Definition
from .._definitions.parameters import real_scalar, whole_number
from .._dispatch.checks import check_axis
from .._dispatch.loops.labelled import LABELLED, MOST_CLASSES
from .._dispatch.operands import Discrete, Operand, Role
from .._dispatch.signature import Resumption, Signature
from .._dispatch.steps import root
from .._graph.accuracy import SMALLEST_EPSILON
from .._graph.arms import choice, detached
from .._graph.folds import lost_or_zero
from .._graph.real import Real, as_real, convert, fma, where
from .._graph.reductions import column, exact_row_sum, row_length, row_sum
from .._graph.rules import differentiated_as
from .._math.statistics import Exponentials, exponentials_beside, mean, per_element

_LOGITS = Operand("logits")
_LABELS = Operand("labels", lacks_axes=True, discrete=Discrete.LABELS)
_LOSS = Operand("loss", lacks_axes=True, may_be_wider=True, is_wider=True)
_STATISTICS = (replace(_LOSS, name="shift"), replace(_LOSS, name="total"))


def _mean_gap(x: Real, top: Real) -> Real:
    """mean(top - x), which keeps its digits where the logits are large beside their spread."""
    high, low = exact_row_sum(x)
    gap = per_element(fma(top, row_length(), -high) - lost_or_zero(low), row_length())
    return differentiated_as(gap, lambda: top - mean(x))


def _at_label(x: Real, label: Real) -> Real:
    return row_sum(where(column() == label, x, 0))


def _powers(x: Real, label: Real) -> Exponentials:
    """A loss near 0 is the sum of the other classes' terms, so those are added up apart."""
    return exponentials_beside(_at_label(x, label), where(column() == label, -math.inf, x))


def _loss(x: Real, label: Real, ignore_index: Real, smoothing: Real | None, powers: Exponentials) -> Real:
    gap = powers.shift - _at_label(x, label)
    if smoothing is not None:
        gap = where(smoothing == 1, 0, (1 - smoothing) * gap) + smoothing * _mean_gap(x, powers.shift)
    loss = powers.logarithm(x, gap)
    is_a_class = (label >= 0) & (label < row_length())
    return choice(label == ignore_index, 0, where(is_a_class, loss, math.nan))


def _signature(name: str, *, smooths: bool) -> Signature:
    """Autograd keeps two numbers for each row, so that the backward pass reads the logits only once."""

    def results(parameters: Sequence[Real], logits: Real, labels: Real, *statistics: Real) -> list[Real]:
        x, label, ignore_index, smoothing, *saved = in_working_width(logits, labels, *parameters, *statistics)
        powers = Exponentials(detached(saved[0]), saved[1], as_real(0, like=x)) if saved else _powers(x, label)
        loss = _loss(x, label, ignore_index, smoothing if smooths else None, powers)
        return [
            as_result(loss, logits),
            convert(powers.shift, logits.width),
            convert(powers.high + powers.low, logits.width),
        ]

    def only_the_loss(_: int, parameters: Sequence[Real], *inputs: Real) -> list[Real]:
        return results(parameters, *inputs)[:1]

    plain = Signature(name, (_LOGITS, _LABELS), (_LOSS,), only_the_loss, takes_op=False, loop=LABELLED)
    saving = Signature(
        f"{name}_saving",
        plain.inputs,
        (_LOSS, *_STATISTICS),
        lambda _, *rest: results(*rest),
        takes_op=False,
        loop=LABELLED,
    )
    saved = [replace(each, role=Role.BROADCAST) for each in _STATISTICS]
    resumed = replace(plain, name=f"{name}_resumed", inputs=(*plain.inputs, *saved))
    return root(replace(plain, resumption=Resumption(root(saving), root(resumed))))


_PLAIN = _signature("cross_entropy", smooths=False)
_SMOOTHED = _signature("smoothed_cross_entropy", smooths=True)
_DEFAULTS = {"ignore_index": -100.0, "label_smoothing": 0.0}
_CROSS_ENTROPY = Definition(105, "cross_entropy", _loss, defaults=_DEFAULTS, smallest_parameter=SMALLEST_EPSILON)


@sorted_by(_CROSS_ENTROPY, _PLAIN)
def cross_entropy(
    logits: Any, labels: Any, axis: Any = -1, ignore_index: Any = -100, label_smoothing: Any = 0.0
) -> Sorted:
    """One loss for each row: -log_softmax(logits) at its label.

    The labels are integers, shaped as logits without the axis. A row whose label is `ignore_index` has loss 0 and
    gradient 0. The loss of 16-bit logits is float32.

    >>> logits, labels = np.random.rand(3, 8), np.array([5, 0, -100])
    >>> loss = na.cross_entropy(logits, labels)
    >>> dlogits = na.cross_entropy.backward(np.ones_like(loss), logits, labels)
    """
    ignore_index = whole_number("ignore_index", ignore_index)
    if abs(ignore_index) > MOST_CLASSES:
        raise ValueError(f"ignore_index is {ignore_index}; it must be within ±{MOST_CLASSES}")
    smoothing = real_scalar("label_smoothing", label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing is {smoothing}; it must be from 0 to 1")
    if type(labels) is int:  # which would otherwise take the logits' dtype
        labels = np.asarray(labels)
    signature = _SMOOTHED if smoothing else _PLAIN
    return signature, _CROSS_ENTROPY, (logits, labels), (float(ignore_index), smoothing), check_axis(axis)
