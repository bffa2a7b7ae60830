"""NumPy's and PyTorch's names for reductions and for functions of a row.

A method's name is the same in both libraries, so it takes the arguments of either.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from .._graph.real import Number, Real, as_real, where
from .._graph.reductions import labelled, row_sum
from .._math import norms, statistics
from .._math.arithmetic import sqrt
from . import casts, numpy_spellings  # noqa: F401  (its amax and amin, of a list, are extended here)
from .dtypes import asked
from .recorder import recorder, refusal, unsupported
from .rows import along_a_row, axes_of
from .symbol import METHODS, NUMPY, TORCH, Spelling, Symbol, expression_of

Reducer = Callable[..., Symbol]  # of x, the axes and keepdims

_TORCH_EPSILON = {"float64": 2.0**-52}  # of its rms_norm, if none is given
_TORCH_EPSILON_OF_THE_REST = 2.0**-23


@labelled
def _total(x: Number) -> Real:
    return row_sum(as_real(x))


@labelled
def _root(x: Real) -> Real:
    """As in PyTorch, a norm or a standard deviation of 0 has the gradient 0."""
    return where(x == 0, 0, sqrt(x))


def _reducer(function: Callable[[Real], Real], *, keeps_dtype: bool = False) -> Reducer:
    def reduce(x: Symbol, axis: Any, keepdims: Any) -> Symbol:
        result = along_a_row(lambda x: function(as_real(x)), x, axis, keepdims=keepdims)
        label = expression_of(x).dtype
        return Symbol(replace(expression_of(result), dtype=label)) if keeps_dtype else result

    return reduce


_sum = _reducer(_total)
_mean = _reducer(statistics.mean)
_max = _reducer(statistics.largest, keeps_dtype=True)
_min = _reducer(lambda x: -statistics.largest(-x), keeps_dtype=True)
_logsumexp = _reducer(statistics.logsumexp)


def _variance(x: Symbol, axis: Any, keepdims: Any, correction: Any) -> Symbol:
    return along_a_row(lambda x, less: norms.variance(as_real(x), less), x, axis, correction, keepdims=keepdims)


def _deviation(x: Symbol, axis: Any, keepdims: Any, correction: Any) -> Symbol:
    return along_a_row(lambda x, less: _root(norms.variance(as_real(x), less)), x, axis, correction, keepdims=keepdims)


def _vector_norm(x: Symbol, axis: Any, keepdims: Any, order: Any) -> Symbol:
    if type(order) is Symbol or order not in (1, 2, math.inf):
        raise unsupported(
            "a norm of another order than 1, 2 or infinity", "Write it with sum, as in `(abs(x) ** p).sum()`"
        )
    if order == 2:
        return along_a_row(lambda x: _root(_total(x * x)), x, axis, keepdims=keepdims)
    return (_sum if order == 1 else _max)(abs(x), axis, keepdims)


def _in_dtype(dtype: Any, reduce: Reducer, x: Symbol, *arguments: Any) -> Symbol:
    return reduce(x, *arguments) if dtype is None else casts.cast(reduce(casts.cast(x, dtype), *arguments), dtype)


def _refuse_others(others: dict[str, Any]) -> None:
    if given := [name for name, value in others.items() if value is not None]:
        raise unsupported(f"the argument {min(given)}", "Leave it out")


def _either(pytorchs: Any, numpys: Any) -> Any:
    return pytorchs if numpys is None else numpys


# NumPy's functions


def _numpy_sum(reduce: Reducer, default_axis: int | None = None) -> Spelling:
    def call(
        a: Any, axis: Any = default_axis, dtype: Any = None, out: Any = None, keepdims: Any = False, **others: Any
    ) -> Symbol:
        _refuse_others({"out": out, **others})
        return _in_dtype(dtype, reduce, a, axis, keepdims)

    return call


def _numpy_max(reduce: Reducer, of_a_list: Spelling) -> Spelling:
    def call(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **others: Any) -> Symbol:
        _refuse_others({"out": out, **others})
        return of_a_list(a, axis) if isinstance(a, list | tuple) and not keepdims else reduce(a, axis, keepdims)

    return call


def _numpy_variance(reduce: Reducer) -> Spelling:
    def call(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        correction: Any = None,
        **others: Any,
    ) -> Symbol:
        _refuse_others({"out": out, **others})
        return _in_dtype(dtype, reduce, a, axis, keepdims, _either(ddof, correction))

    return call


def _linalg_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Symbol:
    """Over two axes, or over all of an array that may have two, an order means a norm of a matrix."""
    if ord is None or (type(ord) is str and ord == "fro"):
        return _vector_norm(x, axis, keepdims, 2)
    if len(axes_of(axis)) != 1:
        raise unsupported("what may be the norm of a matrix", "Name one axis, or use vector_norm")
    return _vector_norm(x, axis, keepdims, ord)


def _numpy_logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Symbol:
    _refuse_others({"b": b})
    return _logsumexp(a, axis, keepdims)


NUMPY.update(
    {
        "sum": _numpy_sum(_sum),
        "mean": _numpy_sum(_mean),
        "amax": _numpy_max(_max, NUMPY["amax"]),
        "amin": _numpy_max(_min, NUMPY["amin"]),
        "var": _numpy_variance(_variance),
        "std": _numpy_variance(_deviation),
        "norm": _linalg_norm,
        "vector_norm": lambda x, /, *, axis=None, keepdims=False, ord=2: _vector_norm(x, axis, keepdims, ord),
        "add.reduce": _numpy_sum(_sum, default_axis=0),
        "maximum.reduce": _numpy_sum(_max, default_axis=0),
        "minimum.reduce": _numpy_sum(_min, default_axis=0),
        "logaddexp.reduce": _numpy_sum(_logsumexp, default_axis=0),
        # SciPy's
        "logsumexp": _numpy_logsumexp,
        "softmax": lambda x, axis=None: along_a_row(norms.softmax, x, axis),
        "log_softmax": lambda x, axis=None: along_a_row(norms.log_softmax, x, axis),
    }
)


# PyTorch's functions, which also take NumPy's names `axis` and `keepdims`


def _torch_reduction(reduce: Reducer) -> Spelling:
    def call(
        input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None, axis: Any = None, keepdims: Any = None
    ) -> Symbol:
        return _in_dtype(dtype, reduce, input, _either(dim, axis), _either(keepdim, keepdims))

    return call


def _torch_variance(reduce: Reducer) -> Spelling:
    def call(
        input: Any,
        dim: Any = None,
        unbiased: Any = True,
        keepdim: Any = False,
        *,
        correction: Any = None,
        axis: Any = None,
        keepdims: Any = None,
    ) -> Symbol:
        if type(dim) is bool:  # as in var(x, False)
            dim, unbiased = None, dim
        return reduce(input, _either(dim, axis), _either(keepdim, keepdims), _either(int(unbiased), correction))

    return call


def _both(spread: Spelling) -> Spelling:
    """`var_mean` and `std_mean`."""

    def call(input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, *, correction: Any = None) -> Any:
        axis = None if type(dim) is bool else dim
        return spread(input, dim, unbiased, keepdim, correction=correction), _mean(input, axis, keepdim)

    return call


class _Indices:
    """Stands in for where the maxima are, which a formula may be handed but cannot use."""

    def __getattr__(self, name: str) -> NoReturn:
        raise unsupported("the indices of a maximum or minimum", "Use `.values`, or amax or amin")


class _ValuesAndIndices(tuple[Any, ...]):
    values = property(lambda self: self[0])
    indices = property(lambda self: self[1])


def _torch_max(reduce: Reducer, of_two: str) -> Spelling:
    """Of two values, of all elements, or along an axis. Only the last gives indices too."""

    def call(
        input: Any, other: Any = None, keepdim: Any = False, *, dim: Any = None, axis: Any = None, keepdims: Any = None
    ) -> Any:
        if type(other) is Symbol or hasattr(other, "requires_grad") or isinstance(other, float):
            return NUMPY[of_two](input, other)
        along = _either(_either(other, dim), axis)
        values = reduce(input, along, _either(keepdim, keepdims))
        return values if along is None else _ValuesAndIndices([values, _Indices()])

    return call


def _torch_norm(
    input: Any, p: Any = "fro", dim: Any = None, keepdim: Any = False, out: Any = None, dtype: Any = None
) -> Symbol:
    _refuse_others({"out": out})
    return _in_dtype(dtype, _vector_norm, input, dim, keepdim, 2 if p is None or (type(p) is str and p == "fro") else p)


def _normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None) -> Symbol:
    return input / NUMPY["clip"](_torch_norm(input, p, dim, True, out), eps, None)


def _torch_softmax(function: Callable[[Real], Real]) -> Spelling:
    def call(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None, *, axis: Any = None) -> Symbol:
        if (dim := _either(dim, axis)) is None:
            raise unsupported("a softmax with no dim", "Name the axis")
        if not isinstance(_stacklevel, int):  # torch.softmax has the dtype there
            dtype = _stacklevel
        return along_a_row(function, input if dtype is None else casts.cast(input, dtype), dim)

    return call


def _scaled_and_shifted(normalised: Symbol, weight: Any, bias: Any) -> Symbol:
    """It keeps the input's dtype."""
    result = normalised if weight is None else normalised * weight
    result = result if bias is None else result + bias
    return Symbol(replace(expression_of(result), dtype=expression_of(normalised).dtype))


def _last_axes(normalized_shape: Any) -> tuple[int, ...]:
    count = (
        len(normalized_shape) if type(normalized_shape) is not Symbol and hasattr(normalized_shape, "__len__") else 1
    )
    return tuple(range(-count, 0))


def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Symbol:
    if eps is None:
        eps = _TORCH_EPSILON.get(asked(expression_of(input).dtype), _TORCH_EPSILON_OF_THE_REST)
    return _scaled_and_shifted(
        along_a_row(norms.rms_normalised, input, _last_axes(normalized_shape), eps), weight, None
    )


def _layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Symbol:
    return _scaled_and_shifted(along_a_row(norms.standardised, input, _last_axes(normalized_shape), eps), weight, bias)


TORCH.update(
    sum=_torch_reduction(_sum),
    mean=_torch_reduction(_mean),
    amax=_torch_reduction(_max),
    amin=_torch_reduction(_min),
    logsumexp=_torch_reduction(_logsumexp),
    var=_torch_variance(_variance),
    std=_torch_variance(_deviation),
    max=_torch_max(_max, "maximum"),
    min=_torch_max(_min, "minimum"),
    norm=_torch_norm,
    linalg_norm=lambda input, ord=None, dim=None, keepdim=False: _linalg_norm(input, ord, dim, keepdim),
    linalg_vector_norm=lambda x, ord=2, dim=None, keepdim=False, *, dtype=None: _torch_norm(
        x, ord, dim, keepdim, None, dtype
    ),
    normalize=_normalize,
    softmax=_torch_softmax(norms.softmax),
    log_softmax=_torch_softmax(norms.log_softmax),
    rms_norm=_rms_norm,
    layer_norm=_layer_norm,
)
TORCH.update(var_mean=_both(TORCH["var"]), std_mean=_both(TORCH["std"]))
TORCH.update({f"special_{name}": TORCH[name] for name in ("logsumexp", "softmax", "log_softmax")})


# Methods


def _are_pytorchs(args: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """Whether the arguments can only be meant for a tensor's method."""
    return any(type(arg) is bool for arg in args[:3]) or not named.keys().isdisjoint({"dim", "keepdim", "unbiased"})


def _sum_method(name: str) -> Spelling:
    return lambda input, *args, **named: (TORCH if _are_pytorchs(args, named) else NUMPY)[name](input, *args, **named)


def _variance_method(name: str) -> Spelling:
    def call(input: Symbol, *args: Any, **named: Any) -> Symbol:
        says_so_by_position = any(type(arg) is bool for arg in args[:2]) or len(args) > 3
        if not says_so_by_position and all(named.get(each) is None for each in ("ddof", "correction", "unbiased")):
            raise refusal(
                f"the method {name} divides by n in NumPy, and by n - 1 in PyTorch",
                "Say which, with ddof, correction or unbiased",
            )
        return _sum_method(name)(input, *args, **named)

    return call


def _max_method(name: str) -> Spelling:
    """A tensor's gives indices too. A formula that expects the other library's fails, and so is never wrong."""

    def call(input: Symbol, *args: Any, **named: Any) -> Any:
        is_of_two = "other" in named or any(type(arg) is Symbol or isinstance(arg, float) for arg in args[:1])
        if is_of_two or recorder().speaks_pytorch or _are_pytorchs(args, named):
            return TORCH[name](input, *args, **named)
        return NUMPY[f"a{name}"](input, *args, **named)

    return call


METHODS.update({name: _sum_method(name) for name in ("sum", "mean")})
METHODS.update({name: _variance_method(name) for name in ("var", "std")})
METHODS.update({name: _max_method(name) for name in ("max", "min")})
