"""Operands: the inputs and results that a signature lists."""

from dataclasses import dataclass
from enum import Enum, auto

from .arrays.layout import Axes, Shape, listed


class Role(Enum):
    """How an array's shape relates to the shape that a call loops over."""

    FULL = auto()
    BROADCAST = auto()  # as a result, it is the sum over the axes that it would be stretched along
    PACKED = auto()  # several full parts along the call's axis


class Discrete(Enum):
    """What an input must hold, in the words of the error if it does not."""

    MASK = "booleans"
    LABELS = "integers"

    def allows(self, dtype: str) -> bool:
        return dtype == "bool" if self is Discrete.MASK else "int" in dtype


@dataclass(frozen=True)
class Operand:
    """An input, or a result. A loop that needs to know more of one has a subclass, which its gradient inherits."""

    name: str
    role: Role = Role.FULL
    parts: tuple[int, ...] = (0,)  # in the order that the formula takes them
    interleaved: bool = False  # the parts take turns, instead of lying side by side
    per_row: bool = False  # it has length 1 along the call's axes
    lacks_axes: bool = False  # it does not have those axes at all
    may_be_wider: bool = False  # float32 beside 16-bit data
    is_wider: bool = False  # as a result, it is float32 beside 16-bit data
    may_be_mask: bool = False
    discrete: Discrete | None = None  # such an input has no gradient

    def shape_of_part(self, shape: Shape, axis: Axes) -> Shape:
        """Given that of the whole array."""
        if len(self.parts) == 1:
            return shape
        (split_axis,) = listed(axis)
        sizes = list(shape)
        sizes[split_axis] //= len(self.parts)
        return tuple(sizes)

    def lacked(self, axis: Axes, rank: int) -> tuple[int, ...]:
        """The axes that it lacks, of a lead with this many. They count from 0."""
        return numbered(axis, rank) if self.lacks_axes else ()

    def largest_shape(self, looped: Shape, axis: Axes) -> Shape:
        """Its shape if it is not broadcast, in a loop over this one. The sizes may be symbolic."""
        sizes = list(looped)
        if len(self.parts) > 1:
            (split_axis,) = listed(axis)
            sizes[split_axis] *= len(self.parts)
        if self.per_row:
            for k in numbered(axis, len(looped)):
                sizes[k] = 1
        lacked = self.lacked(axis, len(looped))
        return tuple([size for k, size in enumerate(sizes) if k not in lacked])


def numbered(axis: Axes, rank: int) -> tuple[int, ...]:
    """The axes, counted from 0. An array with none is one row of one element, whatever axis is named."""
    return tuple([k % rank for k in listed(axis)]) if rank else ()


X = Operand("x")
