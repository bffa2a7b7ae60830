"""Tasks as Python built-in functions. Calling one costs a tenth of packing a job and passing it through ctypes."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

from .._runtime.numba_internals import BARE
from .axes import Launch
from .primitives.memory import call, read, stack, words
from .tasks import packed, run_task, task

_METH_FASTCALL = 0x80
_MOST_JOB_BYTES = 1 << 13

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(name: str, function: Any) -> int:
    """A task's three words are also those of a fast call: self, the arguments, and their number."""
    definition = _MethodDefinition(name.encode(), task(name, lambda: function), _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Python keeps a bare pointer, so it must never be freed
    return ctypes.addressof(definition)


@njit(**BARE)
def _launch(bound: int, arguments: int, _: int) -> int:
    header = call("PyBytes_AsString", call("PyTuple_GetItem", bound, 0))
    ((address, count, job_bytes, first, operands, parameter_bytes),) = read(header, 6)
    ((addresses, parameters, stream),) = read(arguments, 3)
    job = stack(job_bytes)
    call("memcpy", job, header + 6 * 8, job_bytes)
    for k in range(operands):
        words(job + first)[k] = call("PyLong_AsVoidPtr", call("PyList_GetItem", addresses, k))
    call("memcpy", job + first + 8 * operands, call("PyBytes_AsString", parameters), parameter_bytes)
    start = call("PyLong_AsVoidPtr", stream)
    thread = call("PyEval_SaveThread")
    status = run_task(address, job, start, count)
    call("PyEval_RestoreThread", thread)
    if (status != 0) & (call("PyTuple_Size", bound) > 1):
        return call("PyObject_Vectorcall", call("PyTuple_GetItem", bound, 1), arguments, 3, 0)
    return call("PyLong_FromLongLong", status)


def launcher(
    address: int, count: int, before: bytes, operands: int, parameters: int, after: bytes, *otherwise: Launch
) -> Launch:
    """Runs a task, without the GIL, from `stream` (0 on the CPU) to `count`, and returns its status.

    The job is `before`, that many addresses, that many parameters, and `after`. If the task fails, any `otherwise` is
    called in its place, so that a launch which succeeds runs no Python.
    """
    job = before + bytes(8 * (operands + parameters)) + after
    if len(job) > _MOST_JOB_BYTES:
        raise ValueError(f"the op has {parameters} parameters, which is more than a kernel can take")
    header = packed(address, count, len(job), len(before), operands, 8 * parameters)
    return _new_function(_definition("launch", _launch), (header + job, *otherwise), None)


@njit(**BARE)
def _field(offset: int, arguments: int, _: int) -> int:
    return call("PyLong_FromVoidPtr", words(words(arguments)[0] + call("PyLong_AsVoidPtr", offset))[0])


@cache
def numpy_address() -> Callable[[Any], int]:
    """A function from a NumPy array to its address, thirty times quicker than `.ctypes.data`."""
    return _new_function(_definition("field", _field), object.__basicsize__, None)  # NumPy's ABI puts it first
