"""Which functions `fuse` may run on proxies, judged by their bytecode.

An instruction is allowed if it has no effect outside its function, and either ignores what its operands are or asks
them through a special method, which a proxy records or refuses. All others are refused, and so is whatever a later
Python adds. Only `is` asks nothing, so its operands are checked one by one.
"""

import dis
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

_ALLOWED_BY_JOB = {  # of Python 3.11 to 3.14
    "the stack": "COPY EXTENDED_ARG NOP NOT_TAKEN POP_ITER POP_TOP PUSH_NULL RESUME SWAP",
    "constants": "LOAD_ASSERTION_ERROR LOAD_COMMON_CONSTANT LOAD_CONST LOAD_SMALL_INT",
    "local variables": """
        DELETE_FAST LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST
        STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    """,
    "looking up": "LOAD_ATTR LOAD_GLOBAL LOAD_METHOD",
    "imports, which raise if they are reached, since a reading has no `__import__`": "IMPORT_FROM IMPORT_NAME",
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
_ALLOWED = frozenset(" ".join(_ALLOWED_BY_JOB.values()).split())
_REFUSED_IN_WORDS = {  # the commonest, for the log
    "COPY_FREE_VARS": "is decorated, calls super(), or uses a variable of an enclosing function",
    "MAKE_CELL": "defines a function or a comprehension",
    "MAKE_FUNCTION": "defines a function or a comprehension",
    "STORE_ATTR": "sets an attribute",
    "STORE_GLOBAL": "sets a global",
}


class Unreadable(Exception):
    """Its message says why a method cannot be read."""


class Tested(NamedTuple):
    """What a function compares with None, True or False by `is`. No proxy that may be one of those can go there."""

    variables: dict[int, frozenset[str]]  # by the line that tests them
    attributes: frozenset[str]


@cache
def check(code: CodeType) -> Tested:
    """What the code tests with `is`. It raises Unreadable unless the code is allowed."""
    instructions = list(dis.get_instructions(code))
    if code.co_exceptiontable:
        raise Unreadable(f"{code.co_qualname} has a `with`, a `try`, a `yield` or a comprehension")
    for instruction in instructions:
        name = instruction.argrepr if instruction.opname.startswith("CALL_INTRINSIC") else instruction.opname
        if name not in _ALLOWED:
            fault = _REFUSED_IN_WORDS.get(name, f"uses the instruction {name}")
            raise Unreadable(f"{code.co_qualname} {fault}")
        # A proxy has special attributes of its own.
        if name in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval.startswith("__"):
            raise Unreadable(f"{code.co_qualname} asks for {instruction.argval}")
    return _tested(code, instructions)


def _tested(code: CodeType, instructions: list[dis.Instruction]) -> Tested:
    variables: dict[int, frozenset[str]] = {}
    attributes = set()
    for position, instruction in enumerate(instructions):
        if instruction.opname != "IS_OP" and not instruction.opname.endswith("_NONE"):
            continue
        source = _source_of_tested(instructions, position)
        if source and source.opname == "LOAD_ATTR":
            attributes.add(source.argval)
        elif source and "LOAD_FAST" in source.opname and not _is_set_on_its_line(source, instructions):
            line = _line_of(source)
            variables[line] = variables.get(line, frozenset()) | {_variables(source)[-1]}
        else:
            raise Unreadable(f"{code.co_qualname} uses `is`, other than on a setting or a variable and a constant")
    return Tested(variables, frozenset(attributes))


def _line_of(instruction: Any) -> int:
    return instruction.positions.lineno


def _is_set_on_its_line(load: dis.Instruction, instructions: list[dis.Instruction]) -> bool:
    """The variable may no longer be what it was when the line began."""
    for instruction in instructions:
        is_before = instruction.offset <= load.offset and _line_of(instruction) == _line_of(load)
        if is_before and instruction.opname.startswith("STORE_"):
            return True
    return False


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """The local variables that an instruction names. From Python 3.13, there may be two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _source_of_tested(instructions: list[dis.Instruction], position: int) -> dis.Instruction | None:
    """The instruction that gave the value which this one compares with None, True or False, if that is certain."""
    before = _only_one_before(instructions, position)
    if before is not None and instructions[position].opname == "IS_OP":
        right_side = instructions[before]
        if right_side.opname != "LOAD_CONST" or not isinstance(right_side.argval, bool | None):
            return None
        before = _only_one_before(instructions, before)
    if before is not None and instructions[before].opname == "CALL":
        before = _dict_that_is_asked(instructions, before)
    return None if before is None else instructions[before]


def _dict_that_is_asked(instructions: list[dis.Instruction], call: int) -> int | None:
    """For `kwargs.get("name", None)`, the position of the instruction that loads `kwargs`. For other calls, None."""
    position = _only_one_before(instructions, call)
    constants = 0
    while position is not None and instructions[position].opname in ("PRECALL", "LOAD_CONST"):
        constants += instructions[position].opname == "LOAD_CONST"
        position = _only_one_before(instructions, position)
    if position is None or constants != instructions[call].arg:
        return None
    if instructions[position].opname not in ("LOAD_METHOD", "LOAD_ATTR") or instructions[position].argval != "get":
        return None
    position = _only_one_before(instructions, position)
    if position is None or "LOAD_FAST" not in instructions[position].opname:
        return None
    return position if instructions[position].argval == "kwargs" else None


def _only_one_before(instructions: list[dis.Instruction], position: int) -> int | None:
    """The position of the instruction before, or None if a jump leads here too, as in `(a if c else b) is None`."""
    while not instructions[position].is_jump_target:
        position -= 1
        if instructions[position].opname != "EXTENDED_ARG":
            return position
    return None


def unpacked_count(frame: FrameType) -> int | None:
    """2 if the frame is at `a, b = ...`, and None if it iterates in any other way."""
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset == frame.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
            return instruction.argval
    return None
