"""Operands: the inputs and results that a signature lists."""

from dataclasses import dataclass
from enum import Enum, auto

from .arrays.layout import Shape


class Role(Enum):
    """How an array's shape relates to the shape that a call loops over."""

    FULL = auto()
    BROADCAST = auto()  # as a result, it is the sum over the axes that it would be stretched along
    PACKED = auto()  # several full parts along the call's axis


@dataclass(frozen=True)
class Operand:
    """An input, or a result. A loop that needs to know more of one has a subclass, which its gradient inherits."""

    name: str
    role: Role = Role.FULL
    parts: tuple[int, ...] = (0,)  # in the order that the formula takes them
    interleaved: bool = False  # the parts take turns, instead of lying side by side
    may_be_wider: bool = False  # float32 beside 16-bit data
    may_be_mask: bool = False

    def shape_of_part(self, shape: Shape, axis: int) -> Shape:
        """Given that of the whole array."""
        if len(self.parts) == 1:
            return shape
        sizes = list(shape)
        sizes[axis] //= len(self.parts)
        return tuple(sizes)


X = Operand("x")
