"""Where a value goes, in a method that cannot be read as a graph, as a transformer's layers cannot.

This looks at the method's source. It answers only if the value goes nowhere but straight to the module's children.
"""

import ast
import inspect
import linecache
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

_MOST_FILES = 4  # whose syntax trees are kept. A model's classes are mostly in one
_QUERIES = ("shape", "size", "dtype", "device", "ndim")
_SEEING_ALL_VARIABLES = frozenset(("locals", "vars", "eval", "exec"))
_WRAPPERS_THAT_ONLY_HAND_ON = (  # by their libraries and names
    ("transformers", "deprecate_kwarg.<locals>.wrapper.<locals>.wrapped_func"),
    ("kernels", "use_kernelized_func.<locals>.decorator.<locals>.new_forward"),
)


class Use(NamedTuple):
    child: str
    argument: int | str  # its position or its name


Uses = tuple[Use, ...] | None  # None if it may go elsewhere


def origin_of(function: FunctionType) -> tuple[str, str]:
    """Its library and its name. A wrapper can take another function's, but has its own code and globals."""
    return function.__globals__.get("__name__", "").partition(".")[0], function.__code__.co_qualname


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)


def _definition_of(function: object) -> ast.FunctionDef | None:
    """Its source, if that still compiles to the code that runs, and all its variables are its own."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    if code.co_cellvars or code.co_varnames[:1] != ("self",) or _SEEING_ALL_VARIABLES.intersection(code.co_names):
        return None
    definition = _definitions_in(code.co_filename).get(code)
    return None if definition is None or _sets([definition], "self") else definition


@lru_cache(_MOST_FILES)
def _definitions_in(filename: str) -> dict[CodeType, ast.FunctionDef | None]:
    """By the code that each compiles to."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
        whole = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError:
        return {}
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    by_line = {min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in functions}
    return {code: by_line.get(code.co_firstlineno) for code in _code_within(whole)}


def _sets(trees: Sequence[ast.AST], name: str) -> bool:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    return any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes)


def _child_named_by(node: ast.AST) -> str | None:
    """Of `self.child`."""
    is_of_self = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
    return node.attr if is_of_self else None  # type: ignore[attr-defined]


def _child_called_by(node: ast.AST) -> str | None:
    return _child_named_by(node.func) if isinstance(node, ast.Call) else None


def _arguments_of_children(tree: ast.AST) -> dict[ast.AST, Use]:
    found: dict[ast.AST, Use] = {}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and (child := _child_called_by(call)):
            if not any(isinstance(argument, ast.Starred) for argument in call.args):
                found |= {argument: Use(child, k) for k, argument in enumerate(call.args)}
            found |= {keyword.value: Use(child, keyword.arg) for keyword in call.keywords if keyword.arg}
    return found


def _uses_of_variable(name: str, statements: Sequence[ast.stmt]) -> Uses:
    """In these statements, which end the method, until one of them is sure to have set it again."""
    uses = []
    for statement in statements:
        arguments = _arguments_of_children(statement)
        nodes = list(ast.walk(statement))
        asked = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in _QUERIES}
        if any(isinstance(node, ast.AugAssign) and _sets([node.target], name) for node in nodes):
            return None
        for node in nodes:
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load) and node not in asked:
                if node not in arguments:
                    return None
                uses.append(arguments[node])
        if isinstance(statement, ast.Assign) and _sets(statement.targets, name):
            break
    return tuple(uses)


@cache
def uses_of_argument(method: object, argument: int | str) -> Uses:
    """Its position does not count `self`."""
    while type(method) is FunctionType and origin_of(method) in _WRAPPERS_THAT_ONLY_HAND_ON:
        method = getattr(method, "__wrapped__", None)
    definition = _definition_of(method)
    if definition is None:
        return None
    names = [parameter.arg for parameter in (*definition.args.posonlyargs, *definition.args.args)][1:]
    by_argument: dict[int | str, str] = {**dict(enumerate(names)), **{name: name for name in names}}
    return _uses_of_variable(by_argument[argument], definition.body) if argument in by_argument else None


@cache
def uses_of_results(method: FunctionType) -> dict[str, tuple[Use, ...]]:
    """For each child that the method names only once, to call it, and whose result goes only to other children."""
    definition = _definition_of(inspect.unwrap(method))
    if definition is None:
        return {}
    found: dict[str | None, Uses] = {}
    for call, use in _arguments_of_children(definition).items():
        found[_child_called_by(call)] = (use,)
    for k, statement in enumerate(definition.body):
        if isinstance(statement, ast.Assign) and [type(target) for target in statement.targets] == [ast.Name]:
            name = statement.targets[0].id  # type: ignore[attr-defined]
            found[_child_called_by(statement.value)] = _uses_of_variable(name, definition.body[k + 1 :])
    mentions = list(map(_child_named_by, ast.walk(definition)))
    return {child: uses for child, uses in found.items() if child and uses and mentions.count(child) == 1}
