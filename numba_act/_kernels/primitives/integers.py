"""Index arithmetic and loops for the kernels' IR, written with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def _operator(instruction: str, *leading: str) -> Callable[[Int, Int | int], Int]:
    def apply(self: Int, other: Int | int) -> Int:
        return Int(self.builder, getattr(self.builder, instruction)(*leading, self.value, self.like(other).value))

    return apply


class Int:
    """A signed integer of the kernel, or the result of comparing two."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __floordiv__ = _operator("udiv")
    __and__ = _operator("and_")
    __lt__ = _operator("icmp_signed", "<")
    __gt__ = _operator("icmp_signed", ">")
    equals = _operator("icmp_signed", "==")

    def like(self, other: Int | int) -> Int:
        return other if isinstance(other, Int) else Int(self.builder, self.value.type(other))

    def to(self, kind: ir.IntType) -> Int:
        resize = self.builder.sext if kind.width > self.value.type.width else self.builder.trunc
        return Int(self.builder, resize(self.value, kind))

    def at_most(self, limit: Int | int) -> Int:
        return self.only_if(self < limit, limit)

    def only_if(self, condition: Int, otherwise: Int | int) -> Int:
        return Int(self.builder, self.builder.select(condition.value, self.value, self.like(otherwise).value))

    def pointer(self, kind: ir.Type, space: int = 0) -> ir.Value:
        return self.builder.inttoptr(self.value, kind.as_pointer(space))

    @contextmanager
    def then(self) -> Iterator[None]:
        with self.builder.if_then(self.value):
            yield


class Variables:
    """Values that a loop or a branch updates. LLVM keeps them in registers."""

    def __init__(self, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> None:
        self.builder = builder
        with builder.goto_entry_block():
            self.slots = [builder.alloca(value.type) for value in values]
        self.set(values)

    def get(self) -> list[ir.Value]:
        return [self.builder.load(slot) for slot in self.slots]

    def set(self, values: Sequence[ir.Value]) -> None:
        for slot, value in zip(self.slots, values, strict=True):
            self.builder.store(value, slot)


@contextmanager
def loop(start: Int | int, stop: Int, step: Int | int = 1) -> Iterator[Int]:
    """`for index in range(start, stop, step)`, left as it is: the kernels do their own unrolling."""
    builder, first = stop.builder, stop.like(start)
    entry, body, done = builder.block, builder.append_basic_block("loop"), builder.append_basic_block("done")
    builder.cbranch((first < stop).value, body, done)
    builder.position_at_end(body)
    index = Int(builder, builder.phi(stop.value.type))
    yield index
    following = index + step
    index.value.add_incoming(first.value, entry)
    index.value.add_incoming(following.value, builder.block)
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    itself = ir.values.MDValue(module, [hint], name=str(len(module.metadata)))
    itself.operands = (itself, hint)
    builder.cbranch((following < stop).value, body, done).set_metadata("llvm.loop", itself)
    builder.position_at_end(done)
