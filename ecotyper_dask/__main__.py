from ecotyper_dask.cli import run

run()
