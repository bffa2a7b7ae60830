"""A formula as a function of scalars for the user's compiled code, in a module that its `fastmath` cannot reach."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from ..._graph.formula import Formula
from ..._graph.real import Real, lift
from ..._graph.usual import general_path, ordinary_path, usual_path
from ..._runtime.numba_internals import add_attributes, link_module
from .arithmetic import bind
from .bridge import INT32, call_named, either, is_for_cuda, picked
from .cpu_arithmetic import TABLE_LANES, CpuEmitter
from .functions import emitter_for
from .rare_calls import call_whole
from .tails import evaluate_usual_path_first, in_every_lane

_PURE = ("noinline", "nounwind", "readnone", "speculatable", "willreturn")
_LANES = (4, 8, TABLE_LANES)  # that the vectoriser may choose for the user's loop


def _begin(module: ir.Module, name: str, kinds: Sequence[ir.Type], *attributes: str) -> ir.IRBuilder:
    """A function whose result is like its first argument."""
    function = ir.Function(module, ir.FunctionType(kinds[0], kinds), name)
    function.linkage = "weak_odr"  # several callers may each bring a copy
    add_attributes(function, *attributes)
    return ir.IRBuilder(function.append_basic_block())


def _begin_variant(module: ir.Module, kinds: Sequence[ir.Type], lanes: int) -> ir.IRBuilder:
    return _begin(module, f"{module.name}_{lanes}", [ir.VectorType(kind, lanes) for kind in kinds], *_PURE)


def _listing_variants(module: ir.Module, kinds: Sequence[ir.Type], sizes: Sequence[int]) -> str:
    """The attribute that tells the vectoriser of them."""
    variants = ",".join(f"_ZGV_LLVM_N{n}{'v' * len(kinds)}_{module.name}({module.name}_{n})" for n in sizes)
    return f'"vector-function-abi-variant"="{variants}"'


def _define_inline(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    builder = _begin(module, module.name, kinds, "alwaysinline")
    arguments = bind((*formula.inputs, *formula.parameters), builder.function.args)
    builder.ret(*emitter_for(builder).evaluate(formula.outputs, arguments))


def _define_with_vector_variants(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    """The vectoriser makes neither a table's permutes nor a branch on all lanes, so it gets functions that do.

    A scalar or a short vector is repeated until it fills a register.
    """
    builders = {lanes: _begin_variant(module, kinds, lanes) for lanes in _LANES}
    whole = builders.pop(TABLE_LANES)
    emitter = CpuEmitter(whole, TABLE_LANES)
    arguments = bind((*formula.inputs, *formula.parameters), whole.function.args)
    whole.ret(*evaluate_usual_path_first(emitter, formula.outputs, arguments))

    for lanes, builder in builders.items():
        repeated = list(range(lanes)) * (TABLE_LANES // lanes)
        filled = [picked(builder, vector, repeated) for vector in builder.function.args]
        builder.ret(picked(builder, builder.call(whole.function, filled), range(lanes)))

    builder = _begin(module, module.name, kinds, *_PURE, _listing_variants(module, kinds, _LANES))
    filled = list(map(CpuEmitter(builder, TABLE_LANES).splat, builder.function.args))
    builder.ret(builder.extract_element(builder.call(whole.function, filled), INT32(0)))


def _is_nonzero(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    return builder.fcmp_ordered("!=", number, ir.Constant(number.type, None))


def _define_redoing(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    """The whole formula, after a first argument that is 1 where its result is not needed.

    A vectorised loop has no branches, so it calls this for every vector, and that must be quick.
    """
    sizes = (2, *_LANES)
    scalar = _begin(module, module.name, kinds, *_PURE, _listing_variants(module, kinds, sizes))
    variants = [_begin_variant(module, kinds, lanes) for lanes in sizes]

    is_ordinary, *arguments = scalar.function.args
    with scalar.if_then(_is_nonzero(scalar, is_ordinary), likely=True):
        scalar.ret(is_ordinary)
    scalar.ret(*call_whole(CpuEmitter(scalar), formula, arguments))

    for builder in variants:
        are_ordinary = builder.function.args[0]
        with builder.if_then(in_every_lane(builder, _is_nonzero(builder, are_ordinary)), likely=True):
            builder.ret(are_ordinary)
        results = are_ordinary
        for lane in range(are_ordinary.type.count):
            numbers = [builder.extract_element(vector, INT32(lane)) for vector in builder.function.args]
            results = builder.insert_element(results, builder.call(scalar.function, numbers), INT32(lane))
        builder.ret(results)


def _define_redoing_on_gpu(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    builder = _begin(module, module.name, kinds, "alwaysinline")
    builder.ret(*call_whole(emitter_for(builder), formula, builder.function.args[1:]))


def _define_ordinary(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    formula = replace(formula, outputs=tuple(general_path(formula.outputs)))
    _, is_in_tables = usual_path(formula.outputs)
    if is_in_tables is None:
        _define_inline(module, formula, kinds)
    else:
        _define_with_vector_variants(module, formula, kinds)


def call_in_own_module(context: Any, builder: ir.IRBuilder, formula: Formula, values: Sequence[ir.Value]) -> ir.Value:
    """Emit a call of a formula with one output: its ordinary path, and then the whole of it if that was not enough."""

    def call(define: Callable[..., None], output: Real, *arguments: ir.Value) -> ir.Value:
        part = replace(formula, outputs=(output,))
        name = f"numba_act_{part.digest}"
        kinds = [argument.type for argument in arguments]
        if name not in builder.module.globals:
            module = context.create_module(name)
            define(module, part, kinds)
            link_module(context, module)
        return call_named(builder, name, kinds[0], *arguments)

    (ordinary,), condition = ordinary_path(formula.outputs)
    quick = call(_define_ordinary, ordinary, *values)
    if condition is None:
        return quick
    is_ordinary = call(_define_ordinary, lift(condition, ordinary)[0], *values)
    needs_care = builder.fcmp_ordered("==", is_ordinary, ir.Constant(is_ordinary.type, 0))
    define = _define_redoing_on_gpu if is_for_cuda(builder) else _define_redoing
    (result,) = either(
        builder, needs_care, lambda: [call(define, *formula.outputs, is_ordinary, *values)], lambda: [quick]
    )
    return result
