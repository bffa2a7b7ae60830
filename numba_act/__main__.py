"""`python -m numba_act`: the back ends found, and each elementwise op's speed on them."""

import platform
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

import numba_act as na
from numba_act._runtime import cuda

__all__: list[str] = []

_LOG2_SIZES = {"CPU": 20, "GPU": 26}  # the GPU's data must be several times its cache
_ROUNDS = 5
_CALLS_PER_ROUND = 5


def _operands(device: str) -> tuple[Any, Any, Any]:
    """x, dy and out."""
    values = np.resize(np.random.default_rng(0).standard_normal(2**20, np.float32), 2 ** _LOG2_SIZES[device])
    put = na.to_device if device == "GPU" else np.copy
    return put(values), put(values), put(values)


def _calls(op: Any, operands: dict[str, tuple[Any, Any, Any]]) -> list[tuple[str, Callable[[], Any]]]:
    """A row of the table: forward and backward on each device."""
    return [
        (device, call)
        for device, (x, dy, out) in operands.items()
        for call in (partial(op, x, out=out), partial(op.backward, dy, x, out=out))
    ]


def _wait_for(device: str) -> None:
    if device == "GPU":
        from numba.cuda import synchronize

        synchronize()


def _elements_per_nanosecond(device: str, call: Callable[[], Any]) -> float:
    durations = []
    for _ in range(_ROUNDS):
        _wait_for(device)
        start = time.perf_counter_ns()
        for _ in range(_CALLS_PER_ROUND):
            call()
        _wait_for(device)
        durations.append(time.perf_counter_ns() - start)
    return 2 ** _LOG2_SIZES[device] * _CALLS_PER_ROUND / statistics.median(durations)


def _main() -> None:
    print(f"CPU: {platform.machine()} {get_host_cpu_name()}, {numba.config.NUMBA_NUM_THREADS} threads")
    print(f"GPU: {cuda.describe()}", flush=True)
    operands = {device: _operands(device) for device in (["CPU", "GPU"] if na.cuda_available() else ["CPU"])}
    rows = {op.name: _calls(op, operands) for op in na.activations()}

    for number, (name, calls) in enumerate(rows.items(), start=1):
        print(
            f"\rCompiling, or loading from the cache: {number}/{len(rows)} {name:14}",
            end="",
            file=sys.stderr,
            flush=True,
        )
        for _, call in calls:
            call()
    print(file=sys.stderr)

    sizes = ", ".join(f"2^{_LOG2_SIZES[device]} on the {device}" for device in operands)
    columns = [f"{device} {direction}" for device in operands for direction in ("forward", "backward")]
    print(f"\nBillions of float32 elements a second ({sizes})\n")
    print(f"{'ID':>3}  {'op':14}" + "".join(f"{column:>14}" for column in columns))
    for name, calls in rows.items():
        speeds = "".join(f"{_elements_per_nanosecond(device, call):14.2f}" for device, call in calls)
        print(f"{na.get(name).id:3}  {name:14}{speeds}", flush=True)


if __name__ == "__main__":
    _main()
