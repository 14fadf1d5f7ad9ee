"""Run a job whose files were copied to S3: python jobs/s3.py JOB.toml s3://BUCKET/FOLDER ADDRESS

The job's relative paths start at that folder, so the workers need no shared disk.
"""

import sys

from distributed import Client

import ctxdask

with Client(sys.argv[3]) as client:
    print(ctxdask.run(ctxdask.Job.load(sys.argv[1], folder=sys.argv[2]), client))
