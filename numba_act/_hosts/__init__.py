"""The programs that ops live inside: PyTorch, Dask, and the user's own Numba code."""
