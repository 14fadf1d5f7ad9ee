"""The Zarr stores: groups of checksummed blocks, committed through the root's metadata."""
