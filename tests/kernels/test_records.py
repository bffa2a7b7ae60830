"""Compiled code reads, by name, just what Python wrote in a record."""

import ctypes

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from numba_act._kernels.primitives.atomics import atomic_add
from numba_act._kernels.primitives.memory import words
from numba_act._kernels.primitives.pointers import pointer_to
from numba_act._kernels.records import Atomic, Rest, as_words, encoded, record, size_in_bytes


@record
class Point:
    x: int
    y: int


@record
class Path:
    colour: int
    stops: list[int]


@record
class Drawing:
    size: tuple[int, ...]
    corners: tuple[Point, ...]
    paths: list[Path]
    layer: int
    viewers: Atomic
    editors: Atomic
    caption: Rest = 0


drawing_at = pointer_to(Drawing, size=3, corners=2)


def in_memory(paths):
    corners = Point(x=4, y=5), Point(x=6, y=-7)
    drawing = Drawing(size=(1, 2, 3), corners=corners, paths=paths, layer=8, viewers=9, editors=10)
    return np.frombuffer(bytearray(encoded(drawing) + as_words(11)), np.int64)


@njit
def contents(address):
    drawing = drawing_at(address)
    stops = [
        (drawing.paths[k].colour, drawing.paths[k].stops[n])
        for k in range(len(drawing.paths))
        for n in range(len(drawing.paths[k].stops))
    ]
    return (
        drawing.size,
        drawing.corners[1].y,
        stops,
        drawing.layer,
        words(drawing.editors)[0],
        words(drawing.caption)[0],
    )


@pytest.mark.parametrize(("paths", "stops"), [(1, 0), (1, 1), (3, 2), (2, 5)])
def test_fields_are_found_after_lists_of_any_length(paths, stops):
    memory = in_memory([Path(colour=20 + k, stops=[100 * k + n for n in range(stops)]) for k in range(paths)])
    expected = [(20 + k, 100 * k + n) for k in range(paths) for n in range(stops)]
    assert contents(memory.ctypes.data) == ((1, 2, 3), -7, expected, 8, 10, 11)


def test_an_assignment_changes_only_its_own_word():
    @njit
    def edit(address):
        drawing = drawing_at(address)
        drawing.corners[1].x = 60
        drawing.layer += 72
        atomic_add(drawing.viewers, 81)

    memory = in_memory([Path(colour=20, stops=[21])])
    before = memory.copy()
    edit(memory.ctypes.data)
    assert dict(zip(before[before != memory], memory[before != memory], strict=True)) == {6: 60, 8: 80, 9: 90}


def test_atomic_words_are_two_cache_lines_from_earlier_fields():
    memory = list(in_memory([Path(colour=20, stops=[])]))
    assert 8 * (memory.index(9) - memory.index(8)) > 128
    assert 8 * (memory.index(10) - memory.index(9)) > 128


def test_a_plain_record_is_laid_out_as_in_c():
    assert encoded(Point(x=1, y=-2)) == bytes((ctypes.c_int64 * 2)(1, -2))
    assert size_in_bytes(Point) == 16


def test_mistakes_are_refused():
    @record
    class Named:
        name: str

    with pytest.raises(TypeError, match="cannot store its field name"):
        encoded(Named(name="x"))
    with pytest.raises(TypingError, match="colour"):
        njit(lambda address: drawing_at(address).colour).compile("(int64,)")

    def overwrite_an_atomic(address):
        drawing_at(address).viewers = 1

    with pytest.raises(TypeError, match="viewers is not a plain word"):
        njit(overwrite_an_atomic).compile("(int64,)")
