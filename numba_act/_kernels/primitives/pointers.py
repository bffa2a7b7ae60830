"""Pointers to records, through which compiled code on the CPU reads and writes fields by name.

As in C, nothing is copied: `job.count` is one load, and `pointer[k]` is the k-th of several records that lie end to
end. `records.py` says how each kind of field is stored.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from ..._runtime.numba_internals import AttributeTemplate
from ..records import ATOMIC_GAP, Field, fields_of
from .bridge import INT64, Primitive

_WORD_POINTER = INT64.as_pointer()


class _Items(types.Type):
    """Records, or integers, that lie end to end. `lengths` has the length of each tuple in them, by its name."""

    def __init__(self, item: type, lengths: dict[str, int]) -> None:
        self.item = item
        self.lengths = lengths
        super().__init__(f"{type(self).__name__}({item.__module__}.{item.__qualname__}, {lengths})")


class _Pointer(_Items):
    """Its value points at the first record."""

    def field(self, name: str) -> Field | None:
        return next((field for field in fields_of(self.item) if field.name == name), None)


class _List(_Items):
    """Its value points at the list's length, which the items follow."""


@register_model(_Pointer)
@register_model(_List)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, items: _Items) -> None:
        super().__init__(manager, items, _WORD_POINTER)


def pointer_to(record: type, **lengths: int) -> Primitive:
    """A function from an address to a pointer. Each tuple field, in the record or in its items, needs a length."""
    pointer = _Pointer(record, lengths)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        return builder.inttoptr(args[0], _WORD_POINTER)

    @intrinsic
    def record_at(typing_context: Any, address: types.Type) -> Any:
        return pointer(types.int64), lower

    return record_at


# Where things lie. Offsets and sizes are in words, and LLVM folds those that are constant.


def _offset_of(builder: ir.IRBuilder, pointer: _Pointer, start: ir.Value, wanted: Field | None) -> ir.Value:
    """A field's offset in the record at `start`; or, for None, the size of that record."""
    offset = INT64(0)
    for field in fields_of(pointer.item):
        if field.storage == "atomic":
            offset = builder.add(offset, INT64(ATOMIC_GAP))
        if field == wanted:
            break
        offset = builder.add(offset, _size_of(builder, field, pointer.lengths, builder.gep(start, [offset])))
    return offset


def _size_of(builder: ir.IRBuilder, field: Field, lengths: dict[str, int], place: ir.Value) -> ir.Value:
    if field.storage == "tuple":
        return builder.mul(INT64(lengths[field.name]), _item_size(builder, field.item, lengths, place))
    if field.storage == "list":
        item_size = _item_size(builder, field.item, lengths, builder.gep(place, [INT64(1)]))
        return builder.add(INT64(1), builder.mul(builder.load(place), item_size))
    return INT64(0 if field.storage == "rest" else 1)


def _item_size(builder: ir.IRBuilder, item: type, lengths: dict[str, int], first: ir.Value) -> ir.Value:
    """Items that hold lists must all be as long as the first, and there must be a first."""
    return INT64(1) if item is int else _offset_of(builder, _Pointer(item, lengths), first, None)


def _place_of(builder: ir.IRBuilder, pointer: _Pointer, start: ir.Value, field: Field) -> ir.Value:
    return builder.gep(start, [_offset_of(builder, pointer, start, field)])


# `pointer.field`, and assigning to it


def _type_of(pointer: _Pointer, field: Field) -> types.Type:
    if field.storage == "list":
        return _List(field.item, pointer.lengths)
    if field.storage != "tuple":
        return types.int64
    if field.item is int:
        return types.BaseTuple.from_types([types.int64] * pointer.lengths[field.name])
    return _Pointer(field.item, pointer.lengths)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> types.Type | None:
        field = pointer.field(name)
        return _type_of(pointer, field) if field else None


@lower_getattr_generic(_Pointer)
def _get_field(context: Any, builder: ir.IRBuilder, pointer: _Pointer, start: ir.Value, name: str) -> ir.Value:
    field = pointer.field(name)
    assert field
    place = _place_of(builder, pointer, start, field)
    if field.storage == "word":
        return builder.load(place)
    if field.storage in ("atomic", "rest"):
        return builder.ptrtoint(place, INT64)
    if field.storage == "tuple" and field.item is int:
        words = [builder.load(builder.gep(place, [INT64(k)])) for k in range(pointer.lengths[name])]
        return context.make_tuple(builder, _type_of(pointer, field), words)
    return place


@lower_setattr_generic(_Pointer)
def _set_field(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value], name: str) -> None:
    pointer, given = signature.args
    start, value = args
    field = pointer.field(name)
    if field.storage != "word":
        raise TypeError(f"{name} is not a plain word, so it cannot be assigned to")
    builder.store(context.cast(builder, value, given, types.int64), _place_of(builder, pointer, start, field))


# `items[k]` and `len(items)`


@type_callable(operator.getitem)
def _type_item(context: Any) -> Callable[..., types.Type | None]:
    def item_type(items: types.Type, index: types.Type) -> types.Type | None:
        if not isinstance(items, _Items) or not isinstance(index, types.Integer):
            return None
        return types.int64 if items.item is int else _Pointer(items.item, items.lengths)

    return item_type


@lower_builtin(operator.getitem, _Items, types.Integer)
def _get_item(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
    items, index_type = signature.args
    start, index = args
    first = builder.gep(start, [INT64(1)]) if isinstance(items, _List) else start
    index = context.cast(builder, index, index_type, types.int64)
    place = builder.gep(first, [builder.mul(index, _item_size(builder, items.item, items.lengths, first))])
    return builder.load(place) if items.item is int else place


@type_callable(len)
def _type_length(context: Any) -> Callable[..., types.Type | None]:
    return lambda items: types.int64 if isinstance(items, _List) else None


@lower_builtin(len, _List)
def _get_length(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
    return builder.load(args[0])
