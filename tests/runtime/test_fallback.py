"""Without CUDA, a home folder or a modern processor, the CPU path works and says nothing."""

import platform

import pytest
from fresh_process import copy_of_the_package, run

WORKS = """
    import warnings
    import numpy as np

    warnings.simplefilter("error")
    import numba_act as na

    x = np.float32([-1, 2])
    assert na.relu(x).tolist() == [0, 2]
"""
WITHOUT_CUDA = """
    assert na.cuda_available() is False
    assert na.to_device(x) is x and na.to_host(x) is x
    try:
        na.to_device(x, device="cuda")
    except RuntimeError as error:
        print(error)
    assert na.relu(x).tolist() == [0, 2]
"""
# Each stands in for the driver's library, so that these tests are the same with a GPU and without.
A_DRIVER = """
    from types import SimpleNamespace
    from numba_act._runtime import cuda
    cuda.driver = lambda: SimpleNamespace(
        cuInit=lambda flags: 0, cuDriverGetVersion=lambda result: setattr(result._obj, "value", 99000)
    )
    cuda.capability = lambda device: (9, 0)
"""
NO_DRIVER = """
    import ctypes
    from numba_act._runtime import cuda
    cuda.driver = lambda: ctypes.CDLL("./no_such_driver")
"""
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")


def test_numba_cuda_absent():
    message = run("import sys; sys.modules['numba_cuda'] = None", WORKS, A_DRIVER, WITHOUT_CUDA)
    assert "numba-cuda is not installed" in message
    assert "cu12" in message


def test_no_driver():
    assert "install an NVIDIA driver" in run(WORKS, NO_DRIVER, WITHOUT_CUDA)


def test_no_visible_device():
    assert "CUDA is needed here but does not work" in run(WORKS, WITHOUT_CUDA, CUDA_VISIBLE_DEVICES="")


def test_a_driver_that_numba_cuda_cannot_use():
    pytest.importorskip("numba_cuda")
    assert "no usable GPU" in run(WORKS, A_DRIVER, WITHOUT_CUDA, CUDA_VISIBLE_DEVICES="")


def test_the_cuda_simulator_is_refused_by_name():
    pytest.importorskip("numba_cuda")
    assert "NUMBA_ENABLE_CUDASIM" in run(WORKS, A_DRIVER, WITHOUT_CUDA, NUMBA_ENABLE_CUDASIM=1)


def test_a_simulated_device_array_does_not_pass_for_a_real_one():
    script = """
        from numba import cuda
        try:
            print(np.asarray(na.relu(cuda.to_device(x))).tolist())
        except (TypeError, RuntimeError) as error:
            print(error)
    """
    said = run(WORKS, "warnings.simplefilter('ignore')", script, NUMBA_ENABLE_CUDASIM=1)
    assert said == "[0.0, 2.0]" or "simulator" in said


def test_disabled_jit_is_refused_by_name(tmp_path):
    script = """
        import numpy as np, numba_act as na

        out = np.ones(2)
        try:
            na.relu(np.zeros(2), out=out)
        except RuntimeError as error:
            print(error)
        assert out.all()
    """
    assert "NUMBA_DISABLE_JIT is set" in run(script, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("home", ["unknown", "unwritable"])
def test_a_read_only_install_with_no_home_folder(tmp_path, home):
    """Modes do not bind root, so this also checks that nothing was written."""
    pytest.importorskip("pwd")
    copy_of_the_package(tmp_path)
    files = sorted(tmp_path.rglob("*"))
    no_account = "import pwd; pwd.getpwuid = lambda uid: {}[uid]"
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"]) | {"PYTHONDONTWRITEBYTECODE": 1}
    environment["HOME"] = None if home == "unknown" else tmp_path / "numba_act" / "__init__.py"
    for path in [tmp_path, *files]:
        path.chmod(0o555)
    try:
        run(no_account, WORKS, root=tmp_path, **environment)
    finally:
        for path in [tmp_path, *files]:
            path.chmod(0o755)
    assert sorted(tmp_path.rglob("*")) == files


@on_x86
def test_a_generic_processor_keeps_the_bounds():
    script = """
        import numba_act as na
        from numba_act._runtime.numba_internals import host_description
        from numba_act.testing import grade

        assert host_description()[1:] == ("generic", "")
        cases = [(op, "float32", False, 4) for op in (na.sigmoid, na.tanh, na.softplus, na.gelu, na.mish, na.log)]
        cases += [(na.gelu_tanh, "float32", True, 8), (na.silu, "float64", False, 4), (na.elu, "float64", True, 8)]
        cases += [(na.gelu, "float16", False, 0.51), (na.silu, "bfloat16", True, 0.51)]
        for op, dtype, backward, bound in cases:
            report = grade(op.backward if backward else op, op, dtype, backward)
            assert report.worst_ulp <= bound and not report.wrong_specials, (op, dtype, report)
    """
    run(script, **GENERIC)


@on_x86
def test_a_generic_processor_converts_float16_as_numpy_does():
    script = """
        import numpy as np, numba_act as na

        def assert_alike(got, expected):
            assert (np.isnan(got) == np.isnan(expected)).all()
            assert (got.view(np.uint16) == expected.view(np.uint16))[~np.isnan(got)].all()

        every = np.arange(2**16, dtype=np.uint16).view(np.float16)
        assert_alike(na.identity(every), every)

        # Adding a float32 bias to -0 just rounds it to float16: here each tie, and the values on either side of it.
        grid = np.append(every[:0x7C00].astype(np.float32), np.float32(2**16))
        ties = (grid[:-1] + grid[1:]) / 2
        wide = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), grid])
        wide = np.append(wide, np.float32([1e-45, 1e-30, 1e5, 3e38, np.inf, np.nan]))
        wide = np.append(wide, -wide)
        with np.errstate(over="ignore"):
            assert_alike(na.identity(np.full(wide.size, -0.0, np.float16), bias=wide), wide.astype(np.float16))
    """
    run(script, **GENERIC)
