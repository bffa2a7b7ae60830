"""A vector that holds a tail takes a path of its own, so that the others pay nothing for it. The bits are the same.

Some functions have a quicker way to their centre, and only a vector with a lane beyond that computes the whole
formula. And a multiplication that meets a subnormal costs up to 150 cycles, so a vector with a tiny tail in it, as in
dy times a vanishing slope, multiplies in float64, where the product is exact.
"""

from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from ..._graph.accuracy import DOUBLE, SINGLE
from ..._graph.real import Real, walk
from ..._graph.usual import general_path, ordinary_path, usual_path
from .arithmetic import Values
from .bridge import INT32, call_named, either, mangled
from .cpu_arithmetic import CpuEmitter

_AT_LEAST_TWO = 1 << 30  # the exponent's top bit; a scaled tail that has it stands for 2**-63 or more
_MOST_NODES = 16  # after the tails, since each is emitted twice for each of four registers
_MOST_NODES_FOR_ONE_REGISTER = 4 * _MOST_NODES


class _WithoutTinyTails(CpuEmitter):
    """No result is subnormal, so scaling down only subtracts from the exponent."""

    def unscale(self, x: ir.Value, sign: ir.Value) -> ir.Value:
        return self.without_headroom(self.bits(x), SINGLE)


class _WithTinyTails(CpuEmitter):
    """It multiplies in float64."""

    def emit(self, kind: str, *operands: ir.Value) -> ir.Value:
        if kind != "mul":
            return super().emit(kind, *operands)
        exact = self.builder.fmul(*map(self.convert, operands))
        return self.convert(self.intrinsic("arithmetic.fence", exact))  # or LLVM would narrow it again


def _worth_two_paths(ending: dict[bytes, Real], tails: Sequence[Real], most_nodes: int) -> bool:
    """The ending is short, is in float32 and multiplies, and every tail is known before it starts."""
    return (
        len(ending) <= most_nodes
        and all(node.width is not DOUBLE for node in ending.values())
        and any(node.kind == "mul" for node in ending.values())
        and all(tail.key not in ending for tail in tails)
    )


def _any_tiny(emitter: CpuEmitter, tails: Sequence[ir.Value]) -> ir.Value:
    builder = emitter.builder
    lacking = builder.not_(reduce(builder.and_, map(emitter.bits, tails)))  # the bits that some tail lacks
    in_some_lane = call_named(builder, f"llvm.vector.reduce.or.{mangled(lacking.type)}", INT32, lacking)
    return builder.icmp_signed("!=", emitter.integer("and_", in_some_lane, _AT_LEAST_TWO), INT32(0))


def evaluate_around_tails(
    emitter: CpuEmitter, roots: Sequence[Real], values: Values, most_nodes: int = _MOST_NODES
) -> list[ir.Value]:
    """`emitter.evaluate`, with two paths for the ending, which is all that follows from the tails."""
    nodes = list(walk(roots, values))
    ending: dict[bytes, Real] = {}
    for node in nodes:
        if node.kind == "unscale" or any(operand.key in ending for operand in node.operands):
            ending[node.key] = node
    tails = [node.operands[0] for node in ending.values() if node.kind == "unscale"]
    if not _worth_two_paths(ending, tails, most_nodes):
        return emitter.evaluate(roots, values)

    emitter.evaluate([node for node in nodes if node.key not in ending], values)
    builder = emitter.builder
    return either(
        builder,
        _any_tiny(emitter, emitter.evaluate(tails, values)),
        lambda: _WithTinyTails(builder, emitter.lanes).evaluate(roots, dict(values)),
        lambda: _WithoutTinyTails(builder, emitter.lanes).evaluate(roots, dict(values)),
    )


def in_every_lane(builder: ir.IRBuilder, truths: ir.Value) -> ir.Value:
    return call_named(builder, f"llvm.vector.reduce.and.{mangled(truths.type)}", truths.type.element, truths)


def evaluate_usual_path_first(emitter: CpuEmitter, roots: Sequence[Real], values: Values) -> list[ir.Value]:
    """`emitter.evaluate`, which skips what is unusual or extraordinary unless some lane needs it."""
    ordinary, is_ordinary = ordinary_path(roots)
    if is_ordinary is None:
        return _evaluate_centres_first(emitter, roots, values)
    results = _evaluate_centres_first(emitter, ordinary, values)
    builder = emitter.builder
    (ordinary_lanes,) = emitter.evaluate([is_ordinary], values)
    needs_care = builder.not_(in_every_lane(builder, ordinary_lanes))
    return either(builder, needs_care, lambda: emitter.evaluate(roots, dict(values)), lambda: results)


def _evaluate_centres_first(emitter: CpuEmitter, roots: Sequence[Real], values: Values) -> list[ir.Value]:
    _, is_usual = usual_path(roots)
    if is_usual is None:
        return emitter.evaluate(roots, values)

    # A centre that has the whole formula's bits is not worth a branch here.
    general = general_path(roots)
    usual, is_usual = usual_path(general)

    def everything() -> list[ir.Value]:
        return evaluate_around_tails(emitter, general, dict(values), _MOST_NODES_FOR_ONE_REGISTER)

    if is_usual is None:
        return everything()
    builder = emitter.builder
    *results, usual_lanes = emitter.evaluate([*usual, is_usual], values)
    return either(builder, builder.not_(in_every_lane(builder, usual_lanes)), everything, lambda: results)
