"""The parallel loop covers its range once, on at most Numba's count of threads, and waits for no absent one."""

import os
import sys

import pytest
from fresh_process import run

# `loop` runs a Python function as the task, so that it can see who runs each piece, and hold a thread up.
LOOP = """
    import ctypes, os, signal, threading, time
    import numba, numpy as np
    import numba_act as na
    from numba_act._kernels.cpu import pool
    from numba_act._kernels.cpu.par_ford import spread
    from numba_act._kernels.entry import launcher

    def loop(count, visit=lambda: None, grain=1, team=None):
        seen = []

        @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)
        def task(_, start, stop):
            visit()
            seen.append((start, stop, threading.get_ident()))
            return 0

        address = ctypes.cast(task, ctypes.c_void_p).value
        spread(address, count, grain, 1e9, lambda t, job: launcher(t, count, job, 0, 0, b""), team=team)([], b"", 0)
        assert [k for start, stop, _ in sorted(seen) for k in range(start, stop)] == list(range(count))
        assert all(start % grain == 0 for start, *_ in seen)
        return {thread for *_, thread in seen}

    def meeting(count):
        # Nobody goes on until that many threads have come.
        present, everyone = set(), threading.Event()

        def visit():
            present.add(threading.get_ident())
            if len(present) == count:
                everyone.set()
            everyone.wait(20)

        return visit
"""


@pytest.fixture(params=["workqueue", "omp", "tbb"])
def with_layer(request):
    if request.param != "workqueue":
        pytest.importorskip(f"numba.np.ufunc.{request.param}pool", exc_type=ImportError)
    return lambda script: run(LOOP, script, NUMBA_THREADING_LAYER=request.param, NUMBA_NUM_THREADS=7)


def test_the_range_is_covered_once_by_numbas_count_of_threads(with_layer):
    with_layer("""
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # as a notebook has
        for team in (None, lambda: 7):
            for threads in (7, 2, 1, 6):
                numba.set_num_threads(threads)
                assert len(loop(600, meeting(threads), team=team)) == threads
                for count, grain in [(2, 1), (57, 1), (257, 256), (5000, 256)] * 5:
                    assert len(loop(count, grain=grain, team=team)) <= threads
    """)


def test_a_librarys_smaller_team_is_a_limit_too(with_layer):
    """torchrun gives PyTorch one thread in each of its processes."""
    with_layer("""
        for numbas, theirs in [(7, 1), (7, 3), (2, 3)]:
            numba.set_num_threads(numbas)
            fewer = min(numbas, theirs)
            assert len(loop(600, meeting(fewer), team=lambda: theirs)) == fewer
            assert len(loop(600, lambda: time.sleep(0.002), team=lambda: theirs)) <= fewer
            assert numba.get_num_threads() == numbas
    """)


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="binds threads to two cores")
@pytest.mark.parametrize(("chosen", "expected"), [(None, 2), (1, 1)])
def test_pytorchs_threads_are_used_though_openmp_bound_this_one_before_numba_counted_its_cores(chosen, expected):
    pytest.importorskip("torch")
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    script = f"""
        torch.set_num_threads(2)
        assert numba.config.NUMBA_NUM_THREADS == 1
        x = torch.linspace(-1, 1, 2**20)
        assert torch.equal(na.relu(x), x.relu())
        threads_so_far = os.listdir("/proc/self/task")
        assert len(loop(600, meeting({expected}), team=torch.get_num_threads)) == {expected}
        assert os.listdir("/proc/self/task") == threads_so_far
        assert (torch.get_num_threads(), numba.get_num_threads()) == (2, 1)
    """
    settings = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "NUMBA_THREADING_LAYER": "omp"}
    run("import torch", LOOP, script, NUMBA_NUM_THREADS=chosen, **settings)


def test_helpers_that_never_start_are_not_waited_for():
    script = """
        python = pool._python
        pool._python = lambda name, *arguments: -1 if "start_new_thread" in name else python(name, *arguments)
        assert loop(600) == loop(600) == {threading.get_ident()}
    """
    run(LOOP, script, NUMBA_NUM_THREADS=4)


def test_a_stalled_helper_keeps_only_its_one_piece_and_other_callers_go_on():
    script = """
        main, stalled, release, by_main = threading.get_ident(), threading.Event(), threading.Event(), []

        def visit():
            if threading.get_ident() != main:
                stalled.set()
                release.wait(20)
            else:
                stalled.wait(20)
                by_main.append(1)
                if len(by_main) == 15:  # all the 16 pieces but the helper's
                    other = threading.Thread(target=lambda: by_main.append(loop(600) == {threading.get_ident()}))
                    other.start(), other.join(), release.set()

        loop(1600, visit)
        assert by_main == [1] * 15 + [True]
    """
    run(LOOP, script, NUMBA_NUM_THREADS=2)


LOAD = """
    X = np.linspace(-4, 4, 2**20, dtype=np.float32)
    RECTIFIED = np.maximum(X, 0)

    def work(seed=0, calls=150):
        rng = np.random.default_rng(seed)
        for size in rng.integers(2**15, 2**20, 6).repeat(calls // 6):
            numba.set_num_threads(int(rng.integers(1, 8)))
            results = [na.relu(X[-size:], out=np.full(size, np.nan, np.float32)) for _ in range(2)]
            assert all((y == RECTIFIED[-size:]).all() for y in results)
"""


def test_many_callers_with_changing_sizes_and_thread_counts(with_layer):
    with_layer(
        LOAD
        + """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(5) as callers:
        list(callers.map(work, range(5)))
    """
    )


def test_python_exits_with_calls_in_flight():
    script = """
        def for_ever():
            while True:
                na.relu(X)

        work(calls=6)
        for _ in range(3):
            threading.Thread(target=for_ever, daemon=True).start()
        time.sleep(0.2)
    """
    run(LOOP, LOAD, script, NUMBA_NUM_THREADS=7)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forks_while_calls_are_in_flight():
    script = """
        import warnings
        warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)

        work(calls=6)
        threading.Thread(target=lambda: [na.relu(X) for _ in iter(int, 1)], daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(not (na.relu(X) == RECTIFIED).all()))
            assert os.waitpid(child, 0)[1] == 0
    """
    run(LOOP, LOAD, script, NUMBA_NUM_THREADS=7)


def test_ctrl_c_leaves_the_helpers_ready():
    script = """
        work(calls=6)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
        for delay in np.linspace(0.001, 0.02, 20):
            try:
                threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
                while True:
                    na.relu(X)
            except KeyboardInterrupt:
                assert (na.relu(X) == RECTIFIED).all()
        numba.set_num_threads(7)
        assert len(loop(600, meeting(7))) == 7
    """
    run(LOOP, LOAD, script, NUMBA_NUM_THREADS=7)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_helpers_go_to_sleep_after_calls_in_a_row():
    script = """
        from pathlib import Path

        def running():
            states = (path.read_text().rpartition(")")[2].split()[0] for path in Path("/proc/self/task").glob("*/stat"))
            return list(states).count("R")

        out = np.empty_like(X)
        for _ in range(50):
            na.relu(X, out=out)
        assert any(time.sleep(0.05) or running() == 1 for _ in range(200))
    """
    run(LOOP, LOAD, script, NUMBA_NUM_THREADS=7)


def test_a_count_assigned_to_numbas_config_and_a_small_stack_size():
    script = """
        import contextlib

        numba.config.NUMBA_NUM_THREADS = 2
        for size in (2**17, 2**16, 2**15):
            with contextlib.suppress(ValueError):  # the least size depends on the processor and on Python's version
                threading.stack_size(size)
                smallest = size
        x = np.ones((2048, 2048), np.float32)[:, ::2]
        for _ in range(10):
            assert (na.relu.backward(x, x, bias=x[0])[1] == 2048).all()
        assert threading.stack_size() == smallest
    """
    run(LOOP, script, NUMBA_NUM_THREADS=16)
