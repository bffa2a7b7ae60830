"""Every norm, MLP and activation class of transformers, timm and diffusers that can be built, against its fused copy.

`pytest --survey -s tests/fusing/test_fused_survey.py` prints the counts.
"""

import copy
import importlib
import inspect
import pkgutil
import re
from collections import Counter
from contextlib import suppress

import pytest
import torch
from spies import spy_on_runners
from timm_alone import import_timm
from torch import nn
from torch_cases import normal

from numba_act.torch import fuse

pytestmark = [pytest.mark.survey, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("any_size_is_large")]

WIDTH = 8
SHAPES = [(2, WIDTH, WIDTH), (2, WIDTH, WIDTH, WIDTH), (2, WIDTH)]
KINDS = re.compile(r"Norm|MLP|Mlp|FeedForward|FFN|Activation|[A-Za-z]LU|Swish|Mish|Snake|Tanh|Sigmoid|LayerScale|GRN")
SOURCES = {"transformers": r"\.(activations|modeling_\w+)$", "timm": r"\.(layers|models)\.", "diffusers": r"\.models\."}
MOST_WEIGHTS = 10**6


def classes_of(library):
    package = import_timm() if library == "timm" else pytest.importorskip(library)
    for found in pkgutil.walk_packages(package.__path__, f"{library}.", onerror=lambda _: None):
        if re.search(SOURCES[library], found.name):
            with suppress(Exception):  # it needs another library
                home = importlib.import_module(found.name)
                members = [each for each in vars(home).values() if getattr(each, "__module__", None) == found.name]
                kinds = [each for each in members if isinstance(each, type) and issubclass(each, nn.Module)]
                yield from (
                    kind for kind in kinds if KINDS.search(kind.__name__) and not hasattr(kind, "from_pretrained")
                )


def small_configs(kind):
    """Each of its model's configs, with every width made small."""
    for name, config_class in vars(inspect.getmodule(kind)).items():
        if name.endswith("Config") and not name.startswith("Pre"):
            with suppress(Exception):
                config = config_class()
                for setting, value in list(vars(config).items()):
                    is_a_width = re.search("size|dim|width|d_model|d_ff|embd|channels", setting) and type(value) is int
                    is_switched_off = "intermediate_size" in setting and value == 0  # which would leave nothing to test
                    if is_switched_off or (is_a_width and value > WIDTH):
                        setattr(config, setting, WIDTH)
                yield config


def guessed(name, config):
    if "config" in name:
        return config
    return 1e-6 if "eps" in name else 2 if re.search("groups|heads", name) else 0 if "drop" in name else WIDTH


def built(kind):
    """With guesses for the arguments that have no default, or None."""
    parameters = list(inspect.signature(kind).parameters.values())
    needed = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    if not needed and parameters and re.search("size|dim|shape", parameters[0].name) and parameters[0].default is None:
        needed = [parameters[0].name]  # as Cohere's norm has
    for config in small_configs(kind) if any("config" in name for name in needed) else [None]:
        with suppress(Exception):
            arguments = [guessed(name, config) for name in needed]
            with torch.device("meta"):
                weights = sum(parameter.numel() for parameter in kind(*arguments).parameters())
            if weights < MOST_WEIGHTS:
                module = kind(*arguments)
                for parameter in module.parameters():
                    parameter.data.normal_(0, 0.5)
                return module
    return None


def results_of(module, shapes, dtype):
    """In inference and in training, with every gradient."""
    module = module.to(dtype)
    inputs = [normal(*shape, seed=k, dtype=dtype, grad=True) for k, shape in enumerate(shapes)]
    torch.manual_seed(0)
    with torch.no_grad():
        inferred = first_of(module.eval()(*[x.clone() for x in inputs]))
    y = first_of(module.train()(*[x.clone() for x in inputs]))
    learners = [*inputs, *(parameter for parameter in module.parameters() if parameter.requires_grad)]
    return [inferred, y, *torch.autograd.grad(y, learners, normal(*y.shape, dtype=y.dtype, seed=9), allow_unused=True)]


def first_of(result):
    return result[0] if isinstance(result, tuple | list) else result


def shapes_for(module):
    """Of inputs that the stock module takes, or None."""
    parameters = list(inspect.signature(module.forward).parameters.values())
    count = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
    count += any(p.name == "gate" and p.default is None for p in parameters)
    for shapes in ([first, *[others] * (count - 1)] for first in SHAPES for others in (first, SHAPES[-1])):
        with suppress(Exception):
            results = results_of(copy.deepcopy(module), shapes, torch.float32)
            if results[0].ndim <= len(shapes[0]) and all(x is None or x.isfinite().all() for x in results):
                return shapes
    return None


def error_of(got, exact):
    """As a share of all the results, since a gradient that cancels is nothing but rounding."""
    pairs = [(x.double(), y.double()) for x, y in zip(got, exact, strict=True) if y is not None and y.numel()]
    scale = max(y.abs().max().item() for _, y in pairs)
    return max(((x - y).abs().max() / (y.abs().max() + scale / 100)).item() for x, y in pairs)


def is_equal(stock, shapes, dtype):
    try:
        theirs = results_of(copy.deepcopy(stock), shapes, dtype)
    except Exception:  # the stock module does not take this dtype
        return True
    fuse(model := copy.deepcopy(stock))
    ours = results_of(model, shapes, dtype)
    if [getattr(x, "dtype", None) for x in ours] != [getattr(x, "dtype", None) for x in theirs]:
        return False
    if dtype is torch.float32:
        return ours[0].stride() == theirs[0].stride() and error_of(ours, theirs) < 1e-3
    exact = results_of(copy.deepcopy(stock).to(dtype), shapes, torch.float32)
    return error_of(ours, exact) < 3 * error_of(theirs, exact) + 0.05


@pytest.mark.parametrize("library", SOURCES)
def test_every_class(library, monkeypatch):
    counts, different, runs = Counter(), [], spy_on_runners(monkeypatch)
    for kind in list(classes_of(library)):
        torch.manual_seed(0)
        stock = built(kind)
        shapes = stock is not None and shapes_for(stock)
        runs.clear()
        if not shapes:
            verdict = "not built"
        elif not fuse(copy.deepcopy(stock)):
            verdict = "left alone"
        elif all(is_equal(stock, shapes, dtype) for dtype in (torch.float32, torch.bfloat16)):
            verdict = "changed and equal" if runs else "changed, and ran its stock code"
        else:
            verdict = "different"
            different.append(kind)
        counts[verdict] += 1
        print(f"{verdict}: {kind.__module__}.{kind.__name__}", flush=True)
    print(library, dict(counts))
    assert not different and counts["changed and equal"]
