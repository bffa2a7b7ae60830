"""The dtypes that a formula sees. They are labels: a kernel computes in one width, and rounds only at a cast."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.formula import FLOATS, ITEMSIZE
from .expressions import Expression
from .recorder import recorder, refusal

UNSURE = "unsure"  # NumPy and PyTorch differ on it, or it depends on whether an array has any axes

_TENSOR_TYPES = {"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64", "Bool": "bool"}
_TENSOR_TYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}


def dtype_name(dtype: Any) -> str:
    """Of a dtype in any spelling of NumPy's or PyTorch's."""
    if (isinstance(dtype, str) and dtype.startswith("torch.")) or type(dtype).__name__ == "tensortype":
        kind = getattr(dtype, "__name__", dtype).rpartition(".")[2]
        return _TENSOR_TYPES.get(kind.removesuffix("Tensor"), kind)
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in FLOATS:  # NumPy may not have been taught bfloat16
        return dtype
    return np.dtype(dtype).name


def label_of(number: Any) -> str | None:
    """Of an expression or a constant."""
    if type(number) is Expression:
        return number.dtype
    return dtype_name(number.dtype) if hasattr(number, "dtype") else None


def coarse(label: str | None) -> str | None:
    """All that a formula can tell of a label without asking for a dtype."""
    return "float" if label in FLOATS else label


def are_conditions(numbers: Sequence[Any]) -> bool:
    """Whether NumPy and PyTorch would hold a choice among these expressions and constants as a boolean."""
    labels = [label_of(number) for number in numbers if type(number) is not bool]
    return set(labels) == {"bool"}


def _is_python_float(number: Any) -> bool:
    """A parameter that is a number counts as one."""
    if type(number) is Expression:
        return number.position is not None and number.dtype is None
    return isinstance(number, float)


def promoted(numbers: Sequence[Any]) -> str | None:
    """The dtype of a function of these expressions and constants."""
    labels = {label for label in map(label_of, numbers) if label is not None}
    floats = labels - {"bool"}
    if not labels:
        return None
    if not floats and any(_is_python_float(number) for number in numbers):
        return "float32" if recorder().speaks_pytorch else "float64"
    if not floats or not floats <= set(FLOATS):
        return UNSURE
    if len(floats) == 1:
        return floats.pop()
    widest = max(floats, key=ITEMSIZE.__getitem__)
    if ITEMSIZE[widest] == 2:
        return "float32"
    # An array with no axes does not widen a tensor. What is made from the first input has every axis.
    has_axes = any(type(number) is Expression and number.dtype == widest and 0 in number.reads for number in numbers)
    return widest if has_axes else UNSURE


def asked(label: str | None) -> str:
    """For a formula that makes use of a dtype, and so is recorded for each. A number counts as the first input."""
    recorder().read_dtypes = True
    if label == UNSURE:
        raise refusal(
            "it needs the dtype of a value that mixes several, which depends on the library and the shapes",
            "Use an input's dtype, or cast that value first",
        )
    return label or recorder().lead_dtype


def dtype_object(name: str) -> Any:
    return getattr(sys.modules["torch"], name) if recorder().speaks_pytorch else Dtype(name)


class Dtype:
    """NumPy's dtype, which also equals PyTorch's of that name. It has no hash, since theirs differ."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)

        self.dtype = self.__numpy_dtype__ = np.dtype(name)  # where NumPy looks
        self.is_floating_point = name in FLOATS

    def __eq__(self, other: object) -> bool:
        try:
            return other is not None and self.dtype.name == dtype_name(other)
        except TypeError:
            return False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.dtype, name)
        return SCALAR_TYPES.get(found, found) if name == "type" else found

    def __repr__(self) -> str:
        return str(self.dtype)


SCALAR_TYPES: dict[type, type] = {}  # what a formula sees in the place of `float` and NumPy's floats
