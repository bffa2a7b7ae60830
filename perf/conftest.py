"""Options, input data and the record of the machine. `measuring.py` shows how to write a benchmark."""

import functools
import importlib.metadata
import math
import os

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numba
import numpy as np
import pytest
from contenders import peer
from llvmlite.binding import get_host_cpu_name
from measuring import THREADS, Measure

import numba_act as na
from numba_act._runtime import cuda
from numba_act._runtime.processor import processor

os.environ["JAX_PLATFORMS"] = "cpu"  # on a GPU, JAX would take most of its memory
os.environ["PJRT_NPROC"] = str(THREADS)  # the size of JAX's thread pool
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no pool of compilers starting up behind later benchmarks

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise the order of the benchmarks
# would decide who pays page faults for fresh results.
np.empty(31 << 20, np.uint8)

PACKAGES = ["numba", "numba-cuda", "numpy", "torch", "jax", "onnxruntime"]


def pytest_addoption(parser):
    parser.addoption("--torch-compile", action="store_true", help="also time torch.compile on the CPU (slow to build)")
    parser.addoption("--precompile", action="store_true", help="time nothing, only fill the kernel cache; add -n auto")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        who = item.callspec.params.get("who", "ours") if hasattr(item, "callspec") else "ours"
        if config.option.precompile:
            return who.startswith("ours") and not {"normal", "gpu_normal"}.isdisjoint(item.fixturenames)
        return who != "torch.compile" or "gpu_normal" in item.fixturenames or config.option.torch_compile

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def pytest_benchmark_update_machine_info(machine_info):
    isa = {64: "AVX-512", 32: "AVX2"}.get(processor().vector_bytes, machine_info["machine"])
    held_back = ", held back" if isa != "AVX-512" and "avx512bw" in machine_info["cpu"].get("flags", []) else ""
    brand = machine_info["cpu"].get("brand_raw", machine_info["machine"]).partition("@")[0]
    versions = {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}
    machine_info["summary"] = {
        "cpu": f"{brand} ({get_host_cpu_name()}{held_back})",
        "isa": isa,
        "threads": numba.get_num_threads(),
        "threading": numba.threading_layer(),
        "gpu": cuda.describe() if na.cuda_available() else None,
        "versions": {"python": machine_info["python_version"], **versions},
    }


@pytest.fixture
def measure(request):
    return Measure(request)


@pytest.fixture(scope="session")
def sized(pytestconfig):
    """Turns a length or a shape into the shape to use: a small one when only the kernels are wanted."""

    def sized(shape):
        first, *rest = shape if isinstance(shape, tuple) else (shape,)
        return (min(first, 8 if rest else 2**20) if pytestconfig.option.precompile else first, *rest)

    return sized


@pytest.fixture(scope="session")
def normal(sized):
    """Makes random normal NumPy arrays. They are shared, so do not write to them."""

    @functools.lru_cache(maxsize=6)
    def normal(shape, dtype="float32", seed=0):
        block = np.random.default_rng(seed).standard_normal(2**20, np.float32).astype(dtype)
        return np.resize(block, sized(shape))

    return normal


@pytest.fixture(scope="session")
def gpu_normal(sized, pytestconfig):
    """Makes random normal CUDA tensors. They are shared, so do not write to them."""
    torch = pytest.importorskip("torch")
    if not (torch.cuda.is_available() and na.cuda_available()):
        pytest.skip("no CUDA device")

    @functools.cache
    def pool(dtype, seed):
        torch.manual_seed(seed)
        return torch.randn(
            2**26 if pytestconfig.option.precompile else 2**28, dtype=getattr(torch, dtype), device="cuda"
        )

    def gpu_normal(shape, dtype="float32", seed=0):
        return pool(dtype, seed)[: math.prod(sized(shape))].view(sized(shape))

    return gpu_normal


@pytest.fixture
def copy(gpu_normal):
    """The memory limit: makes a copy that moves so many bytes, reads and writes together."""

    def copy(moved):
        return peer("torch").copy(gpu_normal(moved // 2 // 4, "float32"))

    return copy
