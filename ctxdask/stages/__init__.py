"""The stages of a job, and the only code that knows Dask."""
