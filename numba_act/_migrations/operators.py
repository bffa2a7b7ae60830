"""The 18 operators that exported programs of formats 1 and 2 use. Each is one signature of `numba_act::call`.

Format 2 also starts signatures' names from theirs, as in "gate_backward, only 0".
"""

from typing import Any

from .._dispatch.call import Call
from .._dispatch.steps import root, signature_named
from .._hosts.torch.operators import SETTINGS, call_named, define, gradients

SIGNATURES = {
    "forward": "forward",
    "backward": "forward, backward",
    "from_output": "forward, from_output",
    "biased": "biased",
    "biased_backward": "biased, backward",
    "biased_from_output": "biased, from_output",
    "gate": "gate",
    "gate_backward": "gate, backward",
    "packed": "gate, packed 2",
    "packed_backward": "gate, packed 2, backward",
    "glu": "glu",
    "glu_backward": "glu, backward",
    "prelu": "prelu",
    "prelu_backward": "prelu, backward",
    "softmax": "softmax",
    "softmax_backward": "softmax, from_output",
    "log_softmax": "log_softmax",
    "log_softmax_backward": "log_softmax, from_output",
}


def _define(name: str) -> None:
    """The operator takes each input as an argument of its own, and then the settings."""
    signature = root(signature_named(SIGNATURES[name]), name)
    count = len(signature.inputs)

    def call_of(*arguments: Any) -> Call:
        return call_named(arguments[:count], signature.name, *arguments[count:])

    def backward(context: Any, *dys: Any) -> tuple[Any, ...]:
        needed = context.needs_input_grad
        return *gradients(context, dys, needed[:count]), *[None for _ in needed[count:]]

    inputs = ", ".join(f"Tensor {input_name}" for input_name in signature.names)
    results = ", ".join("Tensor" for _ in signature.results)
    define(name, f"({inputs}, {SETTINGS}) -> ({results})", call_of, backward, lambda results: results)


for _name in SIGNATURES:
    _define(_name)
