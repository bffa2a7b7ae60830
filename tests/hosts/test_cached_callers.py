"""A caller's `cache=True` hits while its ops stay the same, and never runs their old code."""

import pickle
from types import SimpleNamespace

import numba
import pytest
from fresh_process import PACKAGE, copy_of_the_package, run

import numba_act as na
from numba_act._runtime import cuda, toolchain

OPS = """
import os, numba_act as na
GAIN = float(os.environ["GAIN"])

@na.activation
def scaled(x, mode="plain"):
    return x if mode == "plain" else GAIN * x
"""
CALLERS = """
import numba, numpy as np, numba_act as na
from ops import scaled

@numba.njit(cache=True)
def direct(x):
    return scaled(x, "gain")

@numba.njit(cache=True)
def indirect(x):
    return direct(x) + 1

@numba.njit(cache=True, parallel=True)
def in_parallel(x):
    y = np.empty(2)
    for k in numba.prange(2):
        y[k] = scaled.backward(1.0, x, "gain")
    return y[1]

@numba.njit(cache=True)
def built_in(x):
    return na.square(x)
"""


@pytest.fixture
def call(tmp_path):
    """Gives each function's result at 3, and how often its cache hit, in a new process."""
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "callers.py").write_text(CALLERS)

    def call(*names, gain=2, root=PACKAGE.parent):
        script = f"""
            import callers
            print([(f(3.0), f.stats.cache_hits.total()) for f in map(vars(callers).get, {names})])
        """
        return eval(run(script, root=root, PYTHONPATH=tmp_path, GAIN=gain, PYTHONDONTWRITEBYTECODE=1))

    return call


def test_an_op_from_another_file_changes(call):
    assert call("direct", "in_parallel", "built_in") == [(6, 0), (2, 0), (9, 0)]
    assert call("direct", "indirect", "in_parallel") == [(6, 1), (7, 0), (2, 1)]  # it links code from the cache
    assert call("indirect", "in_parallel", "built_in", gain=5) == [(16, 0), (5, 0), (9, 1)]
    assert call("indirect", gain=5) == [(16, 1)]


def test_an_op_in_a_generalised_ufunc_changes(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "ufuncs.py").write_text(
        "import numba\nfrom ops import scaled\n"
        "@numba.guvectorize(['void(f8[:], f8[:])'], '(n)->(n)', cache=True)\n"
        "def first(x, y):\n    y[0] = scaled(x[0], 'gain')\n"
    )
    script = "import ufuncs; print(ufuncs.first([3.0])[0])"
    assert [run(script, PYTHONPATH=tmp_path, GAIN=gain) for gain in (2, 2, 5)] == ["6.0", "6.0", "15.0"]


def test_a_built_in_op_changes(call, tmp_path):
    root = tmp_path / "site"
    source = copy_of_the_package(root) / "_ops" / "algebraic.py"
    assert call("built_in", root=root) == [(9, 0)]
    source.write_text(source.read_text("utf-8").replace("return x * x\n", "return x * x * x\n"), "utf-8")
    assert call("built_in", root=root) == [(27, 0)]


def test_a_gpu_kernels_saved_code_loads_only_in_the_same_release(monkeypatch):
    """What numba-cuda's cache pickles, with no GPU."""
    pytest.importorskip("numba_cuda")
    numba_cuda = cuda.compiler()
    from numba.cuda.dispatcher import _Kernel

    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    monkeypatch.setattr("numba.cuda.codegen.CUDACodeLibrary._ensure_cc", lambda library, capability: (9, 0))
    inner = numba_cuda.jit(device=True)(lambda x: na.square(x))

    def kernel(x):
        x[0] = inner(x[0])

    saved = pickle.dumps(_Kernel(kernel, (numba.float32[::1],))._reduce_states()["codelibrary"])
    pickle.loads(saved)
    monkeypatch.setattr(toolchain, "DIGEST", b"another")
    with pytest.raises(OSError, match="another version"):
        pickle.loads(saved)


@pytest.mark.gpu
def test_an_op_in_a_cached_gpu_kernel_changes(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "kernels.py").write_text(
        "from numba import cuda\nfrom ops import scaled\n"
        "@cuda.jit(cache=True)\ndef kernel(x):\n    x[0] = scaled(x[0], 'gain')\n"
    )
    script = """
        import warnings, numpy as np, numba_act as na
        warnings.simplefilter("ignore")  # that one thread leaves the GPU idle
        x = na.to_device(np.float32([3]), device="cuda")
        from kernels import kernel
        kernel[1, 1](x)
        print(na.to_host(x)[0], sum(kernel.stats.cache_hits.values()))
    """
    assert [run(script, PYTHONPATH=tmp_path, GAIN=gain) for gain in (2, 2, 5)] == ["6.0 0", "6.0 1", "15.0 0"]
