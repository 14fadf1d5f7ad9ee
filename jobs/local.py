"""Run a job on this machine: python jobs/local.py JOB.toml"""

import sys

import ctxdask

print(ctxdask.run(sys.argv[1]))
