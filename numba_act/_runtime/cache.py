"""The disk cache of machine code.

A file is named by a digest of all that went into it, and starts with a digest of that name and its contents. So a
file that is stale, torn, or another kernel's is never run: it is a miss, as is any failure to read.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import numba

from . import toolchain
from .collector import collecting_rarely
from .numba_internals import cache_folder

_LONGEST_LABEL = 60  # which keeps a path within Windows' limit
_DIGEST_DIGITS = 32  # 128 bits, so that no two kernels meet by chance
_CHECKSUM_BYTES = sha256().digest_size


def unique_name(label: str, *ingredients: object) -> str:
    """A name for both the file and the symbol, so that no two kernels can share either."""
    everything = toolchain.DIGEST, toolchain.settings(), label, ingredients
    digest = sha256(repr(everything).encode()).hexdigest()[:_DIGEST_DIGITS]
    identifier = "".join(c if c.isascii() and c.isalnum() else "_" for c in label[:_LONGEST_LABEL])
    return f"{identifier}_{digest}"


@collecting_rarely()
def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The code that is stored under this name; or else what `build` returns, which is then stored if it can be."""
    path = Path(cache_folder(), "numba_act", name)

    def checksum(code: bytes) -> bytes:
        return sha256(name.encode() + code).digest()

    if toolchain.DIGEST is None or path.parts[0] == "~":  # stale code could not be told, or there is no home folder
        return build()
    if not numba.config.OPT:  # unoptimised code keeps addresses from this process
        return build()
    with suppress(OSError):
        stored = path.read_bytes()
        code = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == checksum(code):
            return code
    named_under = toolchain.settings()
    code = build()
    if toolchain.settings() != named_under:  # Numba reads the environment again when it compiles
        return code
    draft = path.with_suffix(f".{uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(checksum(code) + code)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    return code
