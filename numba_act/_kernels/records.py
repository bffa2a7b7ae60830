"""Records: C-like structs, declared once, that Python writes and compiled code reads by the names of their fields.

Python makes one as it would any dataclass, and `encoded` lays its fields end to end, in words of 8 bytes. Compiled code
reaches them through a pointer (`primitives/pointers.py`). A field's annotation says how it is stored:

    annotation          in memory                   in compiled code
    int                 one word                    an integer, which may be assigned to
    Atomic              a gap, then one word        the word's address
    tuple[int, ...]     the words                   a tuple, whose length is fixed as the code compiles
    tuple[Item, ...]    the records                 a pointer to index; their number is fixed likewise
    list[Item]          the length, then the items  something to index, with a `len`. The items may be `int`s
    Rest                nothing                     the address of what follows the record, so this field comes last
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, dataclass_transform, get_args, get_origin

Instance = TypeVar("Instance")
Encoder = Callable[[object], bytes]  # of a record, or of some of its fields

WORD = 8  # bytes
ATOMIC_GAP = 16  # words. It keeps an atomic word off the cache lines of earlier fields, which are fetched in pairs


Storage = Literal["word", "atomic", "tuple", "list", "rest"]
Atomic = Annotated[int, "atomic"]
Rest = Annotated[int, "rest"]


class Field(NamedTuple):
    name: str
    storage: Storage
    item: type = int  # of a tuple or a list


@dataclass_transform(kw_only_default=True)
def record(cls: type[Instance]) -> type[Instance]:
    return dataclass(slots=True, kw_only=True, eq=False)(cls)


def _field(name: str, annotation: Any) -> Field:
    if annotation is int:
        return Field(name, "word")
    if get_origin(annotation) is Annotated:
        return Field(name, get_args(annotation)[1])
    if get_origin(annotation) is tuple:
        return Field(name, "tuple", get_args(annotation)[0])
    if get_origin(annotation) is list:
        return Field(name, "list", get_args(annotation)[0])
    raise TypeError(f"a record cannot store its field {name}, of type {annotation}")


@cache
def fields_of(cls: type) -> tuple[Field, ...]:
    return tuple(_field(field.name, field.type) for field in fields(cls))


@cache
def _words(count: int) -> struct.Struct:
    return struct.Struct(f"{count}q")


def as_words(*numbers: int) -> bytes:
    return _words(len(numbers)).pack(*numbers)


def _words_encoder(names: Sequence[str]) -> Encoder:
    """For some plain words that follow each other in a record."""
    values = attrgetter(*names)
    pack = _words(len(names)).pack
    if len(names) == 1:
        return lambda instance: pack(values(instance))
    return lambda instance: pack(*values(instance))


def _field_encoder(field: Field) -> Encoder:
    """For an atomic word, a tuple or a list."""
    value_of = attrgetter(field.name)
    if field.storage == "atomic":
        return lambda instance: bytes(WORD * ATOMIC_GAP) + as_words(value_of(instance))
    has_length = field.storage == "list"
    encode_item = None if field.item is int else _encoder(field.item)

    def encode(instance: object) -> bytes:
        items = value_of(instance)
        length = _words(1).pack(len(items)) if has_length else b""
        if not items:
            return length
        if encode_item:
            return length + b"".join(map(encode_item, items))
        return length + _words(len(items)).pack(*items)

    return encode


@cache
def _encoder(cls: type) -> Encoder:
    """Every new shape encodes a few records, so all that depends only on their class is worked out once."""
    parts = []
    for storage, neighbours in groupby(fields_of(cls), key=attrgetter("storage")):
        if storage == "word":
            parts.append(_words_encoder([field.name for field in neighbours]))
        elif storage != "rest":
            parts += map(_field_encoder, neighbours)
    if len(parts) == 1:
        return parts[0]

    def encode(instance: object) -> bytes:
        contents = b""
        for part in parts:
            contents += part(instance)
        return contents

    return encode


def encoded(instance: object) -> bytes:
    """A record as it lies in memory."""
    cls: type = type(instance)
    return _encoder(cls)(instance)


def size_in_bytes(cls: type) -> int:
    """Of a record that has only plain words, and perhaps a `Rest`."""
    storages = [field.storage for field in fields_of(cls)]
    assert set(storages) <= {"word", "rest"}
    return WORD * storages.count("word")
