"""Ever new shapes leave nothing behind but a bounded memo, and repeat none of the work that they share."""

import gc
from functools import lru_cache
from unittest.mock import Mock

import numpy as np
import pytest

import numba_act as na
from numba_act._dispatch import call, runner
from numba_act._dispatch.arrays.layout import Layout, dense_strides
from numba_act._dispatch.checks import check_inputs
from numba_act._dispatch.memo import new_memo
from numba_act._dispatch.plan import Plan
from numba_act._dispatch.steps import signature_named
from numba_act._graph.formula import Formula
from numba_act._kernels import tasks
from numba_act._kernels.cpu.choices import Cpu
from numba_act._runtime import cuda

SMALL_MEMO = 8
# Lengths that need the same kernels. The early ones are enough to fill Dask's own cache of 128 chunk sums.
EARLY = range(130, 170)
LATE = range(170, 250)


def with_autograd(x, bias):
    torch = pytest.importorskip("torch")
    x, alpha = (torch.as_tensor(array).requires_grad_() for array in (x, bias[:1]))
    na.snake(x, alpha).sum().backward()


def with_dask(x, bias):
    x = pytest.importorskip("dask.array").from_array(na.to_host(x), chunks=(2, -1))
    na.gelu.backward(x, x, bias=na.to_host(bias))[1].compute(scheduler="synchronous")


CALLS = {
    "map": lambda x, bias: na.gelu(x, out=x),
    "sum": lambda x, bias: na.gelu.backward(x, x, bias=bias),
    "rows": lambda x, bias: na.softmax(x),
    "resampling": lambda x, bias: na.anti_aliased(na.snake).backward(x, x, alpha=bias[:1]),
    "autograd": with_autograd,
    "dask": with_dask,
}


@pytest.fixture(autouse=True)
def count_only_new_objects():
    """Each count would otherwise walk all that earlier tests have compiled."""
    gc.freeze()


def live_objects():
    """A collection stops tracking only one level of nested tuples, so it is repeated until the count settles."""
    earlier, count = None, len(gc.get_objects())
    while earlier is None or count < earlier:
        gc.collect()
        earlier, count = count, len(gc.get_objects())
    return count


def use_memos(monkeypatch, *size):
    monkeypatch.setattr(runner, "_runners", new_memo(*size))
    monkeypatch.setattr(call, "_shortcuts_for", new_memo(*size))
    if size:
        monkeypatch.setattr(Cpu, "_sum", lru_cache(*size)(Cpu._sum.__wrapped__))


def counted(monkeypatch, owner, name):
    """A list that grows with each call of this function. Unlike a mock, it keeps no argument alive."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: calls.append(None) or function(*args, **named))
    return calls


@pytest.mark.parametrize("kind", CALLS)
def test_new_shapes_leave_no_objects_and_make_no_formula_or_kernel(device, monkeypatch, kind):
    def ones(shape):
        """Tensors on a GPU, since numba-cuda itself keeps a few objects for each shape of its arrays."""
        if device.name == "cuda":
            return pytest.importorskip("torch").ones(shape, device="cuda")
        return np.ones(shape, np.float32)

    def run(lengths):
        for length in lengths:
            CALLS[kind](ones((4, length)), ones(length))

    use_memos(monkeypatch, SMALL_MEMO)
    run(EARLY)
    formulas, kernels = counted(monkeypatch, Formula, "__init__"), counted(monkeypatch, tasks, "unique_name")
    before = live_objects()
    run(LATE)
    assert live_objects() - before < len(LATE)
    assert formulas == kernels == []


@pytest.mark.parametrize("name", ["forward", "biased, backward", "softmax"])
def test_a_gpu_plan_for_a_new_shape_finds_its_kernel_without_naming_it(monkeypatch, name):
    pytest.importorskip("numba_cuda")
    from numba_act._kernels.cuda import choices, launch

    def plan(lengths):
        for length in lengths:
            shapes = [(length,) if each == "bias" else (4, length) for each in signature.names]
            layouts = [Layout("float32", "float32", s, dense_strides(s, range(len(s)), 4), 0) for s in shapes]
            layouts += check_inputs(signature, layouts, -1)
            Plan(signature, na.relu._definition, 0, "default", -1, layouts, choices.Gpu(0, (9, 0)))

    signature, load = signature_named(name), Mock(return_value=1)
    monkeypatch.setattr(launch.Kernel, "_load", load)
    monkeypatch.setattr(launch, "_functions", {})
    monkeypatch.setattr(launch, "_driver_function", lambda name: 0)
    monkeypatch.setattr(cuda, "context", lambda device: 0)
    plan(EARLY)
    assert load.called
    load.reset_mock()
    formulas, before = counted(monkeypatch, Formula, "__init__"), live_objects()
    plan(LATE)
    assert live_objects() - before < len(LATE)
    assert (load.call_count, formulas) == (0, [])


def test_a_shape_in_use_stays_known_while_others_pass(monkeypatch):
    use_memos(monkeypatch, SMALL_MEMO)
    planned, x = counted(monkeypatch, runner, "new_runner"), np.ones(1, np.float32)
    for length in LATE:
        na.relu(x)
        na.relu(np.ones(length, np.float32))
    assert len(planned) == 1 + len(LATE)


def test_training_on_1500_recurring_lengths_takes_the_long_way_once_for_each_pass(monkeypatch):
    use_memos(monkeypatch)
    lengths, long_ways = range(130, 1630), counted(monkeypatch, call, "_the_long_way")
    for length in [*lengths, *lengths]:
        with_autograd(np.ones((4, length), np.float32), np.ones(1, np.float32))
    assert len(long_ways) == 2 * len(lengths)


def test_only_a_shape_in_heavy_use_gets_a_guard_on_the_c_heap(monkeypatch):
    torch = pytest.importorskip("torch")
    from numba_act._hosts.torch import internals

    use_memos(monkeypatch)
    na.relu(torch.ones(1))
    made = counted(monkeypatch, internals, "_tensor_guards")
    for length in [*LATE, *LATE]:
        na.relu(torch.ones(length))
    assert made == []
    for _ in range(2 * internals._PASSES_BEFORE_EXACT_TEST):
        assert na.relu(-torch.ones(1)).item() == 0
    assert len(made) == 1
