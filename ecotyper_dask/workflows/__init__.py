"""Each command as a short list of steps, and the Dask tasks that the steps share."""
