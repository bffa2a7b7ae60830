"""Calls are safe among threads and forks, and leave the host program as they found it."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from fresh_process import run
from kinds_of_call import KINDS, assert_same_bits

import numba_act as na

# `work` is large enough to wake the helpers, and its right answer is known to the bit.
WORK = """
    import os, signal, sys, threading, warnings
    import numba, numpy as np

    X = np.linspace(-4, 4, 2**20, dtype=np.float32)
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)

    def work(times=1):
        import numba_act as na
        for _ in range(times):
            assert (na.relu(X) == np.maximum(X, 0)).all()

    def in_a_child(function):
        if not (child := os.fork()):
            signal.alarm(20)
            function()
            os._exit(0)
        assert (status := os.waitpid(child, 0)[1]) == 0, f"the child ended with status {status}"
"""
OWN_PRANGE = """
    @numba.njit(parallel=True, nogil=True)
    def own_prange(x):
        total = 0.0
        for k in numba.prange(x.size):
            total += x[k] ** 2
        return total
"""

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")


@pytest.fixture(params=["workqueue", "omp"])
def with_layer(request):
    if request.param == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    return lambda *parts: run(WORK, *parts, NUMBA_THREADING_LAYER=request.param, NUMBA_NUM_THREADS=3)


def test_the_threading_layer_is_the_one_that_was_asked_for(with_layer):
    with_layer("work(); assert numba.threading_layer() == os.environ['NUMBA_THREADING_LAYER']")


def test_many_python_threads_from_the_first_call_on(with_layer):
    with_layer("""
        from concurrent.futures import ThreadPoolExecutor
        import numba_act

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, [40] * 6))
    """)


def test_threads_that_the_threading_module_does_not_know(with_layer):
    with_layer("""
        import _thread, queue

        work()
        finished = queue.SimpleQueue()
        for _ in range(3):
            _thread.start_new_thread(lambda: finished.put(work(100)), ())
        work(100)
        for _ in range(3):
            finished.get(timeout=60)
    """)


def test_beside_the_users_own_prange(with_layer):
    with_layer(
        OWN_PRANGE,
        """
        work(), own_prange(X)
        theirs = threading.Thread(target=lambda: [own_prange(X) for _ in range(500)])
        theirs.start()
        while theirs.is_alive():
            work()
        """,
    )


def test_the_first_call_comes_as_python_exits(with_layer):
    assert with_layer("import atexit, numba_act; atexit.register(lambda: print(work() or 'done'))") == "done"


def test_a_process_that_may_start_no_more_threads(with_layer):
    with_layer("""
        def refuse(thread):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        work()
    """)


def test_a_threading_layer_that_does_not_load_is_named():
    script = """
        try:
            work()
        except RuntimeError as error:
            print(error)
    """
    assert "NUMBA_THREADING_LAYER" in run(WORK, script, NUMBA_THREADING_LAYER="none", NUMBA_NUM_THREADS=3)


@needs_fork
def test_forked_children_and_grandchildren(with_layer):
    with_layer("""
        work()
        in_a_child(lambda: (work(), in_a_child(work)))
        work()
    """)


@needs_fork
def test_a_child_that_imports_the_package_after_the_fork(with_layer):
    with_layer(
        OWN_PRANGE,
        """
        own_prange(X)
        assert "numba_act" not in sys.modules
        in_a_child(work)
        """,
    )


@needs_fork
def test_a_fork_while_another_thread_compiles(with_layer):
    with_layer("""
        import time
        import numba_act
        from numba.extending import overload

        compiling = threading.Event()

        def slow_to_compile(): ...

        @overload(slow_to_compile)
        def _():
            compiling.set()
            time.sleep(0.5)
            return lambda: None

        threading.Thread(target=numba.njit(lambda: slow_to_compile())).start()
        compiling.wait()
        in_a_child(work)
    """)


@needs_fork
@pytest.mark.parametrize(
    "moment",
    ["frame.f_code.co_name == '<module>'", "frame.f_back.f_code.co_name == '__get__'"],
    ids=["in an import", "in a cached property"],
)
def test_a_fork_during_another_threads_first_call(moment):
    """Python holds a lock at each of these moments, which nobody in the child would release."""
    script = f"""
        import time
        import numba_act

        reached = threading.Event()

        def pause(frame, event, _):
            if event == "call" and frame.f_globals["__name__"].startswith("numba_act") and {moment}:
                sys.setprofile(None)
                reached.set()
                time.sleep(0.5)

        threading.Thread(target=lambda: (sys.setprofile(pause), work(), reached.set())).start()
        reached.wait()
        in_a_child(work)
    """
    run(WORK, script)


@needs_fork
def test_a_dataloaders_workers(with_layer):
    pytest.importorskip("torch")
    with_layer("""
        import torch
        import numba_act as na

        class Rectified(torch.utils.data.Dataset):
            def __len__(self):
                return 6

            def __getitem__(self, k):
                return na.relu(torch.from_numpy(X + k))

        work()
        warnings.filterwarnings("ignore", "This DataLoader will create")
        loader = torch.utils.data.DataLoader(Rectified(), num_workers=2, multiprocessing_context="fork", timeout=60)
        assert (torch.cat(list(loader)).numpy() == [np.maximum(X + k, 0) for k in range(6)]).all()
    """)


def test_no_setting_of_the_host_program_changes(with_layer):
    pytest.importorskip("torch")
    with_layer("""
        import logging, multiprocessing, random
        import torch

        def settings():
            return {
                "PyTorch's threads": torch.get_num_threads(),
                "start method": multiprocessing.get_start_method(allow_none=True),
                "warning filters": list(warnings.filters),
                "NumPy's names": {name for name, value in vars(np).items() if not isinstance(value, type(np))},
                "NumPy's errors": np.geterr(),
                "environment": dict(os.environ),
                "Python's threads": threading.enumerate(),
                "random state": (random.getstate(), np.random.get_state()[1].tolist()),
                "logging": (logging.root.level, list(logging.root.handlers)),
                "interrupts": signal.getsignal(signal.SIGINT),
            }

        torch.set_num_threads(1)
        before = settings()
        import numba_act as na
        work(), na.relu(torch.from_numpy(X)), na.cuda_available()
        assert not (changed := [name for name, value in settings().items() if value != before[name]]), changed
    """)


def test_a_start_method_that_was_chosen_is_kept():
    script = "import multiprocessing as mp; mp.set_start_method('spawn'); work(); print(mp.get_start_method())"
    assert run(WORK, script) == "spawn"


def test_loading_numba_cuda_leaves_numpy_and_the_warning_filters_alone():
    pytest.importorskip("numba_cuda")
    run(
        WORK,
        """
        from numba_act._runtime import cuda

        for _ in range(2):  # with NumPy as it is, and as it is from 2.5 on
            before = vars(np).get("row_stack"), list(warnings.filters)
            cuda.compiler.__wrapped__()
            assert (vars(np).get("row_stack"), warnings.filters) == before
            vars(np).pop("row_stack", None)
        """,
    )


@pytest.mark.skipif(sys.platform != "win32" and platform.libc_ver()[0] != "glibc", reason="knows two C libraries")
def test_flush_to_zero_set_by_another_library(with_layer):
    with_layer("""
        import ctypes, platform
        import numba_act as na

        def flush_to_zero():
            if sys.platform == "win32":
                return ctypes.cdll.ucrtbase._controlfp(0x1000000, 0x3000000)
            word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24 | 1 << 19)}[platform.machine()]
            libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
            libm.fegetenv(state)
            state[word] |= bits
            libm.fesetenv(state)

        def results():
            for x in (tails, tails[:1, :40], tails[:, ::2]):
                yield from (na.exp(x), *na.exp.backward(1.0, x, bias=0.0), na.softmax(np.hstack([x, 0 * x[:, :1]])))
            yield na.elu(subnormals)
            yield na.prelu(np.full(9, -1, np.float32), 1e-40)
            yield na.linear(np.zeros(9, np.float32), alpha=1e-40)

        tails = np.linspace(-103, -101, 2**18, dtype=np.float32).reshape(-1, 64)
        subnormals = np.arange(1, 2**18, dtype=np.uint32).view(np.float32)
        from numba_act._runtime.threads import serially
        with serially():
            expected = [y.view(np.uint32) for y in results()]
        assert all(bits.all() for bits in expected)

        flush_to_zero()  # Numba's threads have yet to start, and so inherit it
        assert not (wrong := [k for k, y in enumerate(results()) if (y.view(np.uint32) != expected[k]).any()]), wrong
        assert not (subnormals * 1).view(np.uint32).any(), "the other library's mode must be put back"
    """)


def test_the_same_bits_at_any_thread_count():
    script = """
        from hashlib import sha256
        sys.path.append("tests/support")
        from kinds_of_call import KINDS

        def digest():
            found = sha256()
            for kind in map(KINDS.get, ["forward", "bias_backward", "prelu_backward", "softmax", "log_softmax"]):
                for shape, axis in [((700, 301), 0), ((700, 301), 1), ((200_003, 1), 0)]:
                    for result in kind(kind.arguments(shape), axis=axis):
                        found.update(result.tobytes())
            return found.digest()

        print(len({numba.set_num_threads(count) or digest() for count in (1, 2, 3, 7)}))
    """
    assert run(WORK, script, NUMBA_NUM_THREADS=7) == "1"


def test_threads_that_share_plans_keep_their_own_parameters():
    x = KINDS["forward"].arguments((50, 40))["x"]

    def work(seed):
        for rows in np.random.default_rng(seed).integers(1, 50, 200):
            slope = np.float32(seed / 8)
            assert_same_bits(na.leaky_relu(x[:rows], slope), np.where(x > 0, x, x * slope)[:rows])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_importing_compiles_nothing_and_loads_no_optional_package(tmp_path):
    script = """
        import sys, threading
        import numba
        from numba.core import event

        before = {*sys.modules, "__mp_main__"}  # multiprocessing's name for this script
        with event.install_recorder("numba:compile") as compiled:
            import numba_act
        assert not compiled.buffer
        assert threading.active_count() == 1
        assert "numba.cuda" not in sys.modules
        print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
    """
    assert set(run(script, NUMBA_CACHE_DIR=tmp_path).split()) <= {"numba_act", "numba", "numpy", "llvmlite"}
    assert not list(tmp_path.iterdir())


def test_a_formula_spares_the_slow_import_of_ml_dtypes_and_restores_the_collector(tmp_path):
    script = """
        import gc, sys
        import numpy as np
        import numba_act as na

        thresholds = gc.get_threshold()
        coarsely = na.activation(lambda x: x.astype("bfloat16") * np.float32(1))
        print(float(coarsely(np.float32([1.001]))[0]), "ml_dtypes" in sys.modules, gc.get_threshold() == thresholds)
    """
    assert run(script, NUMBA_CACHE_DIR=tmp_path).split() == ["1.0", "False", "True"]


def test_a_call_leaves_numbas_thread_count_alone():
    before = numba.get_num_threads()
    na.relu(np.ones(2**18, np.float32))
    assert numba.get_num_threads() == before
