"""Running stages on a Dask cluster, and resuming them. No other package imports Dask."""
