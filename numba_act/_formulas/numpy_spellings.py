"""What a formula may do, under the names that Python, `math` and NumPy give it."""

from dataclasses import replace
from typing import Any

from .._graph.accuracy import TRUTH
from .._graph.formula import FLOATS
from .._math.python_names import FUNCTIONS
from . import casts
from .dtypes import are_conditions, asked, label_of, promoted
from .expressions import Expression, Term
from .nan import selected, spoilers_of, spoilers_of_logic
from .recorder import refusal, unsupported
from .symbol import NUMPY, Spelling, Symbol, Value, expression_of, plain, recorded, result_of

_KEEP_CONDITIONS = ("multiply", "minimum", "maximum", "min", "max", "absolute", "clip")  # of booleans, give booleans
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_TESTS = ("equal", "not_equal", "isnan", "isinf", "isfinite")


def _are_conditions(*numbers: Value) -> bool:
    return are_conditions([expression_of(number) for number in numbers if number is not None])


def _applied(name: str, args: tuple[Any, ...], named: dict[str, Any]) -> Expression:
    if named and (name != "clip" or "out" in named):
        raise unsupported(f"{min(named)}=", "Leave it out, and use the value that the function returns")
    function = FUNCTIONS[name]
    count = len(args)
    keywords = list(named)

    def by_position(*numbers: Value) -> Any:
        return function(*numbers[:count], **dict(zip(keywords, numbers[count:], strict=True)))

    return recorded(by_position, *args, *named.values())


def _arithmetic(name: str) -> Spelling:
    def call(*args: Any, **named: Any) -> Symbol:
        expression = _applied(name, args, named)
        is_condition = name in _KEEP_CONDITIONS and _are_conditions(*args, *named.values())
        return result_of(replace(expression, dtype="bool") if is_condition else expression)

    return call


def _condition(expression: Expression, spoilers: tuple[Expression, ...]) -> Symbol:
    return Symbol(replace(expression, dtype=expression.dtype and "bool", spoilers=spoilers))


def _comparison(name: str) -> Spelling:
    """NaN has no order, and spoils an ordering. The other tests have an answer for it."""

    def call(*args: Any, **named: Any) -> Symbol:
        conditions = [each for each in map(expression_of, args) if label_of(each) == "bool"]
        looks_for_nan = name in _TESTS and not conditions and all(each is args[0] for each in args)
        expression = _applied(name, (casts.as_stored(args[0]),) * len(args) if looks_for_nan else args, named)
        return _condition(expression, expression.spoilers if name in _ORDERINGS else spoilers_of(*conditions))

    return call


def _logic(name: str, *, decisive: bool) -> Spelling:
    def call(a: Value, b: Value) -> Symbol:
        a = casts.truth(a)
        b = casts.truth(b)
        spoilers = spoilers_of_logic(expression_of(a), expression_of(b), decisive=decisive)
        return _condition(_applied(name, (a, b), {}), spoilers)

    return call


def _logical_not(x: Value) -> Symbol:
    expression = _applied("logical_not", (casts.truth(x),), {})
    return _condition(expression, expression.spoilers)


def _bitwise(logical: Spelling) -> Spelling:
    """A float is let through: neither library has bits of one, and a mask may have come as floats."""

    def is_logical(number: Value) -> bool:
        if type(expression := expression_of(number)) is not Expression:
            return type(plain(expression)) is bool
        return expression.sample.width is TRUTH or expression.dtype in (None, "bool", *FLOATS)

    def call(*numbers: Value) -> Symbol:
        if not all(map(is_logical, numbers)):
            raise unsupported("&, | or ~ on what may be integers", "Compare it with 0 first, or pass a boolean array")
        return logical(*numbers)

    return call


def _add(a: Value, b: Value, **named: Any) -> Symbol:
    if _are_conditions(a, b):
        raise refusal(
            'the sum of two conditions is their "or" in NumPy and PyTorch, and their count in Python',
            "Write `a | b` for the first, or `1 * a + b` for the second",
        )
    return result_of(_applied("add", (a, b), named))


def choose(condition: Expression, a: Term, b: Term) -> Expression:
    """Between two expressions or constants."""
    dtype = "bool" if are_conditions([a, b]) else promoted([a, b])
    if dtype is None and condition.dtype is not None:  # two Python numbers, which the condition makes into an array
        dtype = promoted([condition, a, b])
    return replace(selected(condition, plain(a), plain(b)), dtype=dtype)


def where(condition: Value, x: Value, y: Value) -> Symbol:
    return result_of(choose(expression_of(casts.truth(condition)), expression_of(x), expression_of(y)))


def _of_a_list(name: str) -> Spelling:
    """`np.max` along a list of values, which is elementwise."""

    def call(a: Any, axis: Any = None) -> Symbol:
        pairwise = f"Use np.{name[1:]}imum for the elementwise one"
        if type(axis) not in (int, type(None)) or axis:
            raise unsupported(f"{name[1:]} of a list along another axis than 0", pairwise)
        if axis is None and all(type(each) is Symbol and each._expression.dtype for each in a):
            raise unsupported(f"{name[1:]} over all the elements of several arrays", pairwise)
        return result_of(recorded(lambda *numbers: FUNCTIONS[name](numbers), *a))

    return call


def _of_many(name: str) -> Spelling:
    """Python's own min and max take several numbers, or a list of them."""
    pick = _arithmetic(name)

    def call(*numbers: Any) -> Value:
        numbers = tuple(numbers[0]) if len(numbers) == 1 else numbers
        return pick(*numbers) if len(numbers) > 1 else numbers[0]

    return call


def nan_to_num(x: Symbol, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    """An infinity becomes the largest number of x's dtype, unless it is told what else."""
    if posinf is None or neginf is None:
        if (dtype := asked(x._expression.dtype)) not in FLOATS:
            return casts.copy(x)
        import ml_dtypes  # which is slow to load

        largest = float(ml_dtypes.finfo(dtype).max)
        posinf = largest if posinf is None else posinf
        neginf = -largest if neginf is None else neginf
    stored = casts.as_stored(x)
    finite = where(stored == float("inf"), posinf, where(stored == -float("inf"), neginf, x))
    return where(x != x, 0.0 if nan is None else nan, finite)


def _nan_to_num(x: Symbol, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    if copy is not True:
        raise unsupported("copy=False, which writes to x,", "Leave it out")
    return nan_to_num(x, nan, posinf, neginf)


def _reciprocal(x: Symbol) -> Symbol:
    if x._expression.dtype not in (None, *FLOATS):
        raise unsupported("reciprocal of what may be integers", "Write `1 / x`")
    return 1 / x


def _round(a: Value, decimals: Any = 0) -> Symbol:
    if type(decimals) is Symbol:
        raise unsupported("a number of decimals that is a parameter", "Write the number into the formula")
    return result_of(recorded(FUNCTIONS["round"], a, decimals or 0))


NUMPY.update({name: _arithmetic(name) for name in FUNCTIONS})
NUMPY.update({name: _comparison(name) for name in (*_ORDERINGS, *_TESTS)})
NUMPY.update(
    add=_add,
    positive=casts.copy,
    reciprocal=_reciprocal,
    trunc=lambda x: where(x < 0, NUMPY["ceil"](x), NUMPY["floor"](x)),
    logical_xor=lambda a, b: casts.truth(a) != casts.truth(b),
    logical_and=_logic("logical_and", decisive=False),
    logical_or=_logic("logical_or", decisive=True),
    logical_not=_logical_not,
    where=where,
    min=_of_many("min"),
    max=_of_many("max"),
    amin=_of_a_list("amin"),
    amax=_of_a_list("amax"),
    round=_round,
    around=_round,
    nan_to_num=_nan_to_num,
    astype=casts.cast,
    copy=casts.copy,
    full_like=casts.full_like,
    zeros_like=casts.zeros_like,
    ones_like=casts.ones_like,
)
NUMPY.update(
    bitwise_and=_bitwise(NUMPY["logical_and"]),
    bitwise_or=_bitwise(NUMPY["logical_or"]),
    bitwise_xor=_bitwise(NUMPY["logical_xor"]),
    invert=_bitwise(_logical_not),
)
