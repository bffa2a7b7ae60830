"""The CPU path: `@njit` loops over vectors, spread over threads by `par_ford`."""
