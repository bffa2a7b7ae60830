"""A free-threaded Python keeps its GIL off, and threads that race to fill the memos all get the right answers."""

import sysconfig

import pytest
from fresh_process import run


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_threads_race_from_the_first_call_on():
    script = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import ml_dtypes, numpy as np
        import numba_act as na
        from numba_act._dispatch import call, memo, runner

        assert runner._runners and call._shortcuts_for
        runner._runners, call._shortcuts_for = memo.new_memo(16), memo.new_memo(16)  # they forget while in use
        together = threading.Barrier(6, timeout=100)

        def work(seed):
            rng = np.random.default_rng(seed)
            together.wait()
            own = na.activation(lambda x: x + seed)
            for size in [*rng.integers(1, 40, 300), 2**20]:
                x = rng.integers(-8, 8, size).astype([np.float32, ml_dtypes.bfloat16][size % 2])
                assert (na.leaky_relu(x, seed / 8) == np.where(x > 0, x, x * seed / 8)).all()
                assert (na.gated("abs")(x, x) == abs(x) * x).all()
                assert (own(x) == x + seed).all()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
        print(sys._is_gil_enabled())
    """
    assert run(script, PYTHON_GIL=None) == "False"
