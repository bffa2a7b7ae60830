"""A traced function with the dtypes of its operands: all that a kernel knows about an op."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from hashlib import blake2b
from itertools import accumulate, islice
from typing import TypeVar

from .accuracy import DOUBLE, Width, carrier
from .primitives import PRIMITIVES
from .real import BRANCH, Real, argument, as_real, convert, walk
from .reductions import varying
from .usual import ordinary_path, usual_path

Item = TypeVar("Item")

ITEMSIZE = {"bool": 1, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
ITEMSIZE |= {f"int{8 * size}": size for size in (1, 2, 4, 8)}
ITEMSIZE |= {f"uint{8 * size}": size for size in (1, 2, 4, 8)}
FLOATS = ("bfloat16", "float16", "float32", "float64")

# The interleaved parts of a packed array can be one operand, whose item holds an element of each: "float32 2".
_WIDEST_ITEM = 8  # bytes, which is the most that one lane of a vector holds
WOVEN = {f"{dtype} {n}": (dtype, n) for dtype in FLOATS for n in (2, 4) if n * ITEMSIZE[dtype] <= _WIDEST_ITEM}
ITEMSIZE |= {name: n * ITEMSIZE[dtype] for name, (dtype, n) in WOVEN.items()}


def unwoven(dtype: str) -> tuple[str, int]:
    """The dtype of an item's elements, and their number."""
    return WOVEN.get(dtype, (dtype, 1))


@dataclass(frozen=True, eq=False)
class Formula:
    """A graph from inputs and parameters to outputs. An operand is an array that holds some inputs or outputs.

    Its properties walk the graph. So its variants are cached, and a plan for a new shape finds those worked out.
    """

    name: str
    inputs: tuple[Real, ...]
    parameters: tuple[Real, ...]
    outputs: tuple[Real, ...]
    dtypes: tuple[str, ...]  # of the operands that hold the inputs, then of those that take the outputs

    @cached_property
    def digest(self) -> str:
        nodes = (*self.inputs, *self.parameters, *self.outputs)
        return blake2b(b"".join(node.key for node in nodes) + repr(self.dtypes).encode(), digest_size=16).hexdigest()

    @cached_property
    def reads(self) -> int:
        """How many operands hold the inputs."""
        elements = [unwoven(dtype)[1] for dtype in self.dtypes]
        starts = [0, *accumulate(elements)]
        return starts.index(len(self.inputs))

    def width_of(self, operand: int) -> Width:
        """That in which an operand is loaded. Scratch memory may be wider than the rest."""
        return DOUBLE if self.dtypes[operand] == "float64" else self.inputs[0].width

    def by_operand(self, outputs: Iterable[Item]) -> dict[int, list[Item]]:
        """Something for each output, grouped by the operands that take them."""
        rest = iter(outputs)
        grouped = {}
        for operand in range(self.reads, len(self.dtypes)):
            _, elements = unwoven(self.dtypes[operand])
            grouped[operand] = list(islice(rest, elements))
        return grouped

    @cached_property
    def itemsizes(self) -> tuple[int, ...]:
        return tuple(ITEMSIZE[dtype] for dtype in self.dtypes)

    @cached_property
    def cost(self) -> int:
        """About how many instructions an element takes, counting float64 ones twice."""
        return sum(PRIMITIVES[node.kind].cost * (2 if node.width is DOUBLE else 1) for node in self._usual_nodes)

    @cached_property
    def uses_float64(self) -> bool:
        """A careful arm, which is hardly ever taken, does not count."""
        ordinary, _ = ordinary_path(self.outputs)
        return any(node.width is DOUBLE for node in walk(ordinary))

    @cached_property
    def slow_steps(self) -> int:
        """How many divisions and square roots an element takes. Those of parameters alone come before the loop."""
        of_an_element = varying(self._usual_nodes, {node.key for node in self.inputs})
        return sum(PRIMITIVES[node.kind].slow for node in self._usual_nodes if node.key in of_an_element)

    @cached_property
    def _usual_nodes(self) -> list[Real]:
        usual, _ = usual_path(self.outputs)
        return list(walk(usual))

    @cached_property
    def has_careful_arm(self) -> bool:
        """Whether an element may be extraordinary."""
        _, is_ordinary = ordinary_path(self.outputs)
        return is_ordinary is not None

    @cached_property
    def branch(self) -> Real | None:
        """The condition that is `worth_a_branch`, if there is one and no element can change it."""
        input_keys = {node.key for node in self.inputs}
        for node in walk(self.outputs):
            if node.detail == BRANCH and input_keys.isdisjoint(part.key for part in walk([node])):
                return node
        return None

    @cache  # noqa: B019
    def reading(self, order: tuple[int, ...]) -> Formula:
        """With its inputs, each an operand of its own, in another order."""
        inputs = tuple(self.inputs[k] for k in order)
        dtypes = tuple(self.dtypes[k] for k in order)
        return replace(self, inputs=inputs, dtypes=dtypes + self.dtypes[self.reads :])

    @cache  # noqa: B019
    def writing(self, operands: tuple[int, ...]) -> Formula:
        """With only the outputs that these operands take."""
        taken = self.by_operand(self.outputs)
        outputs = tuple(output for k in operands for output in taken[k])
        dtypes = tuple(self.dtypes[k] for k in operands)
        return replace(self, outputs=outputs, dtypes=self.dtypes[: self.reads] + dtypes)

    def of_operands(self, first: int, stop: int) -> Formula:
        """With only these operands, none of them woven. It serves to load or store them, and cannot be computed."""
        outputs = self.outputs[max(first - self.reads, 0) : max(stop - self.reads, 0)]
        return Formula(self.name, self.inputs[first:stop], (), outputs, self.dtypes[first:stop])

    @cache  # noqa: B019
    def storing_last_as(self, dtype: str, count: int) -> Formula:
        """With another dtype for its last `count` operands."""
        return replace(self, dtypes=self.dtypes[: len(self.dtypes) - count] + (dtype,) * count)


@cache
def copying(source: str, target: str) -> Formula:
    x = argument("x", carrier(source))
    return Formula("copy", (x,), (), (convert(x, carrier(target)),), (source, target))


@cache
def zeroing(dtype: str) -> Formula:
    copy = copying(dtype, dtype)
    zero = as_real(0, like=copy.outputs[0])
    return replace(copy, outputs=(zero,))
