"""The walker: runs a kernel over any layout, a tile at a time, and adds up the terms of a sum.

An operand with gaps goes through a buffer on the stack, so one kernel for each formula serves every layout.

The walker loops over groups, chunks of a group's steps, and steps. A step is one tile. A map has one step in a group;
a sum adds the tiles of each chunk, and writes one result for the chunk.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._dispatch.arrays.layout import Axis
from ..primitives.integers import Int, loop
from ..tasks import call, stack, task, words
from .frame import enter_ieee_mode, leave_ieee_mode

TILE = 1024
_BUFFER = 8 * TILE
_BUFFERS = 6 * _BUFFER  # one for each operand, and one for a sum
_JOB_BYTES = 8192

# The words of the header. Then come each operand's itemsize and stride within a tile, and the axes. An axis is its
# size, how many columns a step along it advances, and each operand's stride. The kernel's own job follows.
(_LENGTH, _KERNEL, _JOB_WORDS, _INPUTS, _OPERANDS, _RANK, _COLUMNS, _STEPS, _CHUNKS, _TERM_SIZE) = range(10)
(_CHUNK_STRIDE, _CONVERT, _FIXED_WORDS) = range(10, 13)


def header(
    kernel: int,
    job_words: int,
    inputs: int,
    itemsizes: Sequence[int],
    inner: Axis,
    axes: Sequence[Axis],
    tiles: Axis,
    *,
    steps: int = 1,
    chunks: int = 1,
    term_size: int = 0,
    chunk_stride: int = 0,
    convert: int = 0,
) -> bytes:
    """`tiles`, one of `axes`, is what cuts `inner` up. With a `term_size`, the last operand is a sum."""
    fixed = [kernel, job_words, inputs, len(itemsizes), len(axes), inner.size, steps, chunks, term_size]
    body = [*fixed, chunk_stride, convert, *itemsizes, *inner.strides]
    for axis in axes:
        body += [axis.size, TILE if axis is tiles else 0, *axis.strides]
    return struct.pack(f"{len(body) + 1}q", len(body) + 1, *body)


@intrinsic
def _copy(_: Any, *args: Any) -> Any:
    """Copy (target, its stride, source, its stride, count, itemsize)."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        target, gap, source, stride, count, itemsize = (
            Int(builder, builder.extract_value(args[0], k)) for k in range(6)
        )
        for size in (1, 2, 4, 8):
            item = ir.IntType(8 * size)
            with (
                itemsize.equals(size).then(),
                builder.if_else((stride.equals(0) & gap.equals(size)).value) as (fill, move),
            ):
                with fill:
                    value = builder.load(source.pointer(item), align=1)
                    with loop(0, count) as k:
                        builder.store(value, builder.gep(target.pointer(item), [k.value]), align=1)
                with move, loop(0, count) as k:
                    value = builder.load((source + k * stride).pointer(item), align=1)
                    builder.store(value, (target + k * gap).pointer(item), align=1)
        return context.get_dummy_value()

    return types.void(types.StarArgTuple([types.int64] * 6)), emit


@intrinsic
def _add(_: Any, totals: Any, terms: Any, count: Any, term_size: Any) -> Any:
    """Add float32 or float64 terms to float64 totals."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        totals, terms, count, term_size = (Int(builder, arg) for arg in args)
        mode = enter_ieee_mode(builder)
        for size, real in ((4, ir.FloatType()), (8, ir.DoubleType())):
            with term_size.equals(size).then(), loop(0, count) as k:
                place = builder.gep(totals.pointer(ir.DoubleType()), [k.value])
                term = builder.fpext(builder.load(builder.gep(terms.pointer(real), [k.value])), ir.DoubleType())
                builder.store(builder.fadd(builder.load(place), term), place)
        leave_ieee_mode(builder, mode)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4), emit


def _walk(job: int, start: int, stop: int) -> int:
    plan = words(job)
    inputs, operands, steps, chunks = plan[_INPUTS], plan[_OPERANDS], plan[_STEPS], plan[_CHUNKS]
    itemsizes, strides = words(job + 8 * _FIXED_WORDS), words(job + 8 * (_FIXED_WORDS + operands))
    axes, given = job + 8 * (_FIXED_WORDS + 2 * operands), job + 8 * plan[_LENGTH]
    last, term_size = operands - 1, plan[_TERM_SIZE]
    mapped = last if term_size else operands
    buffers, tile_job, places = stack(_BUFFERS), stack(_JOB_BYTES), words(stack(64))
    totals, terms = buffers + _BUFFER * operands, buffers + _BUFFER * last
    _copy(tile_job, 8, given, 8, plan[_JOB_WORDS], 8)
    pointers, width = words(tile_job), 0

    for unit in range(start, stop):
        group, chunk = unit // chunks, unit % chunks
        used = 0
        for step in range(steps * chunk // chunks, steps * (chunk + 1) // chunks):
            position, column = group * steps + step, 0
            for k in range(operands):
                places[k] = words(given)[k]
            for outer in range(plan[_RANK] - 1, -1, -1):
                axis = words(axes + 8 * outer * (operands + 2))
                position, index = position // axis[0], position % axis[0]
                column += index * axis[1]
                for k in range(operands):
                    places[k] += index * axis[2 + k]
            width = min(TILE, plan[_COLUMNS] - column)

            for k in range(operands):
                pointers[k] = places[k] if k < mapped and strides[k] == itemsizes[k] else buffers + _BUFFER * k
                if k < inputs and strides[k] != itemsizes[k]:
                    _copy(pointers[k], itemsizes[k], places[k], strides[k], width, itemsizes[k])
            call(plan[_KERNEL], (tile_job, 0, width))
            for k in range(inputs, mapped):
                if strides[k] != itemsizes[k]:
                    _copy(places[k], strides[k], pointers[k], itemsizes[k], width, itemsizes[k])
            if term_size:
                for k in range(used, width):
                    words(totals)[k] = 0
                used = max(used, width)
                _add(totals, terms, width, term_size)

        if term_size:
            while strides[last] == 0 and used > 1:  # the tile itself is summed too, pairwise
                half = used // 2
                used -= half
                _add(totals, totals + 8 * used, half, 8)
            pointers[0], pointers[1] = totals, terms
            call(plan[_CONVERT], (tile_job, 0, used))
            _copy(
                places[last] + chunk * plan[_CHUNK_STRIDE], strides[last], terms, itemsizes[last], used, itemsizes[last]
            )
    return 0


@cache
def walk_task() -> int:
    return task("walk", lambda: _walk)
