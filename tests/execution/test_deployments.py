"""Schedulers, workers, clients and an S3 server as separate processes on loopback, and killing them."""

import contextlib
import json
import logging
import os
import re
import signal
import sys
from pathlib import Path

import dask
import distributed
import pytest

import ctxdask
from ctxdask.core.fitted import Step
from ctxdask.execution import submit
from ctxdask.execution.preflight import WorkerRequirements, check_workers
from ctxdask.fs import Location
from ctxdask.pipeline.query import output_at
from ctxdask.store.images import failed_images
from ctxdask.store.lease import Lease
from tests.processes import Processes, all_gone, family, free_port, wait_for
from tests.workspace import COMMAND, JOB, assert_same_results

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def processes(tmp_path):
    with contextlib.closing(Processes(tmp_path)) as processes:
        yield processes


def reached(workspace, group):
    return lambda: any((workspace.output / group.replace("/", ".zarr/.marks/")).glob("*.json"))


def test_workers_die_and_join_during_a_job_over_tls(clean, fresh, processes):
    security = distributed.Security.temporary()
    (pem := processes.folder / "tls.pem").write_text(security.tls_client_key + security.tls_client_cert)
    settings = {"CA_FILE": pem, **{f"{role}__CERT": pem for role in ("SCHEDULER", "WORKER", "CLIENT")}}
    processes.environment |= {f"DASK_DISTRIBUTED__COMM__TLS__{k}": str(v) for k, v in settings.items()}
    processes.scheduler("tls")
    worker = processes.worker()
    job = processes.start(sys.executable, JOBS / "scheduler.py", fresh.folder / "job.toml", processes.address)
    for group in ("train/words", "apply/scored"):
        wait_for(reached(fresh, group))
        killed = family(worker)
        worker.kill()
        worker = processes.worker()
    assert job.wait(300) == 0, job.log()
    assert all_gone(killed)
    assert fresh.metrics() == clean.metrics()
    assert_same_results(fresh.output, clean.output)


@pytest.mark.parametrize("victim", ["client", "scheduler"])
def test_a_rerun_after_a_kill_redoes_only_unfinished_blocks(clean, fresh, processes, victim):
    processes.environment["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "3s"
    scheduler, worker = processes.scheduler(), processes.worker()
    client = processes.start(*COMMAND, "run", fresh.folder / "job.toml", "--scheduler", processes.address)
    wait_for(reached(fresh, "apply/words"))
    {"client": client, "scheduler": scheduler}[victim].kill()
    assert client.wait(120) != 0
    assert victim == "client" or "Run the job again to resume" in client.log().splitlines()[-1]
    worker.kill()
    assert "words" not in ctxdask.open(fresh.output)["apply"].children
    assert "unfinished" in fresh.command("status", "out").stdout
    made = fresh.rerun()
    assert made.get("apply/words", 0) < 3
    assert not made.keys() & {"train/words", "train/decoded", "model/sift"}
    assert_same_results(fresh.output, clean.output)


def test_ctrl_c_leaves_no_process_and_says_how_to_resume(clean, fresh, processes):
    # A shell starts background commands with Ctrl-C ignored, and the job would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    job = processes.start(*COMMAND, "run", fresh.folder / "job.toml", "--workers", 2)
    wait_for(reached(fresh, "train/words"))
    everyone = family(job)
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(60) == 130
    wait_for(lambda: all_gone(everyone), 20)
    assert "Traceback" not in job.log()
    assert job.log().endswith("Run the same command again to resume.\n")
    fresh.run()
    assert_same_results(fresh.output, clean.output)


def test_a_job_runs_wholly_on_an_s3_that_sometimes_fails(clean, processes):
    port, secret = free_port(), "very-secret-key"
    server = processes.start(sys.executable, Path(__file__).with_name("flaky_s3.py"), port)
    s3 = processes.use_s3(port, secret)
    processes.environment["AWS_MAX_ATTEMPTS"] = "1"  # so that the errors reach ctxdask
    processes.scheduler()
    processes.worker()
    s3.mkdir("bucket")
    for part in ("train", "apply"):
        s3.put(str(clean.folder / part), f"bucket/job/{part}", recursive=True)
    (processes.folder / "job.toml").write_text(JOB.replace("block_size = 8", "block_size = 32"))
    arguments = [JOBS / "s3.py", processes.folder / "job.toml", "s3://bucket/job", processes.address]
    job = processes.start(sys.executable, *arguments)
    assert job.wait(300) == 0, job.log()
    assert server.log().count("InternalError") == 5

    s3.rm_file("bucket/job/out/apply.zarr/found/score/c.0")
    again = processes.start(sys.executable, *arguments)
    assert again.wait(300) == 0, again.log()
    stages = json.loads(s3.cat_file("bucket/job/out/.ctxdask/run.json"))["seconds"]
    assert [stage for stage in stages if not re.search("inputs|blocks|choosing|comparing", stage)] == [
        "packing"
    ]
    s3.get("bucket/job/out", str(copy := processes.folder / "copy"), recursive=True)
    assert_same_results(copy, clean.output)
    assert secret not in job.log()
    assert not any(secret.encode() in path.read_bytes() for path in copy.rglob("*") if path.is_file())

    server.kill()
    cut_off = processes.start(*COMMAND, "status", "s3://bucket/job/out")
    assert (cut_off.wait(120), "Traceback" in cut_off.log()) == (1, False), cut_off.log()


def test_a_read_only_output_can_be_read_and_is_left_whole(clean, finished, processes):
    paths = [finished.output, *finished.output.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    command = ["setpriv", "--bounding-set=-dac_override"] * (
        os.geteuid() == 0
    ) + COMMAND  # root ignores modes
    job = processes.start(*command, "run", finished.folder / "job.toml", "--set", "search.top=3")
    status = processes.start(*command, "status", finished.output, "--verify")
    assert (job.wait(120), status.wait(120)) == (1, 0)
    assert "Permission denied" in job.log().splitlines()[-1]
    assert_same_results(finished.output, clean.output)
    for path in paths:
        path.chmod(path.stat().st_mode | 0o200)


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        (WorkerRequirements(objects=((Location("/not/mounted"), "a.jpg"),)), "does not see /not/mounted"),
        (WorkerRequirements(version="99"), "needs ctxdask 99"),
    ],
)
def test_a_worker_that_cannot_do_the_job_is_named_even_if_it_joins_late(client, tmp_path, needs, cause):
    message = rf"Worker tcp://127\.0\.0\.1:\d+ .*{cause}"
    with pytest.raises(ctxdask.CtxdaskError, match=message):
        check_workers(client, needs)
    with Lease(Location(str(tmp_path))) as lease, pytest.raises(ctxdask.CtxdaskError, match=message):
        list(submit.execute(client, lease, needs, [0], lambda _: [Step("work", int)]))


def test_the_slurm_batch_script(processes):
    job = processes.start(
        sys.executable, JOBS / "slurm.py", "job.toml", "--queue", "big", "--cores", 8, "--print"
    )
    assert job.wait(120) == 0, job.log()
    for line in ("#SBATCH -p big", "#SBATCH --cpus-per-task=8", "--nthreads 1", "--nworkers 8", "tls://"):
        assert line in job.log()


def test_one_archived_object_fails_only_its_image(clean, processes):
    port = free_port()
    processes.start(sys.executable, Path(__file__).with_name("flaky_s3.py"), port)
    s3 = processes.use_s3(port, "secret")
    s3.mkdir("bucket")
    for name in ("archived", "b", "c"):
        s3.put(str(clean.folder / "apply/images/a00.jpg"), f"bucket/images/{name}.jpg")
    job = f'output = "out"\nmodel = "{clean.output}"\n[apply]\nimages = "s3://bucket/images"\n[search]'
    (processes.folder / "job.toml").write_text(job)
    run = processes.start(*COMMAND, "run", processes.folder / "job.toml", "--workers", 1)
    assert run.wait(300) == 0, run.log()
    failures = dict(failed_images(output_at(processes.folder / "out").store("apply")))
    assert failures == {"archived": "it cannot be read: Try again."}


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


def test_an_adaptive_cluster_without_workers_is_woken(finished):
    with distributed.LocalCluster(0, threads_per_worker=1, **LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        with distributed.Client(cluster, set_as_default=False) as client:
            ctxdask.run(finished.job(search__top=2), client)
    assert len(finished.table("found")) == 6


def test_workers_that_are_paused_for_memory_end_the_job(fresh, monkeypatch):
    monkeypatch.setattr(submit, "_POLL_SECONDS", 0.7)
    with (
        dask.config.set({"distributed.worker.memory.terminate": False}),
        distributed.LocalCluster(1, threads_per_worker=1, memory_limit="150MB", **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        pytest.raises(ctxdask.CtxdaskError, match=r"limit is 150 MB\. A worker needs 1 GB"),
    ):
        ctxdask.run(fresh.job(), client)
