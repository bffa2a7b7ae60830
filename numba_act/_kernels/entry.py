"""Tasks as Python built-in functions. Calling one costs a tenth of packing a job and passing it through ctypes."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from .tasks import call, stack, task, words

Launch = Callable[[Sequence[int], bytes, int], Any]  # (addresses, parameters, stream)

_METH_FASTCALL = 0x80
_JOB_BYTES = 1 << 14
(_TASK, _COUNT, _BEFORE, _ADDRESSES, _PARAMETERS, _AFTER, _TEMPLATE) = range(7)  # words of what is bound
_DATA_FIELD = object.__basicsize__  # of a NumPy array; fixed by NumPy's ABI

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(function: Callable[[int, int, int], int]) -> int:
    """A task's three words are also those of a fast call: self, the arguments, and their number."""
    name = function.__name__
    definition = _MethodDefinition(name.encode(), task(name, lambda: function), _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Python keeps a bare pointer, so it must never be freed
    return ctypes.addressof(definition)


def _launch(bound: int, arguments: int, _: int) -> int:
    given, job = call("PyBytes_AsString", (bound,)), stack(_JOB_BYTES)
    sizes, addresses = words(given), words(arguments)[0]
    call("memcpy", (job, given + 8 * _TEMPLATE, sizes[_BEFORE]))
    end = job + sizes[_BEFORE]
    for k in range(sizes[_ADDRESSES]):
        address = call("PySequence_GetItem", (addresses, k))
        words(end)[0], end = call("PyLong_AsVoidPtr", (address,)), end + 8
        call("Py_DecRef", (address,))
    call("memcpy", (end, call("PyBytes_AsString", (words(arguments)[1],)), sizes[_PARAMETERS]))
    call("memcpy", (end + sizes[_PARAMETERS], given + 8 * _TEMPLATE + sizes[_BEFORE], sizes[_AFTER]))
    stream = call("PyLong_AsVoidPtr", (words(arguments)[2],))
    thread = call("PyEval_SaveThread", ())
    status = call(sizes[_TASK], (job, stream, sizes[_COUNT]))
    call("PyEval_RestoreThread", (thread,))
    return call("PyLong_FromLongLong", (status,))


def launcher(address: int, count: int, before: bytes, addresses: int, parameters: int, after: bytes) -> Launch:
    """Runs a task, without the GIL, from `stream` (0 on the CPU) to `count`, and returns its status.

    The job is `before`, that many addresses, that many parameters, and `after`.
    """
    if len(before) + 8 * (addresses + parameters) + len(after) > _JOB_BYTES // 2:
        raise ValueError(f"the op has {parameters} parameters, which is more than a kernel can take")
    header = struct.pack(f"{_TEMPLATE}Q", address, count, len(before), addresses, 8 * parameters, len(after))
    return _new_function(_definition(_launch), header + before + after, None)


def _data_address(_: int, arguments: int, __: int) -> int:
    return call("PyLong_FromVoidPtr", (words(words(arguments)[0] + _DATA_FIELD)[0],))


def numpy_address() -> Callable[[Any], int]:
    """A function from a NumPy array to its address, thirty times quicker than `.ctypes.data`."""
    return _new_function(_definition(_data_address), None, None)
