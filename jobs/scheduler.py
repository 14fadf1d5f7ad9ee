"""Run a job on a running Dask scheduler: python jobs/scheduler.py JOB.toml ADDRESS

A tls:// address uses the certificates in Dask's own configuration.
"""

import sys

from distributed import Client

import ctxdask

with Client(sys.argv[2]) as client:
    print(ctxdask.run(sys.argv[1], client))
