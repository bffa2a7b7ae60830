"""Runs a user's function on symbols, once for each path through it."""

import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from dis import opmap
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

from .._graph.branches import every_path
from .._graph.real import lift
from .expressions import Expression, Recording, Term
from .gradient_modes import pytorch_if_imported
from .numpy_spellings import choose
from .rebinding import rebound
from .recorder import GENERAL_WAY_OUT, Recorder, Refusal, recording_with
from .snapshot import names_pytorch
from .symbol import Memory, Symbol, expression_of, recorded

_PACKAGE = Path(__file__).parents[1]


class Arguments(NamedTuple):
    """What a formula is recorded for."""

    names: tuple[str, ...]  # of the inputs, and then of the parameters
    dtypes: tuple[str | None, ...]  # of each of those. None is for a Python number
    inputs: int
    options: Mapping[str, Any]


Outcome = tuple[Expression, ...] | Exception  # a path gives results, or ends in the formula's own `raise`


def _plain_modes() -> AbstractContextManager[None]:
    """A formula may be recorded anywhere, such as under `no_grad` or among fake tensors, and must read the same."""
    return pytorch_if_imported().plain_modes()


def _called(function: Callable[..., Any], lead: Any, given: Mapping[str, Any]) -> Any:
    """With those of the given arguments that it takes. A stated slope may take fewer than its op."""
    taken = list(inspect.signature(function).parameters.values())[1:]
    args = [given[p.name] for p in taken if p.kind is p.POSITIONAL_ONLY]
    named = {p.name: given[p.name] for p in taken if p.kind is not p.POSITIONAL_ONLY}
    with _plain_modes():
        return rebound(function)(lead, *args, **named)


def _is_own_raise(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert` of the user's, and not from a fault."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    assert trace
    library = trace.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    is_raise = trace.tb_frame.f_code.co_code[trace.tb_lasti] == opmap["RAISE_VARARGS"]
    return is_raise and library not in (_PACKAGE.name, "numpy", "torch")


def _as_expression(result: Any) -> Expression:
    return expression_of(result) if type(result) is Symbol else recorded(lambda number: lift(number)[0], result)


def _either(condition: Expression, a: Term, b: Term) -> Expression:
    """A result that the condition has no say in keeps its shape."""
    chosen = choose(condition, a, b)
    if isinstance(a, Expression) and isinstance(b, Expression) and (a.key, a.extent) == (b.key, b.extent):
        return replace(chosen, extent=a.extent)
    return chosen


class _Run:
    def __init__(self, function: Callable[..., Any], arguments: Arguments, numbers: Mapping[str, float]) -> None:
        """Parameters that are among the `numbers` are given as those, and not as symbols."""
        self._function = function
        self._arguments = arguments
        self._numbers = numbers
        lead_dtype = arguments.dtypes[0] or "float64"
        self._recorder = Recorder(lead_dtype, speaks_pytorch="torch" in sys.modules and names_pytorch(function))

    def recording(self) -> Recording:
        with recording_with(self._recorder):
            outcome = every_path(self._one_path, self._joined)
        if isinstance(outcome, Exception):
            raise outcome
        return Recording(
            outcome,
            self._recorder.read_dtypes,
            self._recorder.may_raise,
            self._recorder.calls_a_users_op,
            self._recorder.row_use(outcome),
        )

    def _one_path(self) -> Outcome:
        names, dtypes, _, options = self._arguments
        self._recorder.start_path()
        symbols = [Symbol(self._recorder.argument(k, dtype), Memory(is_input=True)) for k, dtype in enumerate(dtypes)]
        given = {**dict(zip(names, symbols, strict=True)), **options, **self._numbers}
        try:
            results = _called(self._function, symbols[0], given)
            outcome: Outcome = tuple(
                map(_as_expression, results if isinstance(results, tuple | list) and results else [results])
            )
        except Exception as error:
            if not (self._recorder.refusals or _is_own_raise(error)):
                raise
            outcome = error
        if self._recorder.refusals:
            raise self._recorder.refusals[0]
        return outcome

    def _joined(self, condition: Expression, if_true: Outcome, if_false: Outcome) -> Outcome:
        """A path that raises gives NaN. Calls with numbers are checked before that."""
        errors = [outcome for outcome in (if_true, if_false) if isinstance(outcome, Exception)]
        results = [outcome for outcome in (if_true, if_false) if not isinstance(outcome, Exception)]
        if not results:
            return errors[0]
        if errors and min(condition.reads, default=self._arguments.inputs) < self._arguments.inputs:
            reason = "a kernel cannot raise an error for some values of an input. Check them before the call."
            raise Refusal(reason).with_traceback(errors[0].__traceback__)
        if len(results[0]) != len(results[-1]):
            counts = f"{len(results[0])} results on one path and {len(results[-1])} on another"
            raise Refusal(f"the formula returns {counts}. Return the same number on all.")
        self._recorder.may_raise |= bool(errors)
        undefined = (nan,) * len(results[0])
        a: Sequence[Term] = undefined if isinstance(if_true, Exception) else if_true
        b: Sequence[Term] = undefined if isinstance(if_false, Exception) else if_false
        return tuple(_either(condition, *pair) for pair in zip(a, b, strict=True))


def record(function: Callable[..., Any], arguments: Arguments, op_name: str) -> Recording:
    """Any failure is a TypeError that names its line, but for a NameError: a helper may be defined further down."""
    try:
        return _Run(function, arguments, {}).recording()
    except NameError:
        raise
    except Exception as error:
        if isinstance(error, Refusal):
            cause = str(error)
        elif _is_own_raise(error):
            cause = f"it raises {error!r}"
        else:
            cause = f"{error}. {GENERAL_WAY_OUT}."
        raise TypeError(f"{op_name} cannot be compiled{place(error, function)}: {cause}") from None


def check(function: Callable[..., Any], arguments: Arguments, numbers: Mapping[str, float]) -> None:
    """Raise what the formula itself raises for these values of its parameters."""
    try:
        _Run(function, arguments, numbers).recording()
    except Exception as error:  # Python's numbers fail at more than a kernel's do, such as a division by 0
        if _is_own_raise(error):
            raise


def place(error: Exception, function: Callable[..., Any]) -> str:
    """The deepest line of the user's own that the error passed through."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _PACKAGE not in Path(f.filename).parents]
    frames = [f for f in frames if f.filename == frames[0].filename or "site-packages" not in f.filename]
    if not frames:
        code = getattr(function, "__code__", None)
        return f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    source = f", `{frames[-1].line}`" if frames[-1].line else ""
    return f" ({frames[-1].filename}, line {frames[-1].lineno}{source})"
