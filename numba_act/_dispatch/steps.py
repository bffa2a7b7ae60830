"""Signatures made from others, a step at a time.

A name lists the steps: "gate, packed 2, arrays 0=beta, backward". So any process can make a signature from its name,
which is what Dask's tasks and exported programs hold. A step's name and words are therefore kept for good.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from .._definitions.definition import DEFINITIONS
from .._graph import adjoints
from .._graph.accuracy import wanted, wanting
from .._graph.arms import through_taken_arms
from .._graph.derivatives import jacobian
from .._graph.guards import guarded
from .._graph.real import Real, convert, lift
from .operands import Operand, Role
from .signature import Signature, Trace

Step = Callable[..., Signature]  # of a signature, and then of the step's own words

_named: dict[str, Signature] = {}
_steps: dict[str, Step] = {}


def step(function: Step) -> Step:
    """Register a step under its function's name."""
    _steps[function.__name__] = function
    return function


def signature_named(name: str) -> Signature:
    if name not in _named:
        earlier_steps, _, last_step = name.rpartition(", ")
        word, *words = last_step.split()
        before = _named.get(earlier_steps) or signature_named(earlier_steps)
        after = _steps[word](before, *words)
        _named.setdefault(name, replace(after, name=name))  # another thread may have been first
    return _named[name]


def then(signature: Signature, word: str, words: Iterable[object] = ()) -> Signature:
    """The signature after one more step. `word` is the step's name."""
    return signature_named(" ".join([f"{signature.name}, {word}", *[str(each) for each in words]]))


def root(signature: Signature, name: str = "") -> Signature:
    """Let names start from this signature, under its own name or another."""
    _named[name or signature.name] = signature
    return signature


def backward_of(forward: Signature, given: Sequence[int], wanted: Sequence[int], word: str = "backward") -> Signature:
    """The pass from the dy of the results that are `given` to the gradients of the inputs that are `wanted`."""
    signature = then(forward, word, given if len(given) < len(forward.results) else ())
    return then(signature, "only", wanted) if len(wanted) < len(forward.inputs) else signature


def _changed(signature: Signature, trace: Trace, **changes: Any) -> Signature:
    """With another trace, which the stated gradients are no longer those of."""
    unstated = replace(signature, gradients=None, gradients_from_output=None, resumption=None, is_linear=False)
    return replace(unstated, trace=trace, **changes)


def _places(operands: Sequence[Operand], chosen: Iterable[int]) -> list[int]:
    """Where the chosen operands' parts are, among the parts of them all."""
    starts = [0, *accumulate(len(operand.parts) for operand in operands)]
    return [place for k in chosen for place in range(starts[k], starts[k + 1])]


@step
def arrays(signature: Signature, *parameters: str, may_be_mask: bool = False) -> Signature:
    """Some parameters, each written as position=name, come as arrays after the other inputs."""
    pairs = [parameter.split("=") for parameter in parameters]
    positions = [int(position) for position, _ in pairs]
    names = [name for _, name in pairs]

    def trace(op_id: int, numbers: Sequence[Real], *operands: Real) -> Sequence[Real]:
        inputs = operands[: -len(names)]
        from_arrays = dict(zip(positions, operands[-len(names) :], strict=True))
        numbers = [convert(from_arrays.get(k, number), number.width) for k, number in enumerate(numbers)]
        with wanting(wanted()._replace(unchecked=True)):
            results = signature.trace(op_id, numbers, *inputs)
        return [guarded(result) for result in results]

    more = [Operand(name, Role.BROADCAST, may_be_wider=True, may_be_mask=may_be_mask) for name in names]
    return _changed(signature, trace, inputs=(*signature.inputs, *more))


@step
def arrays_or_masks(signature: Signature, *parameters: str) -> Signature:
    return arrays(signature, *parameters, may_be_mask=True)


@step
def packed(signature: Signature, parts: str, *, interleaved: bool = False) -> Signature:
    """The first inputs are the parts of one array."""
    others = signature.inputs[int(parts) :]
    name = "packed" if any(other.name == "x" for other in others) else "x"
    return replace(signature, inputs=(Operand(name, Role.PACKED, tuple(range(int(parts))), interleaved), *others))


@step
def interleaved(signature: Signature, parts: str) -> Signature:
    return packed(signature, parts, interleaved=True)


@step
def only(signature: Signature, *words: str) -> Signature:
    """It gives only these results."""
    kept = list(map(int, words))

    def trace(*arguments: Any) -> list[Real]:
        results = signature.trace(*arguments)
        return [results[place] for place in _places(signature.results, kept)]

    results = tuple(signature.results[k] for k in kept)
    likes = tuple(signature.likes[k] for k in kept)
    return _changed(signature, trace, results=results, likes=likes)


def terms_of(
    forward: Signature, op_id: int, parameters: Sequence[Real], inputs: Sequence[Real], by: Sequence[int]
) -> Callable[[Real, int, int], Real | None]:
    """A function that gives a factor times the slope of result y by input x, or None if there is no such slope.

    It is an ordinary IEEE product, but for the arms of a user's formula that are not taken.
    """
    slopes = dict(zip(by, jacobian(lambda *xs: forward.trace(op_id, parameters, *xs), inputs, by), strict=True))
    results = forward.trace(op_id, parameters, *inputs) if DEFINITIONS[op_id].policy.has_arms else ()

    def term(factor: Real, y: int, x: int) -> Real | None:
        if (slope := slopes[x][y]) is None:
            return None
        return through_taken_arms(factor * slope, results[y], inputs[x]) if results else factor * slope

    return term


def total_of(terms: Iterable[Real | None], like: Real) -> Real:
    """Their sum; or 0, in the width of `like`, if all are None."""
    present = [term for term in terms if term is not None]
    return guarded(reduce(Real.__add__, present)) if present else lift(0, like)[0]


def _is_of_a_row(result: Operand) -> bool:
    """A broadcast result is not: it is the sum of a number at each element."""
    return (result.per_row or result.lacks_axes) and result.role is not Role.BROADCAST


def _derivative(forward: Signature, trace: Trace, seeds: Sequence[Operand], *, backward: bool) -> Signature:
    """A backward pass, or else a tangent. It takes the seeds that its slopes are multiplied by, and then the inputs."""
    if forward.loop.why_no_derivative:
        raise RuntimeError(forward.loop.why_no_derivative)
    seeds = [replace(seed, role=Role.BROADCAST) if seed.role is Role.FULL else seed for seed in seeds]
    likes = range(len(forward.inputs)) if backward else forward.likes
    return _changed(
        forward,
        trace,
        inputs=(*seeds, *forward.inputs),
        results=forward.inputs if backward else forward.results,
        loop=forward.loop.differentiated(backward=backward),
        lead=len(seeds) + forward.lead,
        likes=tuple(len(seeds) + like for like in likes),
    )


@step
def backward(forward: Signature, *words: str) -> Signature:
    """It takes a dy for each of these results, or for them all, and gives each input's gradient."""
    given = list(map(int, words)) or range(len(forward.results))
    places = _places(forward.results, given)

    def trace(op_id: int, parameters: Sequence[Real], *operands: Real) -> list[Real]:
        dys = operands[: len(places)]
        inputs = operands[len(places) :]
        if forward.loop.reduces:
            seeds = [adjoints.Seed(k, dy, _is_of_a_row(forward.results[k])) for k, dy in zip(given, dys, strict=True)]
            found = adjoints.gradients(partial(forward.trace, op_id, parameters), inputs, seeds)
            return [total_of([gradient], dys[0]) for gradient in found]
        term = terms_of(forward, op_id, parameters, inputs, range(len(inputs)))
        gradients = []
        for x in range(len(inputs)):
            terms = [term(dy, y, x) for dy, y in zip(dys, places, strict=True)]
            gradients.append(total_of(terms, dys[0]))
        return gradients

    dys = [replace(forward.results[k], name="dy" if len(forward.results) == 1 else f"dy[{k}]") for k in given]
    stated = None if words else forward.gradients
    return _derivative(forward, stated or trace, dys, backward=True)


@step
def from_output(forward: Signature) -> Signature:
    """The backward pass, with y in the place of x."""
    inputs = (replace(forward.inputs[0], name="y"), *forward.inputs[1:])
    return backward(replace(forward, inputs=inputs, gradients=forward.gradients_from_output))


@step
def tangent(forward: Signature, *words: str) -> Signature:
    """It takes a tangent for each of these inputs, and gives each result's."""
    moving = list(map(int, words))
    places = _places(forward.inputs, moving)

    def trace(op_id: int, parameters: Sequence[Real], *operands: Real) -> list[Real]:
        tangents = operands[: len(places)]
        inputs = operands[len(places) :]
        if forward.loop.reduces:
            seeds = dict(zip(places, tangents, strict=True))
            found = adjoints.tangents(partial(forward.trace, op_id, parameters), inputs, seeds)
            return [total_of([tangent], tangents[0]) for tangent in found]
        term = terms_of(forward, op_id, parameters, inputs, places)
        results = []
        for y in _places(forward.results, range(len(forward.results))):
            terms = [term(dx, y, x) for dx, x in zip(tangents, places, strict=True)]
            results.append(total_of(terms, tangents[0]))
        return results

    tangents = [replace(forward.inputs[k], name=f"the tangent of {forward.names[k]}") for k in moving]
    return _derivative(forward, trace, tangents, backward=False)
