"""The process around the kernels: its processor, threads, CUDA driver and disk cache."""
