"""A driver, a card and a toolkit that do not fit together are found out before any kernel is. All three are mocks."""

import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import numba_act as na
from numba_act._dispatch.plan import backend_for
from numba_act._runtime import cuda

CARDS_OF_TOOLKIT = {12: [(5, 0), (7, 0), (7, 5), (9, 0)], 13: [(7, 5), (9, 0), (12, 1)]}


@pytest.fixture
def install(monkeypatch):
    def install(driver, toolkit, *cards):
        def tell_version(result):
            result._obj.value = driver

        library = SimpleNamespace(cuInit=lambda _: 0, cuDriverGetVersion=tell_version)
        compiler = SimpleNamespace(
            is_available=lambda: True,
            runtime=SimpleNamespace(get_version=lambda: toolkit),
            config=SimpleNamespace(FORCE_CUDA_CC=None),
        )
        monkeypatch.setattr(cuda, "driver", lambda: library)
        monkeypatch.setattr(cuda, "compiler", lambda: compiler)
        monkeypatch.setattr(cuda, "capability", cards.__getitem__)
        monkeypatch.setattr(cuda, "compilable_capabilities", lambda: CARDS_OF_TOOLKIT[toolkit[0]])
        monkeypatch.setattr(cuda, "_stack_problem", cache(cuda._stack_problem.__wrapped__))

    return install


def assert_refused(reason):
    x = np.ones(2)
    assert na.cuda_available() is False
    assert na.to_device(x) is x
    for needs_a_gpu in (lambda: na.to_device(x, device="cuda"), lambda: backend_for(0, None)):
        with pytest.raises(RuntimeError, match=reason):
            needs_a_gpu()


@pytest.mark.parametrize("driver", [12020, 12090, 13000])
def test_any_driver_of_the_toolkits_major_version_or_later_will_do(install, driver):
    install(driver, (12, 9), (9, 0))
    assert na.cuda_available() is True


@pytest.mark.parametrize(
    ("driver", "toolkit", "card", "reason"),
    [
        (12080, (13, 0), (9, 0), "driver is for CUDA 12, which is too old for the installed toolkit, CUDA 13"),
        (13000, (13, 0), (7, 0), "capability 7.0, is too old for the installed CUDA 13"),
        (13000, (12, 4), (12, 1), "capability 12.1, is too new for the installed CUDA 12"),
    ],
)
def test_a_mismatch_is_named(install, driver, toolkit, card, reason):
    install(driver, toolkit, card)
    assert_refused(reason)


def test_each_card_is_judged_by_itself(install):
    install(13000, (13, 0), (9, 0), (7, 0))
    assert na.cuda_available() is True
    with pytest.raises(RuntimeError, match=r"GPU 1, .* too old"):
        backend_for(1, None)


def test_rocms_pytorch_is_named_whenever_it_is_imported(install, monkeypatch):
    install(13000, (13, 0), (9, 0))
    assert na.cuda_available() is True
    monkeypatch.setitem(sys.modules, "torch.version", SimpleNamespace(hip="6.4"))
    assert_refused("ROCm")
