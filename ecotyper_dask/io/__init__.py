"""Readers of users' files, the Zarr store, and the output folder."""
