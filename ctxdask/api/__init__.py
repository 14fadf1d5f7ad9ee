"""The job file and the Python API."""
