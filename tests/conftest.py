"""Fixtures that run a test on each device, and options that choose among the tests."""

import gc
from collections import Counter
from hashlib import sha256

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import numba_act as na

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Device:
    """Runs a call on one device, NumPy in and NumPy out."""

    def __init__(self, name):
        self.name = name

    def put(self, value):
        if type(value) is tuple:
            return tuple(map(self.put, value))
        on_gpu = self.name == "cuda" and isinstance(value, np.ndarray)
        return na.to_device(value, device="cuda") if on_gpu else value

    def call(self, function, *args, **keywords):
        result = function(*map(self.put, args), **{name: self.put(value) for name, value in keywords.items()})
        return tuple(x if x is None else na.to_host(x) for x in result) if type(result) is tuple else na.to_host(result)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return Device(request.param)


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run the tests on more than 2**32 elements")
    parser.addoption("--survey", action="store_true", help="also try `fuse` on many modules, which takes long")
    parser.addoption("--cases", type=int, help="run at most this many cases of each test, always the same ones")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if most := config.getoption("--cases"):
        taken, spare = Counter(), set()
        for item in sorted(items, key=lambda item: sha256(item.name.encode()).digest()):
            taken[item.function] += 1
            if taken[item.function] > most:
                spare.add(item)
        config.hook.pytest_deselected(items=list(spare))
        items[:] = [item for item in items if item not in spare]


def pytest_collection_finish():
    """Compiling makes many objects, and each collection of them would also walk all that PyTorch and JAX hold."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not na.cuda_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")
    if item.get_closest_marker("survey") and not item.config.getoption("--survey"):
        pytest.skip("needs --survey")
