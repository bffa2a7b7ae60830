"""A whole formula as a function that is never inlined, so that an arm which is hardly ever needed is compiled once."""

from collections.abc import Sequence

from llvmlite import ir

from ..._graph.formula import Formula
from ..._runtime.numba_internals import add_attributes
from .arithmetic import Emitter, bind


def call_whole(emitter: Emitter, formula: Formula, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """The outputs for one element, from its inputs and then its parameters."""
    builder = emitter.builder
    name = f"numba_act_whole_{formula.digest}"
    function = builder.module.globals.get(name) or _define(emitter, name, formula)
    outputs = builder.call(function, arguments)
    return [builder.extract_value(outputs, k) for k in range(len(formula.outputs))]


def _define(caller: Emitter, name: str, formula: Formula) -> ir.Function:
    arguments = (*formula.inputs, *formula.parameters)
    returned = ir.LiteralStructType([caller.real(output.width) for output in formula.outputs])
    kind = ir.FunctionType(returned, [caller.real(argument.width) for argument in arguments])
    function = ir.Function(caller.builder.module, kind, name)
    function.linkage = "internal"
    add_attributes(function, "noinline", "nounwind", "readnone")

    builder = ir.IRBuilder(function.append_basic_block())
    emitter = type(caller)(builder)  # for the same device
    outputs = ir.Constant(returned, ir.Undefined)
    for k, output in enumerate(emitter.evaluate(formula.outputs, bind(arguments, function.args))):
        outputs = builder.insert_value(outputs, output, k)
    builder.ret(outputs)
    return function
