"""What the kernels need to know about the processor that Numba compiles for."""

from functools import cache
from typing import NamedTuple

from .numba_internals import host_description


class Processor(NamedTuple):
    vector_bytes: int
    x86: bool
    arm: bool
    converts_float16: bool

    @property
    def avx512(self) -> bool:
        return self.vector_bytes == 64


@cache
def processor() -> Processor:
    triple, _, features = host_description()
    enabled = features.split(",")
    if "+avx512bw" in enabled:
        vector_bytes = 64
    elif "+avx" in enabled:
        vector_bytes = 32
    else:
        vector_bytes = 16
    arm = triple.startswith(("aarch64", "arm64"))
    return Processor(vector_bytes, x86=triple.startswith("x86"), arm=arm, converts_float16="+f16c" in enabled or arm)
