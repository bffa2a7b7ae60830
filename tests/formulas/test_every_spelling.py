"""Every spelling that a formula accepts, with each of its optional arguments, against the same line in its library.

The outcome is agreement or a TypeError. The shape is square, so that a wrong axis would not fail by itself.
A new spelling needs a line here, or the last test fails.
"""

import collections
import functools
import math
import re
import warnings
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from along_rows import summed_to

import numba_act as na
from numba_act._api.users.torch_spellings import METHODS, NUMPY, TORCH

SHAPE = (6, 6)
SCOPE = {"np": np, "math": math, "special": scipy.special, "torch": torch, "F": F, "ml_dtypes": ml_dtypes}
LINES_PER_KERNEL = 40
TOLERANCES = {"float32": {"rtol": 2e-5, "atol": 2e-6}, "bfloat16": {"rtol": 2**-5, "atol": 2**-6}}
GIVE_CONSTANTS = {"new_tensor", "is_floating_point", "size"}  # which have no shape, and so have lines of their own
LEAST_JUMP = 2**-7  # of `x % y`, where y divides x

# What may follow x, other than y. Lines that the library itself refuses are left out.
AFTER_X = ["", "y", "1", "-1", "0.375", "y, 1", "-0.5, 0.75", "0.75, -0.5", "None, y", "y, y * y", "1, True"]
KEYWORDS = {
    "add sub subtract": ["y, alpha=3"],
    "div divide": ["y, rounding_mode=None", "y, rounding_mode='floor'", "y, rounding_mode='trunc'"],
    "clamp clip": ["min=y", "max=0.25", "a_min=y, a_max=None"],
    "max min amax amin": ["axis=0", "dim=1", "dim=0, keepdim=True", "initial=0", "axis=-1, keepdims=True"],
    "sum mean logsumexp reduce": ["(0, 1)", "axis=0, keepdims=True", "dim=[-1]", "None", "0, None", "1, where=y > 0"],
    "sum": ["-1, dtype=torch.float64", "-1, dtype=float", "axis=()", "0, None, None, True", "initial=1", "0, True"],
    "var std": ["ddof=0", "-1, ddof=1", "0, unbiased=False", "False", "0, False, True", "axis=1, correction=0"],
    "norm vector_norm": ["2, 0", "1, -1", "1, (0, 1)", "ord=1", "p=1, dim=1", "'fro'", "'nuc'", "3", "ord=2, axis=0"],
    "softmax log_softmax normalize": ["dim=0", "axis=-1", "-1, torch.float32"],
    "rms_norm layer_norm": ["(6,)", "(6, 6), y", "x.shape[-1:], eps=0.5"],
    "round around": ["decimals=1", "decimals=-1"],
    "logit": ["eps=0.125"],
    "nan_to_num": ["nan=2.0, posinf=3.0, neginf=-4.0", "copy=False"],
    "gelu": ["approximate='tanh'"],
    "softplus": ["beta=2", "beta=2, threshold=1"],
    "elu celu": ["alpha=0.5"],
    "leaky_relu": ["negative_slope=0.25"],
    "hardtanh": ["min_val=-0.25, max_val=0.5"],
    "hardshrink softshrink": ["lambd=0.25"],
    "relu silu hardswish mish selu relu6 hardsigmoid": ["inplace=False", "inplace=True"],
    "exp multiply": ["out=None", "dtype=np.float16", "where=False"],
    "zeros_like ones_like": ["dtype=bool", "dtype=torch.bool", "dtype=torch.int32", "shape=(1,)", "requires_grad=True"],
    "full_like": ["0.3, dtype=torch.bfloat16", "0.3, dtype=np.float16", "0.3, dtype=int", "fill_value=2"],
    "clone contiguous": ["memory_format=torch.contiguous_format"],
    "to type astype": [
        *(f"torch.{name}" for name in "float16 bfloat16 float32 float64 bool int64 uint8 float8_e4m3fn".split()),
        *("np.float16", "float", "bool", "int", "'float16'", "'cpu'", "y.dtype", "y.half().dtype", "dtype=torch.half"),
        *("torch.HalfTensor", "torch.LongTensor", "'torch.HalfTensor'", "'cpu', torch.half", "y.device, y.dtype"),
    ],
    "type_as": ["y.half()", "y > 0", "torch.ones((), dtype=torch.half)", "torch.ones((), dtype=torch.long)"],
    "masked_fill": ["y > 0, 2.0", "y > 0, torch.finfo(x.dtype).min"],
    "where": ["y > 0, y", "y > 0, 0.5"],
    "prelu": ["y[0]", "torch.tensor([0.25], dtype=x.dtype)"],
    "dropout": ["0.5, False", "p=0"],
    "addcmul": ["x, y, value=2"],
    "threshold": ["0.25, 7"],
}
OPERATORS = [f"{a} {sign} {b}" for sign in "+ - * / ** % // < <= > >= == != & | ^ @".split() for a, b in ("xy", "2x")]
WHOLE_LINES = [
    *OPERATORS,
    *(f"(x > 0) {sign} (y > 0)" for sign in "+ - * & | ^ == != <".split()),
    *("-x", "+x", "abs(x)", "~(x > 0)", "x ** 3", "x ** -2", "x ** 0.5", "x.T", "x.mT", "x.real", "sum([x, y])"),
    *("x.sum(0) / x.shape[0]", "x - x.mean(0)", "x - x.mean(1)", "x / x.shape[1]", "x.sum(-1)[:, None]"),
]
PYTORCH_LINES = [
    *("torch.where(y > 0, x, y)", "torch.where(condition=y > 0, input=0.5, other=x)", "x * x.data", "x * x.detach()"),
    *("(x * 2).add_(y)", "(x * 2).clamp_(min=0).mul_(y)", "F.relu(x * y, inplace=True)", "torch.as_tensor(x) * y"),
    *("x if torch.is_tensor(x) else y", "x if isinstance(y, torch.Tensor) else y", "torch.tensor(x) * x"),
    *("x if x.dtype in {torch.float16, torch.bfloat16} else y", "x * torch.finfo((x * y.float()).dtype).eps"),
    *("x.max(1).values", "torch.min(x, 0, True)[0]", "x.sum(1) / x.size(1)", "torch.var_mean(x, 0)[0]"),
    *("torch.std_mean(x, 1, False)[1]", "torch.ones_like(x).sum(1) * x.sum(1)"),
    "torch.where(x.sum(1, True) > 0, x.sum(1, True), 0)",
    "torch.no_grad()(lambda: x * y)() + x",
    *(
        "(x > 0).int() * y",
        "(x > 0).long() * y",
        "x * x.new_tensor(0.3)",
        "x * x.new_tensor(y)",
        "x * torch.tensor(0.3).to(x)",
    ),
    *("x if x.is_floating_point() else y", "x * torch.tensor(0.3, dtype=float, device=x.device)"),
]
NUMPY_LINES = [
    *(
        "np.where(y > 0, x, y)",
        "np.max([x, y], 0)",
        "np.min([x, y], axis=1)",
        "np.amax((x, y))",
        "np.amax((x, y), 0)",
        "np.amin([x, y], 0)",
        "np.float16(x)",
    ),
    *("np.asarray(x)", "np.array(x, np.float16)", "x if np.isscalar(x) else y", "np.logical_or(x, y > 0)"),
    *("x if isinstance(x, np.ndarray) else y", "x if x.dtype == np.float32 else y", "x.dtype.type(0.3) * x"),
    "x if x.dtype.type is np.float32 else y",
    *(
        "np.bitwise_and(x > 0, y > 0)",
        "np.bitwise_or(x > 0, y > 0)",
        "np.invert(x > 0)",
        "np.bitwise_xor(x > 0, y > 0)",
    ),
]


def calls_of(name):
    keywords = [
        each for names, listed in KEYWORDS.items() if name.rpartition(".")[2] in names.split() for each in listed
    ]
    return [*AFTER_X, *keywords]


def short_name(name):
    return name.removeprefix("linalg_").removeprefix("special_").removeprefix("_").replace("log_sigmoid", "logsigmoid")


def lines_with(holders, names):
    for name in sorted(set(names) - GIVE_CONSTANTS):
        short = short_name(name)
        for holder in holders:
            if holder not in ("torch.special", "torch.linalg") or name.startswith(holder.removeprefix("torch.")):
                yield from (f"{holder}.{short}({'' if holder == 'x' else 'x, '}{rest})" for rest in calls_of(short))


def data(dtype):
    """x, y and dy. They are odd multiples of 1/64 within ±1, so none lies on a kink, and x never equals y."""
    x, y = np.random.default_rng(0).permutation(np.arange(-63, 64, 2) / 64).reshape(2, -1)
    return [np.resize(each, SHAPE).astype(dtype) for each in (x, y, x[::-1])]


def function_of(line):
    return eval(f"lambda x, y: {line}", SCOPE)


def in_pytorch(line, dtype):
    """The value, and the gradients of x and y."""
    x, y, dy = (torch.tensor(each, dtype=getattr(torch, dtype)) for each in data(float))
    leaves = [x.requires_grad_(), y.requires_grad_()]
    value = function_of(line)(x * 1, y * 1)
    if not isinstance(value, torch.Tensor):
        return value, None
    total = (value.to(dy.dtype) * dy).sum() + 0 * (x + y).sum()
    return value.detach().double().numpy(), [each.double().numpy() for each in torch.autograd.grad(total, leaves)]


def in_numpy(line, dtype):
    """Gradients are by central differences in float64, which cannot see through a cast that rounds."""
    function, (x, y, dy), step = function_of(line), data(float), 2.0**-20
    value = function(*data(dtype)[:2])
    if np.shape(value) != SHAPE or not isinstance(value, np.ndarray) or re.search("float16|dtype", line):
        return value, None
    differences = [1.0 * function(x + a, y + b) - function(x - a, y - b) for a, b in [(step, 0), (0, step)]]
    return value, [np.where(abs(each) > LEAST_JUMP, np.nan, dy * each / (2 * step)) for each in differences]


def lines_of(library):
    methods = lines_with(["x"], {*TORCH, *METHODS})
    if library is in_pytorch:
        return [
            *lines_with(["torch", "F", "torch.special", "torch.linalg"], TORCH),
            *methods,
            *WHOLE_LINES,
            *PYTORCH_LINES,
        ]
    return [*lines_with(["np", "np.linalg", "special"], NUMPY), *methods, *WHOLE_LINES, *NUMPY_LINES]


@functools.cache
def accepted(library, dtype):
    """The lines that both the library and we accept, with the library's results, by what they are recorded as."""
    found = collections.defaultdict(dict)
    for line in dict.fromkeys(lines_of(library)):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = library(line, dtype)
        except Exception:
            continue
        with suppress(TypeError):
            (recording,) = na.activation(function_of(line))._definition.usual(dtype).recordings
            found[recording.digest, recording.row_use][line] = expected
    return found


def cases(library, dtype):
    return [lines for (_, row_use), lines in accepted(library, dtype).items() if row_use is None]


def one_op_for(lines):
    """Its third input picks the line. Compiling takes nearly all the time, and one large kernel is quicker."""
    picked = functools.reduce(lambda rest, k: f"np.where(which == {k}, {lines[k]}, {rest})", range(len(lines)), "0")
    return na.activation(eval(f"lambda x, y, which: {picked}", SCOPE))


def faults(expected, value, gradients, dtype):
    if np.shape(expected[0]) != SHAPE:
        return ["shape"]
    exact, close = np.asarray(expected[0], float), functools.partial(np.allclose, **TOLERANCES[dtype], equal_nan=True)
    found = [] if close(value.astype(float), exact) else ["value"]
    for name, got, gradient in zip(("dx", "dy"), gradients, expected[1] or (), strict=False):
        is_defined = np.isfinite(exact) & ~np.isnan(gradient)
        found += [] if close(got.astype(float)[is_defined], gradient[is_defined]) else [name]
    return found


@pytest.mark.filterwarnings("ignore:Passing more than 2 positional arguments")
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("library", [in_pytorch, in_numpy])
def test_each_line_agrees_with_its_library_or_is_refused(device, library, dtype):
    wrong, groups = {}, cases(library, dtype)
    for start in range(0, len(groups), LINES_PER_KERNEL):
        batch = groups[start : start + LINES_PER_KERNEL]
        op = one_op_for([next(iter(group)) for group in batch])
        x, y, dy = (np.stack([each] * len(batch)) for each in data(dtype))
        which = np.arange(len(batch)).astype(dtype)[:, None, None] + np.zeros_like(x)
        values, (dx, dy, _) = device.call(op, x, y, which), device.call(op.backward, dy, x, y, which)
        for k, group in enumerate(batch):
            wrong |= {line: faults(expected, values[k], (dx[k], dy[k]), dtype) for line, expected in group.items()}
    assert {line: found for line, found in wrong.items() if found} == {}


@pytest.mark.filterwarnings("ignore:Passing more than 2 positional arguments")
@pytest.mark.parametrize("library", [in_pytorch, in_numpy])
def test_each_reduction_agrees_with_its_library_or_is_refused(device, library):
    """Rows always lie along memory here, so that all the axes share a kernel. NumPy's lines give no gradients."""
    wrong, refused = [], []
    for (_, row_use), lines in accepted(library, "float32").items():
        if row_use is None:
            continue
        op = na.activation(function_of(next(iter(lines))))
        x, y, dy = (np.asarray(each, order="F" if row_use.axes == (0,) else "C") for each in data("float32"))
        try:
            value = device.call(op, x, y)
        except ValueError:
            refused += lines
            continue
        for line, (expected, gradients) in lines.items():
            pairs = [(value, expected)]
            if isinstance(expected, tuple):  # a bare `x.max(1)` may be NumPy's, so it gives the values alone
                pairs = [
                    (a, b.detach()) for a, b in zip(value if type(value) is tuple else [value], expected, strict=False)
                ]
            elif library is in_pytorch:
                pairs += zip(device.call(op.backward, summed_to(dy, value.shape), x, y), gradients, strict=True)
            if not all(np.shape(a) == np.shape(b) and np.allclose(a, b, **TOLERANCES["float32"]) for a, b in pairs):
                wrong.append(line)
    assert wrong == []
    assert refused == ["x - x.mean(1)"]


def test_every_spelling_has_a_line_that_is_accepted():
    groups = [group for library in (in_pytorch, in_numpy) for group in accepted(library, "float32").values()]
    lines = [line for group in groups for line in group]
    used = set(re.findall(r"\.(\w+)\(", " ".join(lines)))
    assert {short_name(name).rpartition(".")[2] for name in (*NUMPY, *TORCH, *METHODS)} - used == set()
