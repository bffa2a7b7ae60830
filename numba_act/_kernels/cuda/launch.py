"""Compiling a `@cuda.jit` kernel once, and launching it for a tenth of what `kernel[grid, block](...)` costs.

Every kernel takes three arguments: the operands' addresses, the op's parameters, and its geometry, which holds sizes
and strides. Every number in them is a word of 8 bytes, so the driver can take them as one string of words.
"""

import ctypes
import struct
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import numba_cuda
from numba import int32, int64, njit, types

from ..._graph.formula import ITEMSIZE, Formula, unwoven
from ..._runtime import cuda
from ..._runtime.cache import cached, unique_name
from ..._runtime.numba_internals import BARE, COMPILER_LOCK, cubin
from ..._runtime.signals import signals_deferred
from ..axes import Axis, Launch
from ..entry import launcher
from ..primitives.cuda_vectors import VECTOR_BYTES
from ..primitives.memory import call, half_words, stack, words
from ..primitives.pointers import pointer_to
from ..records import WORD, Rest, encoded, record
from ..tasks import task
from .places import Access

Words = int | tuple["Words", ...]

_MISALIGNED = -1  # a status that the driver never gives

_functions: dict[Hashable, int] = {}  # the driver's handle for each kernel that is loaded


def _type_of(numbers: Words) -> types.Type:
    if isinstance(numbers, tuple):
        return types.BaseTuple.from_types([_type_of(each) for each in numbers])
    return int64


def _nesting_of(numbers: tuple[Words, ...]) -> Hashable:
    """It tells tuples apart as their types do, and is quicker to make."""
    return tuple([_nesting_of(each) if isinstance(each, tuple) else None for each in numbers])


def _flattened(numbers: tuple[Words, ...]) -> list[int]:
    """As unsigned words. A stride may be negative, and a reciprocal may use all 64 bits."""
    flat = []
    for each in numbers:
        if isinstance(each, tuple):
            flat += _flattened(each)
        else:
            flat.append(each % 2**64)
    return flat


def _bytes_of(numbers: tuple[Words, ...]) -> bytes:
    flat = _flattened(numbers)
    return struct.pack(f"{len(flat)}Q", *flat)


@cache
def _driver_function(name: str) -> int:
    address = ctypes.cast(getattr(cuda.driver(), name), ctypes.c_void_p).value
    assert address is not None
    return address


class Kernel(NamedTuple):
    """`define(formula, access, *options)`, and the grid and geometry that one loop nest needs it launched with."""

    define: Callable[..., Any]  # gives the `@cuda.jit` function
    formula: Formula
    access: Access
    options: tuple[Hashable, ...]
    blocks: int
    block: tuple[int, int]  # its width and height, in threads
    geometry: tuple[Words, ...]
    cluster: int = 1  # its size, in blocks

    @property
    def signature(self) -> tuple[types.Type, ...]:
        addresses = (0,) * len(self.formula.dtypes)
        parameters = (0,) * len(self.formula.parameters)
        return _type_of(addresses), _type_of(parameters), _type_of(self.geometry)

    def launcher(self, device: int, alignment: int, *otherwise: Launch) -> Launch:
        """The launch returns the driver's status, or `_MISALIGNED` if an address is no multiple of `alignment`.

        If that is not 0, it calls any `otherwise` in its place.
        """
        operands = len(self.formula.dtypes)
        parameters = len(self.formula.parameters)
        geometry = _bytes_of(self.geometry)
        width, height = self.block
        job = _Job(
            get_context=_driver_function("cuCtxGetCurrent"),
            push_context=_driver_function("cuCtxPushCurrent_v2"),
            pop_context=_driver_function("cuCtxPopCurrent_v2"),
            launch_kernel=_driver_function("cuLaunchKernelEx"),
            context=cuda.context(device),
            operands=operands,
            misaligned_bits=alignment - 1,
            function=self._function(device),
            blocks=self.blocks,
            width=width,
            height=height,
            cluster=self.cluster,
            argument_bytes=WORD * (operands + parameters) + len(geometry),
        )
        stub = task("cuda_launch", lambda: _launch)
        return launcher(stub, 0, encoded(job), operands, parameters, geometry, *otherwise)

    def _function(self, device: int) -> int:
        """The driver's handle for the kernel."""
        variant = (self.define, self.access, self.options, _nesting_of(self.geometry))
        key = (self.formula.name, self.formula.digest, variant, device)
        with COMPILER_LOCK:
            if key not in _functions:
                _functions[key] = self._load(device)
        return _functions[key]

    def _load(self, device: int) -> int:
        """From the disk cache, or newly compiled."""
        toolkit = (numba_cuda.__version__, cuda.compiler().runtime.get_version(), cuda.capability(device))
        variant = (self.define.__name__, self.access, self.options, str(self.signature))
        name = unique_name(self.formula.name, self.formula.digest, variant, toolkit)
        with signals_deferred():
            stored = cached(name, lambda: self._compile(name, device))
        entry, _, code = stored.partition(b"\0")
        return cuda.load_kernel(device, entry.decode(), code)

    def _compile(self, name: str, device: int) -> bytes:
        """The entry point's name, a zero byte, and the machine code."""
        kernel = self.define(self.formula, self.access, *self.options)
        kernel.py_func.__qualname__ = name  # which a profiler shows
        with cuda.on(device), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # nothing that the compiler says about our kernels is the caller's to mend
            entry, code = cubin(kernel.compile(self.signature))
        return entry.encode() + b"\0" + code


def launch_by_alignment(choose: Callable[[bool], Kernel], axes: Sequence[Axis], device: int) -> Launch:
    """A launch of `choose(aligned)`, where `aligned` says whether all of a call's addresses are multiples of 16.

    They nearly always are, so that kernel is tried first, and no Python runs unless it fails.
    """
    usual = choose(True)
    formula = usual.formula
    element_sizes = [ITEMSIZE[unwoven(dtype)[0]] for dtype in formula.dtypes]
    launchers: dict[bool, Launch] = {}  # by `aligned`. They take any address

    def check_whole_elements(offsets: Sequence[int]) -> None:
        if any(offset % size for offset, size in zip(offsets, element_sizes, strict=True)):
            raise ValueError("a GPU array's address and strides must be multiples of its itemsize; pass a copy")

    def after_failure(addresses: list[int], parameters: bytes, stream: int) -> None:
        """Either an address is not aligned, or the driver refused, and will do so again here."""
        aligned = gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES
        if not aligned:
            check_whole_elements(addresses)
        if aligned not in launchers:
            launchers[aligned] = choose(aligned).launcher(device, 1)
        status = launchers[aligned](addresses, parameters, stream)
        if status:
            cuda.check(status, f"launching {formula.name}")

    for axis in axes:
        check_whole_elements(axis.strides)
    return usual.launcher(device, VECTOR_BYTES, after_failure)


@record
class _Job:
    """What `_launch` is given."""

    get_context: int  # these four are the addresses of the driver's functions
    push_context: int
    pop_context: int
    launch_kernel: int
    context: int
    operands: int
    misaligned_bits: int  # which no operand's address may have
    function: int
    blocks: int
    width: int
    height: int
    cluster: int
    argument_bytes: int
    arguments: Rest = 0  # the kernel's, which start with the addresses


_job_at = pointer_to(_Job)

# The driver's CUlaunchConfig starts with seven half words: the grid, the block, and the bytes of extra shared memory.
_CONFIG_BYTES = 7 * WORD
_STREAM = 4  # these three count its words
_ATTRIBUTES = 5
_ATTRIBUTE_COUNT = 6

# A CUlaunchAttribute is a word that says which it is, and then its value.
_ATTRIBUTE_BYTES = 9 * WORD
_CLUSTER_DIMENSION = 4

# cuLaunchKernelEx's `extra` is a list of two keys, each followed by a pointer, and then an end mark.
_BUFFER_POINTER = 1
_BUFFER_SIZE = 2
_END = 0
_EXTRA_BYTES = 5 * WORD


@njit(**BARE)
def _launch(job_address: int, stream: int, _: int) -> int:
    """Launch in the array's own context, and leave the thread's as it was."""
    job = _job_at(job_address)
    current_context = stack(WORD)
    argument_bytes = stack(WORD)
    config = stack(_CONFIG_BYTES)
    attribute = stack(_ATTRIBUTE_BYTES)
    extra = stack(_EXTRA_BYTES)

    for k in range(job.operands):
        if words(job.arguments)[k] & job.misaligned_bits:
            return _MISALIGNED

    status = int32(call(job.get_context, current_context))
    is_foreign = status == 0 and words(current_context)[0] != job.context
    if is_foreign:
        status = int32(call(job.push_context, job.context))
    if status != 0:
        return int64(status)

    for k, number in enumerate((job.blocks, 1, 1, job.width, job.height, 1, 0)):
        half_words(config)[k] = number
    words(config)[_STREAM] = stream
    words(config)[_ATTRIBUTES] = attribute
    words(config)[_ATTRIBUTE_COUNT] = 1 if job.cluster > 1 else 0
    words(attribute)[0] = _CLUSTER_DIMENSION
    for k, number in enumerate((job.cluster, 1, 1)):
        half_words(attribute + WORD)[k] = number

    words(argument_bytes)[0] = job.argument_bytes
    words(extra)[0] = _BUFFER_POINTER
    words(extra)[1] = job.arguments
    words(extra)[2] = _BUFFER_SIZE
    words(extra)[3] = argument_bytes
    words(extra)[4] = _END
    pointers = 0  # to each argument: none, since `extra` has them all
    status = int32(call(job.launch_kernel, config, job.function, pointers, extra))
    if is_foreign:
        call(job.pop_context, current_context)
    return int64(status)
