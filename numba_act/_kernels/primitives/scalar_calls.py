"""A formula as a function of scalars for the user's compiled code, in a module that its `fastmath` cannot reach."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from ..._graph.formula import Formula
from ..._graph.usual import general_path, usual_path
from ..._runtime.numba_internals import add_attributes, link_module
from .arithmetic import bind
from .bridge import INT32, call_named, picked
from .cpu_arithmetic import TABLE_LANES, CpuEmitter
from .functions import emitter_for
from .tails import evaluate_usual_path_first

_PURE = ("noinline", "nounwind", "readnone", "speculatable", "willreturn")
_LANES = (4, 8, TABLE_LANES)  # that the vectoriser may choose for the user's loop


def _begin(module: ir.Module, name: str, kinds: Sequence[ir.Type], *attributes: str) -> ir.IRBuilder:
    """A function whose result is like its first argument."""
    function = ir.Function(module, ir.FunctionType(kinds[0], kinds), name)
    function.linkage = "weak_odr"  # several callers may each bring a copy
    add_attributes(function, *attributes)
    return ir.IRBuilder(function.append_basic_block())


def _define_inline(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    builder = _begin(module, module.name, kinds, "alwaysinline")
    arguments = bind((*formula.inputs, *formula.parameters), builder.function.args)
    builder.ret(*emitter_for(builder).evaluate(formula.outputs, arguments))


def _define_with_vector_variants(module: ir.Module, formula: Formula, kinds: Sequence[ir.Type]) -> None:
    """The vectoriser makes neither a table's permutes nor a branch on all lanes, so it gets functions that do.

    A scalar or a short vector is repeated until it fills a register.
    """
    names = {lanes: f"{module.name}_{lanes}" for lanes in _LANES}
    builders = {n: _begin(module, names[n], [ir.VectorType(kind, n) for kind in kinds], *_PURE) for n in _LANES}
    whole = builders.pop(TABLE_LANES)
    emitter = CpuEmitter(whole, TABLE_LANES)
    arguments = bind((*formula.inputs, *formula.parameters), whole.function.args)
    whole.ret(*evaluate_usual_path_first(emitter, formula.outputs, arguments))

    for lanes, builder in builders.items():
        filled = [picked(builder, vector, [*range(lanes)] * (TABLE_LANES // lanes)) for vector in builder.function.args]
        builder.ret(picked(builder, builder.call(whole.function, filled), range(lanes)))

    variants = ",".join(f"_ZGV_LLVM_N{n}{'v' * len(kinds)}_{module.name}({name})" for n, name in names.items())
    builder = _begin(module, module.name, kinds, *_PURE, f'"vector-function-abi-variant"="{variants}"')
    filled = list(map(CpuEmitter(builder, TABLE_LANES).splat, builder.function.args))
    builder.ret(builder.extract_element(builder.call(whole.function, filled), INT32(0)))


def call_in_own_module(context: Any, builder: ir.IRBuilder, formula: Formula, values: Sequence[ir.Value]) -> ir.Value:
    name, kinds = f"numba_act_{formula.digest}", [value.type for value in values]
    if name not in builder.module.globals:
        formula = replace(formula, outputs=tuple(general_path(formula.outputs)))
        module, has_tables = context.create_module(name), usual_path(formula.outputs)[1] is not None
        (_define_with_vector_variants if has_tables else _define_inline)(module, formula, kinds)
        link_module(context, module)
    return call_named(builder, name, kinds[0], *values)
