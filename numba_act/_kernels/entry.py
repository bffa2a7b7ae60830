"""The way from Python into a task: a built-in function, which costs a tenth of encoding a job and calling ctypes."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from .._runtime.numba_internals import BARE, Jitted
from .axes import Launch
from .primitives.memory import call, stack, words
from .primitives.pointers import pointer_to
from .records import WORD, Rest, encoded, record
from .tasks import run_task, task

_METH_FASTCALL = 0x80  # CPython's flag for a function of (self, the address of its arguments, their number)
_MOST_JOB_BYTES = 1 << 13  # since a job is copied to the caller's stack

# (its definition, its `self`, its module) gives a built-in function.
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(name: str, function: Jitted) -> int:
    """The address of a method definition for a task whose three integers are those of a fast call."""
    definition = _MethodDefinition(name.encode(), task(name, lambda: function), _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Python keeps a bare pointer, so it must never be freed
    return ctypes.addressof(definition)


@record
class _Template:
    """What a launcher knows before it is called."""

    task: int
    stop: int
    job_bytes: int
    addresses_offset: int  # in the job. The parameters follow the addresses
    operand_count: int
    parameter_bytes: int
    job: Rest = 0  # with blanks for the addresses and the parameters


@record
class _Arguments:
    """The Python objects that a launcher is called with."""

    addresses: int  # a list of integers
    parameters: int  # bytes
    stream: int  # an integer


_template_at = pointer_to(_Template)
_arguments_at = pointer_to(_Arguments)


@njit(**BARE)
def _launch(self: int, arguments_address: int, argument_count: int) -> int:
    """`self` is a tuple: the template's bytes, and perhaps a function to call if the task fails."""
    template = _template_at(call("PyBytes_AsString", call("PyTuple_GetItem", self, 0)))
    arguments = _arguments_at(arguments_address)

    job = stack(template.job_bytes)
    call("memcpy", job, template.job, template.job_bytes)
    addresses = job + template.addresses_offset
    for k in range(template.operand_count):
        words(addresses)[k] = call("PyLong_AsVoidPtr", call("PyList_GetItem", arguments.addresses, k))
    parameters = addresses + WORD * template.operand_count
    call("memcpy", parameters, call("PyBytes_AsString", arguments.parameters), template.parameter_bytes)
    start = call("PyLong_AsVoidPtr", arguments.stream)

    thread = call("PyEval_SaveThread")
    status = run_task(template.task, job, start, template.stop)
    call("PyEval_RestoreThread", thread)

    if status != 0 and call("PyTuple_Size", self) > 1:
        otherwise = call("PyTuple_GetItem", self, 1)
        return call("PyObject_Vectorcall", otherwise, arguments_address, argument_count, 0)
    return call("PyLong_FromLongLong", status)


def launcher(
    address: int, count: int, before: bytes, operands: int, parameters: int, after: bytes, *otherwise: Launch
) -> Launch:
    """A function that runs a task, without the GIL, from `stream` (0 on the CPU) to `count`, and returns its status.

    The job is `before`, that many addresses, that many parameters, and `after`. If the task fails, any `otherwise` is
    called in its place, so that a launch which succeeds runs no Python.
    """
    job = before + bytes(WORD * (operands + parameters)) + after
    if len(job) > _MOST_JOB_BYTES:
        raise ValueError(f"the op has {parameters} parameters, which is more than a kernel can take")
    template = _Template(
        task=address,
        stop=count,
        job_bytes=len(job),
        addresses_offset=len(before),
        operand_count=operands,
        parameter_bytes=WORD * parameters,
    )
    return _new_function(_definition("launch", _launch), (encoded(template) + job, *otherwise), None)


@njit(**BARE)
def _field(self: int, arguments: int, argument_count: int) -> int:
    """The pointer that lies in the first argument's C struct, at the offset that the integer `self` holds."""
    struct = words(arguments)[0]
    offset = call("PyLong_AsVoidPtr", self)
    return call("PyLong_FromVoidPtr", words(struct + offset)[0])


@cache
def numpy_address() -> Callable[[np.ndarray], int]:
    """A function from a NumPy array to its address, thirty times quicker than `.ctypes.data`."""
    return _new_function(_definition("field", _field), object.__basicsize__, None)  # NumPy's ABI puts it first
