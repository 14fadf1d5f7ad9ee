"""Run a job on SLURM through dask-jobqueue: python jobs/slurm.py JOB.toml --queue NAME --nodes 10"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import ctxdask

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job")
parser.add_argument("--queue")
parser.add_argument("--nodes", type=int, default=4)
parser.add_argument("--cores", type=int, default=16, help="per node; each runs one worker")
parser.add_argument("--walltime", default="04:00:00")
parser.add_argument("--print", action="store_true", help="print the batch script, and submit nothing")
arguments = parser.parse_args()

with SLURMCluster(
    queue=arguments.queue,
    cores=arguments.cores,
    processes=arguments.cores,
    memory=f"{3 * arguments.cores}GiB",
    walltime=arguments.walltime,
    security=True,  # throwaway TLS certificates, because the scheduler listens on the cluster's network
    scheduler_options={
        "dashboard_address": "127.0.0.1:0",
        **({"host": "127.0.0.1"} if arguments.print else {}),
    },
) as cluster:
    if arguments.print:
        print(cluster.job_script())
    else:
        cluster.scale(jobs=arguments.nodes)
        with Client(cluster) as client:
            print(ctxdask.run(arguments.job, client))
