"""Kernels, generic over a formula: `@njit` loops for the CPU and `@cuda.jit` kernels for the GPU. They know no op."""
