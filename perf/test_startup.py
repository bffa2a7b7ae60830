"""Importing and the first call, each timed inside a fresh interpreter."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from measuring import cases

import numba_act as na

SEARCH_PATH = os.pathsep.join([str(Path(na.__file__).parents[1]), str(Path(__file__).parent)])
SETUP = "import numpy, numba_act as na; x = numpy.ones(2**20, 'float32')"


def seconds(statement, setup="", **environment):
    program = f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    environment = os.environ | {"PYTHONPATH": SEARCH_PATH} | environment
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def first_call(measure, cache, statement, setup, rounds):
    with tempfile.TemporaryDirectory() as folder:

        def run():
            return seconds(
                statement, setup, NUMBA_CACHE_DIR=folder if cache == "warm" else tempfile.mkdtemp(dir=folder)
            )

        if cache == "warm":
            run()
        measure.reported(run, rounds=rounds)


@cases(step=["import"], who=["ours", "numba"])
def test_startup_import(measure, step, who, tmp_path):
    """`import numba_act` against `import numba`, with the bytecode of both cached, as pip leaves it."""
    statement = "import numba_act" if who == "ours" else "import numba"
    run = partial(seconds, statement, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(tmp_path))
    run()
    measure.reported(run, rounds=7)


@cases(op=["gelu", "serf"], cache=["cold", "warm"])
def test_startup_first_call(measure, op, cache):
    """The first call of a process, on 2^20 float32 elements: gelu, and a user's activation with its definition."""
    statement = "na.gelu(x)" if op == "gelu" else "from own_code import serf; serf(x)"
    first_call(measure, cache, statement, SETUP, rounds=3)


@cases(op=["gelu"], cache=["cold", "warm"])
def test_gpu_first_call(measure, op, cache):
    """GPU, the first call of a process, once its data is on the device."""
    if not na.cuda_available():
        pytest.skip("no CUDA device")
    first_call(measure, cache, "na.gelu(x)", f"{SETUP}; x = na.to_device(x, device='cuda')", rounds=1)
