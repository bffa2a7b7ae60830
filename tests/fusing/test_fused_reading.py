"""A `forward` that could tell a proxy from the real thing is left alone, and the log says why."""

import copy
import enum
import functools
import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from changed_models import assert_near, outcome
from torch import nn
from torch.nn import functional
from torch_cases import normal

from numba_act.torch import fuse

pytestmark = pytest.mark.usefixtures("any_size_is_large")

FLOATS = {torch.float32, torch.float64}
GAINS = {torch.float32: 2}


class Mode(enum.Enum):
    PLAIN = "plain"


class Policy(enum.Enum):
    WIDE = "wide"

    def covers(self, y):
        return isinstance(y, torch.Tensor)


class Nothing(nn.Module):
    def forward(self, x):
        return None


class Record(nn.Module):
    def forward(self, x):
        return SimpleNamespace(weights=None, node=2, keys=3)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.total = 0, torch.zeros(())

    def forward(self, x):
        self.calls += 1
        self.total = self.total + 1
        return x


class WithResidual(nn.Module):
    def forward(self, x, residual=None):
        return 2 * x if residual is None else x + residual


def is_half(y):
    return y.dtype in {torch.float16, torch.bfloat16}


def is_missing(y):
    return y is None


def is_none_by_name(*, y):
    return y is None


def is_a_sequence(y):
    match y.shape:
        case [*_]:
            return True
    return False


def has_a_mask(y):
    try:
        return y.mask is not None
    except AttributeError:
        return False


def a_variable_is_none(self, y):
    found = self.nothing(y)
    return found is None


def a_keyword_is_none(**kwargs):
    return kwargs.get("y") is None


def a_slice_is_none(self, y):
    if y is not None:
        y = self.gate(y)[:, None]
    return y is None


def count_between(self, y):
    before = self.counter.total
    self.counter(y)
    return self.counter.total - before


@functools.wraps(functional.silu)
def twice_silu(x):
    return 2 * functional.silu(x)


def module_of(forward, **members):
    torch.manual_seed(0)
    module = type("Block", (nn.Module,), {"forward": forward, "helper": lambda self: None})()
    module.gate, module.up = nn.Linear(4, 4), nn.Linear(4, 4)
    module.nothing, module.record, module.counter, module.merge = Nothing(), Record(), Counter(), WithResidual()
    module.act, module.mode, module.policy = functional.silu, Mode.PLAIN, Policy.WIDE
    module.kind, module.dtype, module.bias, module.gain = "wide", torch.float32, None, np.float64(1.5)
    for name, value in members.items():
        setattr(module, name, value)
    return module


def scaled_by_an_answer(self, x):
    y = x * torch.sigmoid(x)
    return y.flip(0) * (1 + self.question(self, y))


def report_if_right(stock):
    report = fuse(model := copy.deepcopy(stock))
    for _ in range(2):
        assert_near(*(outcome(module, normal(2, 4)) for module in (model, stock)))
    return report


UNANSWERABLE = {
    "a set": lambda self, y: y.dtype in {torch.float32, torch.float64},
    "a set of constants": lambda self, y: y.ndim in {2, 3},
    "a global set": lambda self, y: y.dtype in FLOATS,
    "a set in a helper": lambda self, y: not is_half(y),
    "a set of results": lambda self, y: len({y.dtype, y.dtype}),
    "a set of settings": lambda self, y: len({self.act, self.act}),
    "a tuple": lambda self, y: y.dtype in (torch.float32, torch.float64),
    "a list's count": lambda self, y: [torch.float32].count(y.dtype),
    "a dict": lambda self, y: {torch.float32: 2}.get(y.dtype, 0),
    "a global dict": lambda self, y: GAINS.get(y.dtype, 0),
    "a device": lambda self, y: y.device.type in {"cpu"},
    "is a dtype": lambda self, y: y.dtype is torch.float32,
    "is True": lambda self, y: y.is_cpu is True,
    "is itself": lambda self, y: y.contiguous() is y,
    "a child's result is None": lambda self, y: self.nothing(y) is None,
    "a field of it is None": lambda self, y: self.record(y).weights is None,
    "a helper's argument is None": lambda self, y: is_missing(self.nothing(y)),
    "a named argument is None": lambda self, y: is_none_by_name(y=self.nothing(y)),
    "either of two is None": lambda self, y: (self.nothing(y) if self.kind else self.kind) is None,
    "a variable is None": a_variable_is_none,
    "a variable that its line sets is None": lambda self, y: ((y := self.nothing(y)), y is None)[1],
    "a keyword is None": lambda self, y: a_keyword_is_none(y=self.nothing(y)),
    "isinstance": lambda self, y: isinstance(y, torch.Tensor),
    "is_tensor": lambda self, y: 1 if torch.is_tensor(y) else 0,
    "type": lambda self, y: type(y) == torch.Tensor,  # noqa: E721
    "a class": lambda self, y: y.__class__.__name__ == "Tensor",
    "a child's class": lambda self, y: self.gate.__class__.__name__ == "Linear",
    "hasattr": lambda self, y: hasattr(y, "mask"),
    "try": lambda self, y: has_a_mask(y),
    "match": lambda self, y: is_a_sequence(y),
    "str": lambda self, y: str(y.dtype) == "torch.float32",
    "an f-string": lambda self, y: f"{y.dtype}" == "torch.float32",
    "a repr": lambda self, y: f"{self.gate!r}".startswith("Linear"),
    "format": lambda self, y: "float" in "{}".format(y.dtype),  # noqa: UP032
    "a percent sign": lambda self, y: "float" in "%s" % y.dtype,  # noqa: UP031
    "a method's identity": lambda self, y: self.helper == self.helper,
    "a method of an enumeration": lambda self, y: self.policy.covers(y),
    "a child's changed setting": lambda self, y: 0 * self.counter(y) + self.counter.calls,
}
ANSWERABLE = {
    "a setting in a set": lambda self, y: self.kind in {"wide", "narrow"},
    "a setting in a dict": lambda self, y: {torch.float32: 2}[self.dtype],
    "a setting is None": lambda self, y: self.bias is None,
    "a parameter is None": lambda self, y: self.gate.bias is not None,
    "a setting is True": lambda self, y: self.training is True,
    "a helper's argument is None": lambda self, y: is_missing(self.bias),
    "a slice is None": a_slice_is_none,
    "a keyword is None": lambda self, y: a_keyword_is_none(z=y),
    "a parameter's dtype": lambda self, y: self.gate.weight.dtype in [torch.float16, torch.float32],
    "a compiler is at work": lambda self, y: 2 if torch.jit.is_scripting() else 3,
    "an enumeration": lambda self, y: self.mode == Mode.PLAIN,
    "a number of NumPy's": lambda self, y: self.gain,
    "a string of a setting": lambda self, y: f"{self.dtype}".endswith("32"),
    "an answer that is only computed with": lambda self, y: y.dtype == torch.float32,
    "fields with a proxy's names": lambda self, y: self.record(y).node + self.record(y).keys,
    "a child that tests its argument": lambda self, y: self.merge(y, self.nothing(y)),
    "a setting of a child that was called": lambda self, y: self.gate(y) / self.gate.out_features,
    "a child's changed tensor": count_between,
}


@pytest.mark.parametrize("name", UNANSWERABLE)
def test_a_question_that_a_proxy_cannot_answer(name):
    assert report_if_right(module_of(scaled_by_an_answer, question=UNANSWERABLE[name])) == {}


@pytest.mark.parametrize("name", ANSWERABLE)
def test_a_question_that_the_reader_can_answer(name):
    assert report_if_right(module_of(scaled_by_an_answer, question=ANSWERABLE[name]))[""].startswith("silu")


def gated(self, x):
    return self.act(self.gate(x)) * self.up(x)


def gated_and_projected(self, x):
    return self.up(gated(self, x))


@pytest.mark.parametrize("wrapper", [twice_silu, torch.no_grad()(functional.silu)], ids=["ours", "PyTorch's"])
def test_a_wrapper_is_not_taken_for_the_operator_whose_name_it_has(wrapper):
    assert report_if_right(module_of(gated_and_projected)) == {"": "swiglu"}
    assert report_if_right(module_of(gated_and_projected, act=wrapper)) != {"": "swiglu"}
    report_if_right(module_of(scaled_by_an_answer, act=wrapper, question=lambda self, y: self.act(y)))


def overwrites_a_view(self, x):
    view = x.view(-1)
    gate = torch.sigmoid(x)
    self.in_place(view)
    return x * gate


def overwrites_by_position(self, x):
    view = x.view(-1)
    gate = torch.sigmoid(x)
    functional.relu(view, True)
    return x * gate


def overwrites_a_parameter(self, x):
    gate = self.gate.bias * x
    self.in_place(self.gate.bias.data)
    return x * gate


@pytest.mark.parametrize("forward", [overwrites_a_view, overwrites_by_position, overwrites_a_parameter])
def test_a_write_between_a_formulas_operators(forward):
    assert fuse(module_of(forward, in_place=nn.ReLU(inplace=True))) == {}


def checks_its_settings(self, x, *args, **named):
    if self.kind not in ("wide", "narrow") or len(args) > 0:
        raise ValueError(f"{self.kind!r} is no kind, for {x.shape}")
    assert self.mode == Mode.PLAIN
    ys, times = [], 0
    for gain, shift in zip((1, 2), [+1.0, -1.0], strict=True):
        ys.append(gain * x[:, 0:4] + shift)
        times += 1
    while times > 1 and not named:
        times -= 1
    first, *others = ys
    rows, columns = x.shape
    y = torch.cat((first, *others), **{"dim": 0}).view(2 * rows, columns)
    return +y * torch.sigmoid(y) if self.bias is not None else y * torch.sigmoid(y)


def test_ordinary_python_is_read():
    assert report_if_right(module_of(checks_its_settings)) == {"": "formula, silu"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a set", "it looks in a set or a dict for a value that is known only when it runs (in <lambda>, line "),
        ("isinstance", "it uses isinstance"),
        ("try", "has_a_mask has a `with`, a `try`"),
        ("match", "is_a_sequence uses the instruction MATCH_SEQUENCE"),
        ("a child's changed setting", "it reads counter.calls after a call that may have changed it"),
    ],
)
def test_the_log_says_why(name, reason, caplog):
    model = nn.ModuleDict({"block": module_of(scaled_by_an_answer, question=UNANSWERABLE[name])})
    with caplog.at_level(logging.INFO, "numba_act"):
        fuse(model)
    assert f"fuse left block (Block) alone: {reason}" in caplog.text
    assert "fuse left block.gate (Linear) alone: it has no chain of operators that an op computes" in caplog.messages
    assert "fuse left block.counter (Counter) alone: Counter.forward sets an attribute" in caplog.messages
    assert {(record.name, record.levelname) for record in caplog.records} == {("numba_act", "INFO")}
