"""How an error message names a value that it refuses."""

from typing import Any

_MOST_CHARACTERS = 80
_MOST_ITEMS = 8


def shown(value: Any) -> str:
    """Its repr if that is short. An array is never read: it may be large, lazy or on a GPU."""
    kind = type(value).__name__
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and shape:
        return f"an array ({kind}) of shape {tuple(shape)}"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, list | tuple | dict | set) and len(value) > _MOST_ITEMS:
        return f"a {kind} of {len(value)} items"
    text = " ".join(line.strip() for line in repr(value).splitlines())
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 3]}..."
