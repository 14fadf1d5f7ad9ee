"""The job file, the Python API and the command line."""
