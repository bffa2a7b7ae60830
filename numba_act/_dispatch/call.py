"""A call's way from arrays to results: adopt, check, plan, allocate, launch."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from .._graph.accuracy import check_precision
from .._runtime import cuda
from .._runtime.numba_internals import COMPILER_LOCK
from .arrays.layout import HOST, Layout
from .arrays.lookup import NUMPY, library_of
from .checks import check_inputs, check_out
from .definition import DEFINITIONS
from .plan import Plan
from .runner import Prepared, for_any_inputs, for_one_input, into_one_out, plain_signatures
from .signature import FORMS, Routine, routine

_MOST_PLANS = 512  # for each routine
_NUMBERS = (float, int, bool)
_MODERATE = 2.0**20
_COPY = routine("forward", 0)
_RELU = 3
_FROM_OUTPUT = {"forward": "from_output", "biased": "biased_from_output"}


class Tracer(Protocol):
    """A front end that turns calls into nodes of a program, instead of running them."""

    def is_compiling(self) -> bool:
        """Whether a compiler is reading this Python code instead of running it. Every call asks, so it is quick."""

    def sees(self, value: Any) -> bool: ...

    def trace(self, call: "Call") -> Any: ...


tracers: list[Tracer] = []  # at most one, added when its front end is imported


class Call(NamedTuple):
    """All that a call is, in plain values. It is what autograd, Dask and tracers are handed."""

    form: str
    op_id: int
    inputs: tuple[Any, ...]
    parameters: tuple[float, ...] = ()
    precision: str = "default"
    axis: int = -1
    out: Any = None

    def run(self) -> Any:
        compiling = tracers and tracers[0].is_compiling()
        if not compiling and (result := _compute_if_plain(self)) is not None:
            return result
        if tracers and any(map(tracers[0].sees, self.inputs)):
            return tracers[0].trace(self)
        outs = self.out if isinstance(self.out, tuple) else () if self.out is None else (self.out,)
        for array in (*self.inputs, *outs):
            if take_over := library_of(type(array)).deferral(array):
                return take_over(self)
        return _compute(routine(self.form, self.op_id), self)

    def compute(self) -> Any:
        """Run the kernels now, unseen by autograd and tracers."""
        result = _compute_if_plain(self)
        return _compute(routine(self.form, self.op_id), self) if result is None else result

    def input_names(self) -> tuple[str, ...]:
        return FORMS[self.form].inputs

    def lead(self) -> int:
        return FORMS[self.form].lead

    def backward_reads(self) -> Literal["inputs", "output", "nothing"] | None:
        """What this call's backward pass needs, or None if it is one. Slopes told from y lose the tails, but relu's."""
        form, definition = FORMS[self.form], DEFINITIONS[self.op_id]
        if not form.gradient:
            return None
        if self.form in _FROM_OUTPUT and definition.constant_slope:
            return "nothing"
        return "output" if form.along_rows or (self.form in _FROM_OUTPUT and self.op_id == _RELU) else "inputs"

    def backward(self, *operands: Any) -> "Call":
        """The backward pass, on dy and this call's inputs. Unless it reads those, y stands in the place of x."""
        form = FORMS[self.form].gradient
        if self.form in _FROM_OUTPUT and self.backward_reads() != "inputs":
            form = _FROM_OUTPUT[self.form]
        assert form is not None
        return Call(form, self.op_id, operands, self.parameters, self.precision, self.axis)


def _working_precision(call: Call) -> str:
    """float32's tails leave no room for an extreme parameter, so a call with one is computed in float64."""
    precision = check_precision(call.precision)
    for parameter in call.parameters:
        if not (1 / _MODERATE <= abs(parameter) <= _MODERATE or abs(parameter) in (0, math.inf)):
            return "wide"
    return precision


def _out_names(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out[{k}]" for k in range(count)]


def named_outs(out: Any, count: int) -> list[tuple[str, Any]]:
    """For each of `count` results, what messages call its `out`, and that array or None."""
    if isinstance(out, tuple) != (count > 1) or (count > 1 and len(out) != count):
        needed = "one array" if count == 1 else f"a tuple of {count}, each an array or None"
        got = f"a tuple of {len(out)}" if isinstance(out, tuple) else f"a single {type(out).__name__}"
        raise ValueError(f"out is {got}; it must be {needed}")
    return list(zip(_out_names(count), out if count > 1 else [out], strict=True))


def _adopt_outs(out: Any, count: int) -> list[Any]:
    if out is None:
        return [None] * count
    named = named_outs(out, count)
    return [None if array is None else library_of(type(array)).adopt_out(name, array) for name, array in named]


def _adopt_inputs(of: Routine, inputs: Sequence[Any]) -> list[Any]:
    names, lead = of.form.inputs, of.form.lead
    x = library_of(type(inputs[lead])).adopt(names[lead], inputs[lead])
    arrays = list(inputs)
    for k, value in enumerate(inputs):
        if k == lead:
            arrays[k] = x
        elif type(value) in _NUMBERS:
            arrays[k] = library_of(type(x)).scalar(value, x)
        else:
            arrays[k] = library_of(type(value)).adopt(names[k], value)
    return arrays


def _remember(of: Routine, key: Hashable, found: Any) -> None:
    if len(of.plans) >= _MOST_PLANS:
        of.plans.clear()
    of.plans[key] = found


def _prepare(of: Routine, call: Call, precision: str, arrays: Sequence[Any], outs: Sequence[Any]) -> Prepared:
    libraries = [library_of(type(array)) for array in arrays]
    layouts = [library.layout(array) for library, array in zip(libraries, arrays, strict=True)]
    results = check_inputs(of.form, layouts, call.axis)
    if results[0].device != HOST:
        cuda.require()
    likes = [of.form.inputs.index(name) for name in of.form.results_like]
    allocators = [libraries[k].allocator(arrays[k], result) for k, result in zip(likes, results, strict=True)]
    for name, out, result in zip(_out_names(len(outs)), outs, results, strict=True):
        layouts.append(result if out is None else library_of(type(out)).layout(out))
        if out is not None:
            check_out(name, layouts[-1], result)
    plan = Plan(of, layouts, precision, call.axis, len(call.parameters))
    scratch = Layout("uint8", "uint8", (plan.scratch_bytes,), (1,), plan.device)
    allocate_scratch = libraries[likes[0]].allocator(arrays[likes[0]], scratch) if plan.scratch_bytes else None
    return Prepared(plan, allocators, likes, allocate_scratch)


def _prepared(of: Routine, call: Call, arrays: Sequence[Any], outs: Sequence[Any]) -> Prepared:
    precision = _working_precision(call)
    kinds = [
        None if array is None else (type(array), library_of(type(array)).signature(array)) for array in (*arrays, *outs)
    ]
    key: tuple[Any, ...] = (precision, call.axis, *kinds)
    if (found := of.plans.get(key)) is None:
        with COMPILER_LOCK:  # a fork waits for it, and so never copies a half-finished import
            _remember(of, key, found := _prepare(of, call, precision, arrays, outs))
    return found


def _compute(of: Routine, call: Call) -> Any:
    arrays, outs = _adopt_inputs(of, call.inputs), _adopt_outs(call.out, len(of.form.results_like))
    plan, allocators, likes, allocate_scratch = _prepared(of, call, arrays, outs)
    results = [allocators[k](arrays[likes[k]]) if out is None else out for k, out in enumerate(outs)]
    operands = arrays + results
    if allocate_scratch:
        operands.append(allocate_scratch(arrays[likes[0]]))
    addresses = [library_of(type(array)).address(array) for array in operands]

    if call.out is not None and (arisen := [hazard for hazard in plan.hazards if hazard.arises(addresses)]):
        if any(hazard.other.array >= len(arrays) for hazard in arisen):
            raise ValueError("out[0] and out[1] overlap; each result needs memory of its own")
        return _by_way_of_copies(of, call, outs)
    if plan.device == HOST:
        plan.launch(addresses, plan.pack(*call.parameters), 0)
    else:
        _launch_in_order(plan, addresses, plan.pack(*call.parameters), operands, arrays[likes[0]])

    for k, out in enumerate(outs):
        like = call.inputs[likes[k]]
        if out is not None:
            library_of(type(out)).wrote(out)
            results[k] = call.out[k] if len(outs) > 1 else call.out
        elif like is not arrays[likes[k]] and NUMPY.is_scalar(like, results[k]):
            results[k] = results[k][()]
    return tuple(results) if len(results) > 1 else results[0]


def _launch_in_order(
    plan: Plan, addresses: Sequence[int], parameters: bytes, operands: Sequence[Any], lead: Any
) -> None:
    """The work goes on the lead's stream. An operand that belongs to another is waited for, and then waits."""
    library = library_of(type(lead))
    stream = library.stream(lead)
    others = {library_of(type(a)).stream(a) for a in operands if type(a) is not type(lead) or library.streams_by_array}
    others.discard(stream)
    for other in others:
        cuda.order(plan.device, other, stream)
    plan.launch(addresses, parameters, stream)
    for other in others:
        cuda.order(plan.device, stream, other)


def _by_way_of_copies(of: Routine, call: Call, outs: Sequence[Any]) -> Any:
    """For an `out` that partly overlaps an input."""
    fresh = _compute(of, call._replace(out=None))
    if len(outs) == 1:
        return _compute(_COPY, Call("forward", 0, (fresh,), out=call.out))
    pairs = zip(fresh, call.out, strict=True)
    return tuple(new if out is None else _compute(_COPY, Call("forward", 0, (new,), out=out)) for new, out in pairs)


def _compute_if_plain(call: Call) -> Any:
    """None unless every array is plain. The first such call goes the long way, and leaves a shortcut for the next."""
    arrays = call.inputs if call.out is None else (*call.inputs, call.out)
    if (signatures := plain_signatures(arrays)) is None:
        return None
    of = routine(call.form, call.op_id)
    if repeat := of.plans.get(key := (signatures, _working_precision(call), call.axis)):
        return repeat(arrays, call.parameters)
    result = _compute(of, call)
    prepared = _prepared(of, call, call.inputs, [call.out] * len(of.form.results_like))
    _remember(of, key, (for_any_inputs if call.out is None else into_one_out)(prepared, library_of(type(arrays[0]))))
    return result


def shortcut(call: Call) -> Callable[[Any], Any]:
    """For a call on one plain array that has just succeeded: the same call, as a function of the array alone."""
    prepared = _prepared(routine(call.form, call.op_id), call, call.inputs, [None])
    return for_one_input(prepared, library_of(type(call.inputs[0])), call.parameters)
