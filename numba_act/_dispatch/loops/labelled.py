"""The loop over rows that each have a label, which names one of their columns."""

import struct
from types import SimpleNamespace

import numpy as np

from ..._graph.accuracy import DOUBLE
from ..._graph.formula import Formula
from ..arrays.layout import listed
from ..operands import Discrete
from ..planner import Planner
from .rows import Rows

MOST_CLASSES = 1 << 24  # a kernel counts columns in float32


class Labelled(Rows):
    """A kernel compares each column with the label, and so never reads memory at one.

    The formula's first parameter is the label that marks a row to ignore.
    """

    why_not_on_scalars = "takes integer labels"

    def plan(self, planner: Planner, formula: Formula) -> None:
        _add_check_of_labels(planner, formula)
        super().plan(planner, formula)

    def plan_for_no_elements(self, planner: Planner, formula: Formula) -> None:
        _add_check_of_labels(planner, formula)
        super().plan_for_no_elements(planner, formula)


def _add_check_of_labels(planner: Planner, formula: Formula) -> None:
    """On the CPU alone, since we do not wait for a GPU."""
    classes = planner.shape[listed(planner.axis)[0]] if planner.shape else 1
    if classes > MOST_CLASSES:
        raise ValueError(f"logits has {classes} classes; the most is {MOST_CLASSES}")
    view = next(view for view in planner.reads if planner.operands[view.array].discrete is Discrete.LABELS)
    layout = planner.layouts[view.array]
    if planner.is_on_gpu or 0 in layout.shape:
        return
    interface = {"shape": layout.shape, "strides": layout.strides, "typestr": np.dtype(layout.dtype).str, "version": 3}
    first_parameter = struct.Struct("d" if formula.parameters[0].width is DOUBLE else "f")

    def check(addresses: list[int], parameters: bytes, stream: int) -> None:
        labels = np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (addresses[0], True)}))
        (ignored,) = first_parameter.unpack_from(parameters)
        is_wrong = ((labels < 0) | (labels >= classes)) & (labels != ignored)
        if is_wrong.any():
            allowed = f"from 0 to {classes - 1}, or the ignore_index, {int(ignored)}"
            raise ValueError(f"labels has the value {labels[is_wrong][0]}; each must be {allowed}")

    planner.add(check, [view])


LABELLED = Labelled()
