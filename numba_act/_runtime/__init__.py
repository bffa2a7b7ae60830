"""The process around the kernels: its processor, threads, CUDA driver and disk cache."""

from . import threads, toolchain  # noqa: F401  (the fork hook and the toolchain's digest cannot wait for the first call)
