"""A formula as a function that compiled code calls, on a number or on a vector of them."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import cycle
from typing import Any

from llvmlite import ir

from ..._graph.formula import Formula
from ..._graph.real import Real, argument, walk
from ..._graph.usual import ordinary_path, usual_path
from .arithmetic import Emitter, Values, bind, stored_type
from .bridge import INT64, either, is_for_cuda, nested, primitive
from .cpu_arithmetic import CpuEmitter
from .cuda_arithmetic import CudaEmitter
from .rare_calls import call_whole
from .tails import evaluate_around_tails, evaluate_usual_path_first, in_every_lane

_TRUE = ir.IntType(1)(True)


def emitter_for(builder: ir.IRBuilder, lanes: int | None = None) -> Emitter:
    return (CudaEmitter if is_for_cuda(builder) else CpuEmitter)(builder, lanes)


def _parameters(emitter: Emitter, formula: Formula, given: Sequence[ir.Value]) -> Values:
    """One that comes as a word has its bits in that word's low end."""

    def parameter(node: Real, value: ir.Value) -> ir.Value:
        if value.type != INT64:
            return value
        bits = emitter.builder.trunc(value, ir.IntType(node.width.size))
        number = emitter.builder.bitcast(bits, stored_type(node.width.dtype))
        return emitter.splat(number) if emitter.lanes else number

    return bind(formula.parameters, list(map(parameter, formula.parameters, given)))


def _assuming(emitter: Emitter, formula: Formula, shortcut: bool | None) -> Values:
    if formula.branch is None or shortcut is None:
        return {}
    return {formula.branch.key: emitter.literal(emitter.many(ir.IntType(1)), shortcut)}


def shortcut_test(formula: Formula) -> Any:
    """`function(parameters)`: whether the formula's condition that is worth a branch holds."""

    def test(builder: ir.IRBuilder, parameters: list[ir.Value]) -> ir.Value:
        assert formula.branch is not None
        emitter = emitter_for(builder)
        return emitter.evaluate([formula.branch], _parameters(emitter, formula, parameters))[0]

    return primitive(test)


def on_cpu_vectors(formula: Formula, *, shortcut: bool | None = None) -> Any:
    """`function(inputs, parameters)`, from a vector for each input to a vector for each output."""

    def function(builder: ir.IRBuilder, inputs: list[ir.Value], parameters: list[ir.Value]) -> list[ir.Value]:
        emitter = CpuEmitter(builder, inputs[0].type.count)
        known = _parameters(emitter, formula, parameters) | _assuming(emitter, formula, shortcut)
        return evaluate_usual_path_first(emitter, formula.outputs, known | bind(formula.inputs, inputs))

    return primitive(function)


def on_usual_vectors(formula: Formula) -> Any:
    """As `on_cpu_vectors`, where `shortcut_test` fails. It gives the outputs, and whether they are right.

    They are unless a lane is unusual. It also keeps subnormals out of its products.
    """
    usual, is_usual = usual_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: list[ir.Value], parameters: list[ir.Value]) -> list[Any]:
        emitter = CpuEmitter(builder, inputs[0].type.count)
        known = _parameters(emitter, formula, parameters) | _assuming(emitter, formula, False)
        outputs = evaluate_around_tails(emitter, usual, known := known | bind(formula.inputs, inputs))
        return [outputs, _TRUE if is_usual is None else in_every_lane(builder, *emitter.evaluate([is_usual], known))]

    return primitive(function)


def _holds_in_all(condition: Real, emitter: Emitter, lanes: Sequence[Values]) -> ir.Value:
    return reduce(emitter.builder.and_, [emitter.evaluate([condition], lane)[0] for lane in lanes])


def _redone_unless(
    is_ordinary: Real, emitter: Emitter, formula: Formula, lanes: Sequence[Values], results: list[ir.Value]
) -> list[ir.Value]:
    """The lanes' `results` if all are ordinary, and else those of the whole formula."""
    builder, arguments = emitter.builder, (*formula.inputs, *formula.parameters)

    def redone() -> list[ir.Value]:
        given = [[lane[argument.key] for argument in arguments] for lane in lanes]
        return [result for values in given for result in call_whole(emitter, formula, values)]

    return either(builder, builder.not_(_holds_in_all(is_ordinary, emitter, lanes)), redone, lambda: results)


def on_cuda_vectors(formula: Formula, *, shortcut: bool | None = None) -> Any:
    """`function(inputs, parameters)`, from a vector for each input to one for each output; or on a tile of those.

    A parameter is a number, or a vector that the lanes take in turn.
    """
    ordinary, is_ordinary = ordinary_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: list[Any], parameters: list[Any]) -> Any:
        emitter, is_tile = CudaEmitter(builder), isinstance(inputs[0][0], list)
        spread = [each if isinstance(each, list) else [each] for each in parameters]

        def known_in(lane: int) -> Values:
            known = _parameters(emitter, formula, [each[lane % len(each)] for each in spread])
            known |= _assuming(emitter, formula, shortcut)
            for node in list(walk(ordinary, known)) if is_tile else ():  # what a tile shares is computed once
                if node.kind != "argument" and all(operand.key in known for operand in node.operands):
                    emitter.evaluate([node], known)
            return known

        shared = list(map(known_in, range(max(map(len, spread), default=1))))

        def outputs(vectors: list[Any]) -> list[Any]:
            lanes = [known | bind(formula.inputs, lane) for *lane, known in zip(*vectors, cycle(shared), strict=False)]
            results = [result for lane in lanes for result in emitter.evaluate(ordinary, lane)]
            if is_ordinary is not None:
                results = _redone_unless(is_ordinary, emitter, formula, lanes, results)
            return [tuple(results[k :: len(ordinary)]) for k in range(len(ordinary))]

        return list(map(outputs, inputs)) if is_tile else outputs(inputs)

    return primitive(function)


def on_ordinary_cuda_vectors(formula: Formula, *, shortcut: bool | None = None) -> Any:
    """As `on_cuda_vectors`, for a kernel's quick loop, which has no registers to spare for a call.

    It gives the outputs, and whether they are right. They are unless a lane is extraordinary.
    """
    ordinary, is_ordinary = ordinary_path(formula.outputs)

    def function(builder: ir.IRBuilder, inputs: list[Any], parameters: list[Any]) -> Any:
        emitter = CudaEmitter(builder)
        known = _parameters(emitter, formula, parameters) | _assuming(emitter, formula, shortcut)
        lanes = [known | bind(formula.inputs, lane) for lane in zip(*inputs, strict=True)]
        outputs = list(zip(*(emitter.evaluate(ordinary, lane) for lane in lanes), strict=True))
        return outputs, _TRUE if is_ordinary is None else _holds_in_all(is_ordinary, emitter, lanes)

    return primitive(function)


def on_values(function: Callable[..., Any]) -> Any:
    """A function of `Real`s as one of numbers, or of a CPU's vectors. Both take and give any nest of tuples."""

    def apply(builder: ir.IRBuilder, *arguments: Any) -> Any:
        values: Values = {}

        def as_real(value: ir.Value) -> Real:
            values[(node := argument(str(len(values)), Emitter(builder).width_of(value))).key] = value
            return node

        results = function(*nested(as_real, arguments))
        lanes = getattr(next(iter(values.values())).type, "count", None)
        emitter = emitter_for(builder, lanes)
        return nested(lambda node: emitter.evaluate([node], values)[0], results)

    return primitive(apply)
