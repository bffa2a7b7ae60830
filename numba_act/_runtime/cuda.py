"""Loading numba-cuda and the CUDA driver, and the few driver calls that launching needs."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from .numba_internals import COMPILER_LOCK, compilable_capabilities
from .signals import signals_deferred

_INSTALL = "install an NVIDIA driver and numba_act's extra 'cu12' or 'cu13', whichever suits it and the card"
_NAME_BYTES = 256
_MULTIPROCESSORS_ATTRIBUTE = 16
_CAPABILITY_ATTRIBUTES = (75, 76)  # the driver's numbers for a device's major and minor version
_EVENT_WITHOUT_TIMING = 2  # a flag of cuEventCreate


@cache
def compiler() -> Any:
    """`numba.cuda`, as numba-cuda provides it. It needs no GPU to load."""
    if find_spec("numba_cuda") is None:
        raise ImportError("numba-cuda is not installed")
    with COMPILER_LOCK, signals_deferred(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # numba-cuda 0.30 names np.row_stack while it loads, and NumPy 2.5 has dropped that.
        bridged = vars(np).setdefault("row_stack", np.vstack) is np.vstack
        try:
            import numba.cuda

            if numba.cuda.config.ENABLE_CUDASIM:
                raise ImportError("NUMBA_ENABLE_CUDASIM is set, and the simulator cannot run these kernels")
            import numba.cuda.np.arrayobj
        finally:
            if bridged:
                del vars(np)["row_stack"]
    return numba.cuda


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def check(status: int, doing: str) -> None:
    """Raise unless the status that the driver returned is success."""
    if status:
        text = ctypes.c_char_p(b"unknown error")
        driver().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"CUDA error {status} in {doing}: {(text.value or b'unknown error').decode()}")


def _call(function: str, *args: Any) -> None:
    check(getattr(driver(), function)(*args), function)


def _fetch(function: str, kind: type, *args: Any) -> Any:
    """The result of a driver function, which writes that through its first argument."""
    result = kind()
    _call(function, ctypes.byref(result), *args)
    return result


def _mismatch(device: int) -> str | None:
    """Between the installed toolkit and the driver or the card. Within a major version, any driver will do."""
    toolkit = compiler().runtime.get_version()[0]
    supported = _fetch("cuDriverGetVersion", ctypes.c_int).value // 1000  # it is 1000 * major + 10 * minor
    if supported < toolkit:
        return f"the driver is for CUDA {supported}, which is too old for the installed toolkit, CUDA {toolkit}"
    card = capability(device)
    known = compilable_capabilities()
    if card in known or compiler().config.FORCE_CUDA_CC:
        return None
    age = "old" if card < min(known) else "new"
    return f"GPU {device}, of compute capability {card[0]}.{card[1]}, is too {age} for the installed CUDA {toolkit}"


@cache
def _stack_problem(device: int) -> str | None:
    try:
        _call("cuInit", 0)
        if mismatch := _mismatch(device):
            return mismatch
        if not compiler().is_available():
            return "numba-cuda finds no usable GPU or no NVVM compiler"
    except Exception as error:  # a broken stack fails in too many ways to list
        return str(error) or repr(error)
    return None


def problem(device: int = 0) -> str | None:
    """Why the GPU cannot be used, if it cannot."""
    if getattr(sys.modules.get("torch.version"), "hip", None):  # it calls AMD's cards "cuda" too
        return "this PyTorch is built for ROCm, and the kernels run only on NVIDIA's cards"
    return _stack_problem(device)


def require(device: int = 0) -> Any:
    """`numba.cuda`, known to work."""
    if reason := problem(device):
        raise RuntimeError(f"CUDA is needed here but does not work ({reason}); {_INSTALL}")
    return compiler()


def describe() -> str:
    if reason := problem():
        return f"none ({reason})"
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _call("cuDeviceGetName", name, _NAME_BYTES, _handle(0))
    return name.value.decode()


def _handle(device: int) -> ctypes.c_int:
    return _fetch("cuDeviceGet", ctypes.c_int, device)


@cache
def capability(device: int) -> tuple[int, ...]:
    return tuple(_fetch("cuDeviceGetAttribute", ctypes.c_int, k, _handle(device)).value for k in _CAPABILITY_ATTRIBUTES)


@cache
def multiprocessors(device: int) -> int:
    return _fetch("cuDeviceGetAttribute", ctypes.c_int, _MULTIPROCESSORS_ATTRIBUTE, _handle(device)).value


@cache
def context(device: int) -> int:
    """The device's primary context, which PyTorch, CuPy and Numba all share."""
    return _fetch("cuDevicePrimaryCtxRetain", ctypes.c_void_p, _handle(device)).value


@contextmanager
def on(device: int) -> Iterator[None]:
    """Make the device's context the thread's current one, for a while."""
    _call("cuCtxPushCurrent_v2", ctypes.c_void_p(context(device)))
    try:
        yield
    finally:
        _fetch("cuCtxPopCurrent_v2", ctypes.c_void_p)


def load_kernel(device: int, entry: str, cubin: bytes) -> int:
    """The driver's handle for the function `entry` of this machine code."""
    with on(device):
        module = _fetch("cuModuleLoadData", ctypes.c_void_p, cubin)
        return _fetch("cuModuleGetFunction", ctypes.c_void_p, module, entry.encode()).value


def _order(device: int, earlier: int, later: int) -> None:
    """Make one stream wait for what is queued on another. The host does not wait."""
    with on(device):
        event = _fetch("cuEventCreate", ctypes.c_void_p, _EVENT_WITHOUT_TIMING)
        try:
            _call("cuEventRecord", event, ctypes.c_void_p(earlier))
            _call("cuStreamWaitEvent", ctypes.c_void_p(later), event, 0)
        finally:
            _call("cuEventDestroy_v2", event)


@contextmanager
def joining(device: int, stream: int, streams: Iterable[int]) -> Iterator[None]:
    """For work on `stream` with operands that belong to others: it waits for those, and then they wait for it."""
    others = set(streams) - {stream}
    for other in others:
        _order(device, other, stream)
    yield
    for other in others:
        _order(device, stream, other)


def fill(device: int, stream: int, address: int, halves: list[int]) -> None:
    """Write a few 16-bit words. Unlike a copy from the host, this does not wait for the stream."""
    with on(device):
        for k, half in enumerate(halves):
            place = ctypes.c_uint64(address + 2 * k)
            _call("cuMemsetD16Async", place, ctypes.c_ushort(half), ctypes.c_size_t(1), ctypes.c_void_p(stream))


def download(device: int, stream: int, address: int, into: np.ndarray) -> None:
    """Copy to the host, after the work that is queued on the stream."""
    with on(device):
        _call("cuStreamSynchronize", ctypes.c_void_p(stream))
        target = ctypes.c_void_p(into.ctypes.data)
        _call("cuMemcpyDtoH_v2", target, ctypes.c_uint64(address), ctypes.c_size_t(into.nbytes))
