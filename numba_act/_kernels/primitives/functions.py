"""A formula as a function that compiled code calls, on a number or on a vector of them."""

from collections.abc import Callable, Sequence
from functools import reduce

from llvmlite import ir

from ..._graph.formula import Formula
from ..._graph.real import Real, argument, walk
from ..._graph.usual import ordinary_path, usual_path
from .arithmetic import Emitter, Values, bind, stored_type
from .bridge import BIT, INT64, Nest, Primitive, either, is_for_cuda, nested, primitive
from .cpu_arithmetic import CpuEmitter
from .cuda_arithmetic import CudaEmitter
from .rare_calls import call_whole
from .tails import evaluate_around_tails, evaluate_usual_path_first, in_every_lane

_TRUE = BIT(True)


def emitter_for(builder: ir.IRBuilder, lanes: int | None = None) -> Emitter:
    return CudaEmitter(builder, lanes) if is_for_cuda(builder) else CpuEmitter(builder, lanes)


def _parameters(emitter: Emitter, formula: Formula, given: Sequence[ir.Value]) -> Values:
    """One that comes as a word has its bits in that word's low end."""

    def parameter(node: Real, value: ir.Value) -> ir.Value:
        if value.type != INT64:
            return value
        bits = emitter.builder.trunc(value, ir.IntType(node.width.size))
        number = emitter.builder.bitcast(bits, stored_type(node.width.dtype))
        return emitter.splat(number) if emitter.lanes else number

    return bind(formula.parameters, list(map(parameter, formula.parameters, given)))


def _known_at_first(
    emitter: Emitter, formula: Formula, parameters: Sequence[ir.Value], shortcut: bool | None
) -> Values:
    """The parameters; and the outcome of `shortcut_test`, if the caller has already branched on it."""
    known = _parameters(emitter, formula, parameters)
    if formula.branch is not None and shortcut is not None:
        known[formula.branch.key] = emitter.literal(emitter.many(BIT), shortcut)
    return known


def shortcut_test(formula: Formula) -> Primitive:
    """`function(parameters)`: whether the formula's condition that is worth a branch holds."""

    def test(builder: ir.IRBuilder, parameters: list[ir.Value]) -> ir.Value:
        assert formula.branch is not None
        emitter = emitter_for(builder)
        (holds,) = emitter.evaluate([formula.branch], _parameters(emitter, formula, parameters))
        return holds

    return primitive(test)


def on_values(function: Callable[..., Nest]) -> Primitive:
    """A function of `Real`s as one of numbers, or of a CPU's vectors. Both take and give any nest of tuples."""

    def apply(builder: ir.IRBuilder, *arguments: Nest) -> Nest:
        values: Values = {}

        def as_real(value: ir.Value) -> Real:
            node = argument(str(len(values)), Emitter(builder).width_of(value))
            values[node.key] = value
            return node

        results = function(*nested(as_real, arguments))
        kind = next(iter(values.values())).type
        emitter = emitter_for(builder, kind.count if isinstance(kind, ir.VectorType) else None)
        return nested(lambda node: emitter.evaluate([node], values)[0], results)

    return primitive(apply)


# On the CPU, a vector is one of LLVM's.


def on_cpu_vectors(formula: Formula, *, shortcut: bool | None = None) -> Primitive:
    """`function(inputs, parameters)`, from a vector for each input to a vector for each output."""

    def function(builder: ir.IRBuilder, inputs: list[ir.Value], parameters: list[ir.Value]) -> list[ir.Value]:
        emitter = CpuEmitter(builder, inputs[0].type.count)
        known = _known_at_first(emitter, formula, parameters, shortcut) | bind(formula.inputs, inputs)
        return evaluate_usual_path_first(emitter, formula.outputs, known)

    return primitive(function)


def on_several_registers(formula: Formula) -> Primitive:
    """As `on_cpu_vectors`, for a main loop that cannot break off. Its wide vectors repay a branch to any centre."""

    def function(builder: ir.IRBuilder, inputs: list[ir.Value], parameters: list[ir.Value]) -> list[ir.Value]:
        emitter = CpuEmitter(builder, inputs[0].type.count)
        known = _known_at_first(emitter, formula, parameters, shortcut=None) | bind(formula.inputs, inputs)
        usual, is_usual = usual_path(formula.outputs)
        results = evaluate_around_tails(emitter, usual, known)
        if is_usual is None:
            return results
        (usual_lanes,) = emitter.evaluate([is_usual], known)
        is_rare = builder.not_(in_every_lane(builder, usual_lanes))
        return either(builder, is_rare, lambda: emitter.evaluate(formula.outputs, dict(known)), lambda: results)

    return primitive(function)


def on_usual_vectors(formula: Formula) -> Primitive:
    """As `on_cpu_vectors`, where `shortcut_test` fails. It gives the outputs, and whether they are right.

    They are unless a lane is unusual. It also keeps subnormals out of its products.
    """
    usual, is_usual = usual_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: list[ir.Value], parameters: list[ir.Value]) -> Nest:
        emitter = CpuEmitter(builder, inputs[0].type.count)
        known = _known_at_first(emitter, formula, parameters, shortcut=False) | bind(formula.inputs, inputs)
        outputs = evaluate_around_tails(emitter, usual, known)
        if is_usual is None:
            return outputs, _TRUE
        (usual_lanes,) = emitter.evaluate([is_usual], known)
        return outputs, in_every_lane(builder, usual_lanes)

    return primitive(function)


# On the GPU, a vector is a tuple of scalars, so each lane is computed by itself and has `Values` of its own.


def _lanes_of(formula: Formula, inputs: Sequence[Sequence[ir.Value]], shared: Sequence[Values]) -> list[Values]:
    """What each lane knows: its own inputs, and one of `shared`, which the lanes take in turn."""
    by_lane = zip(*inputs, strict=True)
    return [shared[lane % len(shared)] | bind(formula.inputs, numbers) for lane, numbers in enumerate(by_lane)]


def _holds_in_all(condition: Real, emitter: Emitter, lanes: Sequence[Values]) -> ir.Value:
    return reduce(emitter.builder.and_, [emitter.evaluate([condition], lane)[0] for lane in lanes])


def _redone_unless(
    is_ordinary: Real, emitter: Emitter, formula: Formula, lanes: Sequence[Values], results: list[ir.Value]
) -> list[ir.Value]:
    """The lanes' `results` if all are ordinary, and else those of the whole formula."""
    arguments = (*formula.inputs, *formula.parameters)

    def redone() -> list[ir.Value]:
        whole_results = []
        for lane in lanes:
            whole_results += call_whole(emitter, formula, [lane[node.key] for node in arguments])
        return whole_results

    needs_care = emitter.builder.not_(_holds_in_all(is_ordinary, emitter, lanes))
    return either(emitter.builder, needs_care, redone, lambda: results)


def _evaluate_without_inputs(emitter: Emitter, roots: Sequence[Real], known: Values) -> None:
    """Add to `known` all that follows from it alone."""
    for node in list(walk(roots, known)):
        if node.kind != "argument" and all(operand.key in known for operand in node.operands):
            emitter.evaluate([node], known)


def on_cuda_vectors(formula: Formula, *, shortcut: bool | None = None) -> Primitive:
    """`function(inputs, parameters)`, from a vector for each input to one for each output; or on a tile of those.

    A parameter is a number, or a vector that the lanes take in turn.
    """
    ordinary, is_ordinary = ordinary_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: Nest, parameters: Nest) -> Nest:
        emitter = CudaEmitter(builder)
        is_tile = isinstance(inputs[0][0], list)
        parameter_vectors = [each if isinstance(each, list) else [each] for each in parameters]

        shared = []
        for lane in range(max(map(len, parameter_vectors), default=1)):
            numbers = [vector[lane % len(vector)] for vector in parameter_vectors]
            known = _known_at_first(emitter, formula, numbers, shortcut)
            if is_tile:  # what its vectors share is computed once
                _evaluate_without_inputs(emitter, ordinary, known)
            shared.append(known)

        def outputs(vectors: Nest) -> Nest:
            lanes = _lanes_of(formula, vectors, shared)
            results = []  # all the outputs of one lane, and then those of the next
            for lane in lanes:
                results += emitter.evaluate(ordinary, lane)
            if is_ordinary is not None:
                results = _redone_unless(is_ordinary, emitter, formula, lanes, results)
            return [tuple(results[k :: len(ordinary)]) for k in range(len(ordinary))]

        return [outputs(vectors) for vectors in inputs] if is_tile else outputs(inputs)

    return primitive(function)


def on_ordinary_cuda_vectors(formula: Formula, *, shortcut: bool | None = None) -> Primitive:
    """As `on_cuda_vectors`, for a kernel's quick loop, which has no registers to spare for a call.

    It gives the outputs, and whether they are right. They are unless a lane is extraordinary.
    """
    ordinary, is_ordinary = ordinary_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: Nest, parameters: list[ir.Value]) -> Nest:
        emitter = CudaEmitter(builder)
        lanes = _lanes_of(formula, inputs, [_known_at_first(emitter, formula, parameters, shortcut)])
        by_lane = [emitter.evaluate(ordinary, lane) for lane in lanes]
        outputs = list(zip(*by_lane, strict=True))
        if is_ordinary is None:
            return outputs, _TRUE
        return outputs, _holds_in_all(is_ordinary, emitter, lanes)

    return primitive(function)
