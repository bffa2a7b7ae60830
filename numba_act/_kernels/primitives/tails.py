"""Keeps subnormals out of a product with a tail, such as dy times a vanishing slope.

A multiplication that meets a subnormal costs up to 150 cycles. So a vector with a tiny tail in it takes a path of its
own, which multiplies in float64. That product is exact, so both paths round to the same bits.
"""

from collections.abc import Sequence
from functools import partial, reduce

from llvmlite import ir

from ..._graph.accuracy import DOUBLE, SINGLE
from ..._graph.real import Real, walk
from .arithmetic import Values
from .bridge import INT32, call_named, either, mangled
from .cpu_arithmetic import CpuEmitter

_AT_LEAST_TWO = 1 << 30  # the exponent's top bit; a scaled tail that has it stands for 2**-63 or more
_MOST_NODES = 16  # after the tails, since each is emitted twice


class _Ordinary(CpuEmitter):
    def unscale(self, x: ir.Value, sign: ir.Value) -> ir.Value:
        return self.without_headroom(self.bits(x), SINGLE)


class _Tiny(CpuEmitter):
    def emit(self, kind: str, *operands: ir.Value) -> ir.Value:
        if kind != "mul":
            return super().emit(kind, *operands)
        exact = self.builder.fmul(*map(self.convert, operands))
        return self.convert(self.intrinsic("arithmetic.fence", exact))  # or LLVM would narrow it again


def _worth_two_paths(ending: dict[bytes, Real], tails: Sequence[Real]) -> bool:
    """The ending is short, is in float32 and multiplies, and every tail is known before it starts."""
    return (
        len(ending) <= _MOST_NODES
        and all(node.width is not DOUBLE for node in ending.values())
        and any(node.kind == "mul" for node in ending.values())
        and all(tail.key not in ending for tail in tails)
    )


def _any_tiny(emitter: CpuEmitter, tails: Sequence[ir.Value]) -> ir.Value:
    builder = emitter.builder
    lacking = builder.not_(reduce(builder.and_, map(emitter.bits, tails)))
    in_some_lane = call_named(builder, f"llvm.vector.reduce.or.{mangled(lacking.type)}", INT32, lacking)
    return builder.icmp_signed("!=", emitter.integer("and_", in_some_lane, _AT_LEAST_TWO), INT32(0))


def evaluate_around_tails(emitter: CpuEmitter, roots: Sequence[Real], values: Values) -> list[ir.Value]:
    """`emitter.evaluate`, with two paths for the ending, which is all that follows from the tails."""
    builder, nodes = emitter.builder, list(walk(roots, values))
    ending: dict[bytes, Real] = {}
    for node in nodes:
        if node.kind == "unscale" or any(operand.key in ending for operand in node.operands):
            ending[node.key] = node
    tails = [node.operands[0] for node in ending.values() if node.kind == "unscale"]
    if not _worth_two_paths(ending, tails):
        return emitter.evaluate(roots, values)

    emitter.evaluate([node for node in nodes if node.key not in ending], values)
    paths = (partial(path(builder, emitter.lanes).evaluate, roots, dict(values)) for path in (_Tiny, _Ordinary))
    return either(builder, _any_tiny(emitter, emitter.evaluate(tails, values)), *paths)
