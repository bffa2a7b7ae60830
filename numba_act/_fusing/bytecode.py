"""Which functions `fuse` may run on proxies, judged by their bytecode.

An instruction is allowed if it has no effect outside its function, and either ignores what its operands are or asks
them through a special method, which a proxy records or refuses. All others are refused, and so is whatever a later
Python adds. Only `is` asks nothing, so its operands are checked one by one.
"""

import dis
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

_BY_JOB = {  # of Python 3.11 to 3.14
    "the stack": "COPY EXTENDED_ARG NOP NOT_TAKEN POP_ITER POP_TOP PUSH_NULL RESUME SWAP",
    "constants": "LOAD_ASSERTION_ERROR LOAD_COMMON_CONSTANT LOAD_CONST LOAD_SMALL_INT",
    "local variables": """
        DELETE_FAST LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST
        STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    """,
    "looking up": "LOAD_ATTR LOAD_GLOBAL LOAD_METHOD",
    "operators": """
        BINARY_OP BINARY_SLICE BINARY_SUBSCR COMPARE_OP CONTAINS_OP INTRINSIC_UNARY_POSITIVE IS_OP STORE_SUBSCR TO_BOOL
        UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE
    """,
    "containers": """
        BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_TUPLE DICT_MERGE DICT_UPDATE
        INTRINSIC_LIST_TO_TUPLE LIST_APPEND LIST_EXTEND LIST_TO_TUPLE MAP_ADD SET_ADD SET_UPDATE UNPACK_EX
        UNPACK_SEQUENCE
    """,
    "messages": "BUILD_STRING CONVERT_VALUE FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC",
    "calls": "CALL CALL_FUNCTION_EX CALL_KW KW_NAMES PRECALL RAISE_VARARGS RETURN_CONST RETURN_VALUE",
    "loops": "END_FOR FOR_ITER GET_ITER JUMP_BACKWARD JUMP_FORWARD",
    "branches": """
        JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE
        POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
        POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
        POP_JUMP_IF_TRUE
    """,
}
_ALLOWED = frozenset(name for names in _BY_JOB.values() for name in names.split())
_IN_WORDS = {
    "COPY_FREE_VARS": "is decorated, calls super(), or uses a variable of an enclosing function",
    "IMPORT_NAME": "imports a module",
    "MAKE_CELL": "defines a function or a comprehension",
    "MAKE_FUNCTION": "defines a function or a comprehension",
    "STORE_ATTR": "sets an attribute",
    "STORE_GLOBAL": "sets a global",
}


class Unreadable(Exception):
    """Its message says why a method cannot be read."""


class Tested(NamedTuple):
    """What a function compares with None, True or False by `is`. No proxy that may be one of those can go there."""

    arguments: frozenset[str]
    attributes: frozenset[str]


@cache
def check(code: CodeType) -> Tested:
    """It raises Unreadable unless the code is allowed."""
    steps = list(dis.get_instructions(code))
    if code.co_exceptiontable:
        raise Unreadable(f"{code.co_qualname} has a `with`, a `try`, a `yield` or a comprehension")
    for step in steps:
        name = step.argrepr if step.opname.startswith("CALL_INTRINSIC") else step.opname
        if name not in _ALLOWED:
            raise Unreadable(f"{code.co_qualname} {_IN_WORDS.get(name, f'uses the instruction {name}')}")
        if name in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.startswith("__"):  # a proxy has its own of these
            raise Unreadable(f"{code.co_qualname} asks for {step.argval}")
    return _tested(code, steps)


def _tested(code: CodeType, steps: list[dis.Instruction]) -> Tested:
    unchanged = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for step in steps:
        if step.opname.startswith("STORE_FAST"):
            unchanged -= set(_variables(step))

    arguments, attributes = set(), set()
    for position, step in enumerate(steps):
        if step.opname != "IS_OP" and not step.opname.endswith("_NONE"):
            continue
        source = _source_of_tested(steps, position)
        if source and source.opname == "LOAD_ATTR":
            attributes.add(source.argval)
        elif source and "LOAD_FAST" in source.opname and _variables(source)[-1] in unchanged:
            arguments.add(_variables(source)[-1])
        else:
            raise Unreadable(f"{code.co_qualname} uses `is`, other than on a setting or an argument and a constant")
    return Tested(frozenset(arguments), frozenset(attributes))


def _variables(step: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may name two."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _source_of_tested(steps: list[dis.Instruction], position: int) -> dis.Instruction | None:
    """The instruction that gave the value which this one compares with None, True or False, if that is certain."""
    if steps[position].opname == "IS_OP":
        position = _only_step_before(steps, position)
        constant = steps[position]
        if position < 0 or constant.opname != "LOAD_CONST" or not isinstance(constant.argval, bool | None):
            return None
    position = _only_step_before(steps, position)
    return steps[position] if position >= 0 else None


def _only_step_before(steps: list[dis.Instruction], position: int) -> int:
    """Or -1 if a jump leads here too, as it does in `(a if c else b) is None`."""
    while not steps[position].is_jump_target:
        position -= 1
        if steps[position].opname != "EXTENDED_ARG":
            return position
    return -1


def unpacked_count(frame: FrameType) -> int | None:
    """2 if the frame is at `a, b = ...`, and None if it iterates in any other way."""
    for step in dis.get_instructions(frame.f_code):
        if step.offset == frame.f_lasti and step.opname == "UNPACK_SEQUENCE":
            return step.argval
    return None
