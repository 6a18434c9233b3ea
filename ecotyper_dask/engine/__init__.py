"""Dask, checkpoints and progress."""
