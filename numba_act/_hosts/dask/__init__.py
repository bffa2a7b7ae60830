"""Dask's lazy arrays."""
