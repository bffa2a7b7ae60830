"""The GPU path: `@cuda.jit` kernels, launched straight through the driver."""
