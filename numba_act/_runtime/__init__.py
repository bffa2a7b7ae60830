"""The process around the kernels: its processor, threads, CUDA driver and disk cache."""

from . import cache, threads  # noqa: F401  (the fork hook and the sources' digest cannot wait for the first call)
