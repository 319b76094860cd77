"""Where the tasks of `prepare` run: in this process, in local ones, or on a Dask cluster."""
