"""Ctrl-C while a kernel compiles or loads is a KeyboardInterrupt, and does no harm."""

import faulthandler
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from fresh_process import run

from numba_act._runtime.signals import signals_deferred

INTERRUPTED = """
    import signal, sys
    import numpy as np
    import numba_act as na

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == CALLBACK:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    x = np.float32([-1, 2])
    na.abs(x)
    sys.setprofile(interrupt)
    try:
        na.relu(x)
    except KeyboardInterrupt:
        print(na.relu(x).tolist(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_ctrl_c_in_a_callback_from_llvm(tmp_path):
    for callback in ("_raw_object_cache_notify", "_find_module_ptr"):  # as it compiles, and then as it loads
        assert run(f"CALLBACK = {callback!r}", INTERRUPTED, NUMBA_CACHE_DIR=tmp_path) == "[0.0, 2.0] True"


def test_a_first_call_frees_nothing_of_llvms_where_ctrl_c_could_be_lost():
    script = """
        import gc, signal, sys
        import numpy as np
        import numba_act as na

        def watch(frame, event, _):
            if frame.f_code.co_name == "__del__" and frame.f_globals["__name__"].startswith("llvmlite"):
                exposed.add(signal.getsignal(signal.SIGINT) is signal.default_int_handler)

        exposed = set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gc.disable()  # a collection may come anywhere
        sys.setprofile(watch)
        na.relu(np.float32([-1, 2]))
        print(exposed)
    """
    assert run(script) == "{False}"


@pytest.fixture
def handled():
    """The signals that the host's own handler has seen."""
    seen = []
    before = signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
    yield seen
    signal.signal(signal.SIGTERM, before)


def test_any_handler_runs_once_at_the_end_even_after_an_error(handled):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(LookupError), signals_deferred():
        with signals_deferred():
            signal.raise_signal(signal.SIGTERM)
        assert not handled
        raise LookupError
    assert handled == [signal.SIGTERM]
    assert signal.getsignal(signal.SIGTERM) is handler


def test_another_thread_leaves_the_handlers_alone(handled):
    def handler_meanwhile():
        with signals_deferred():
            return signal.getsignal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler_meanwhile).result() is signal.getsignal(signal.SIGTERM)


@pytest.mark.skipif(not hasattr(faulthandler, "register"), reason="needs sigaction")
def test_a_native_handler_in_front_of_pythons_stays(handled, tmp_path):
    with open(tmp_path / "log", "w") as log:
        faulthandler.register(signal.SIGTERM, log, all_threads=False, chain=True)
        try:
            with signals_deferred():
                pass
            signal.raise_signal(signal.SIGTERM)
        finally:
            faulthandler.unregister(signal.SIGTERM)
    assert "most recent call first" in (tmp_path / "log").read_text()
    assert handled == [signal.SIGTERM]
