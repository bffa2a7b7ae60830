"""An array ten times a worker's memory limit, streamed through a cluster of processes."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest
from measuring import THREADS, cases
from scipy.special import ndtr

import numba_act as na

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

MEMORY_LIMIT = 512 * 2**20
BLOCK = 2**21
SIZE = 10 * MEMORY_LIMIT // 4
NEVER_SPILL = {f"distributed.worker.memory.{step}": False for step in ("target", "spill")}


@pytest.fixture
def client():
    """Two workers that share the cores. They cannot spill, so what fits has streamed."""
    workers = {"n_workers": 2, "threads_per_worker": max(min(THREADS // 2, 4), 1), "memory_limit": MEMORY_LIMIT}
    no_dashboard = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set(NEVER_SPILL),
        distributed.LocalCluster(**workers, **no_dashboard, host="127.0.0.1") as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def normal_block(block_id=None):
    return np.resize(np.random.default_rng(block_id).standard_normal(2**14, np.float32), BLOCK)


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def native_thread_times():
    """The processor time of each thread that Python did not start, such as Numba's."""
    pythons = {thread.native_id for thread in threading.enumerate()}
    return {t.id: t.user_time + t.system_time for t in psutil.Process().threads() if t.id not in pythons}


@pytest.mark.skipif(not psutil.LINUX, reason="reads the peak from /proc")
@cases(op=["gelu"], who=["ours", "scipy"])
def test_cpu_dask(measure, client, op, who):
    """The sum of gelu over 5 GiB of float32, made block by block, on two Dask workers of 512 MiB each."""
    x = da.map_blocks(normal_block, chunks=((BLOCK,) * (SIZE // BLOCK),), meta=np.empty(0, np.float32))
    total = (na.gelu(x) if who == "ours" else x * ndtr(x)).sum()
    before = client.run(native_thread_times)
    measure(total.compute, rounds=1)
    if who == "ours":
        after = client.run(native_thread_times)
        busy = [sum(time > before[worker].get(k, 0) for k, time in after[worker].items()) for worker in before]
        measure.note("peak worker memory", "%", 100 * max(client.run(peak_bytes).values()) / MEMORY_LIMIT)
        measure.note("task threads", "count", sum(client.nthreads().values()))
        measure.note("extra threads", "count", max(busy))
