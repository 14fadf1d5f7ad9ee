"""Schedulers, workers and clients as separate processes on loopback. The tests use these too."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import fsspec
import psutil

DASK = [sys.executable, "-m", "dask"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def all_gone(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


class Processes:
    """Starts each process in a group and an empty folder of its own."""

    def __init__(self, folder):
        self.folder, self.started, self.environment = folder, [], dict(os.environ)

    def start(self, *arguments):
        folder = self.folder / f"process-{len(self.started)}"
        folder.mkdir()
        with (folder / "log").open("w") as log:
            options = {"cwd": folder, "env": self.environment, "stdout": log, "stderr": log}
            process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, **options)
        process.log = (folder / "log").read_text
        self.started.append(process)
        return process

    def scheduler(self, protocol="tcp"):
        port = free_port()
        where = ["--host", "127.0.0.1", "--port", port, "--protocol", protocol]
        process = self.start(
            *DASK, "scheduler", *where, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        )
        self.address = f"{protocol}://127.0.0.1:{port}"
        wait_for(lambda: listening(port))
        return process

    def worker(self):
        where = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.start(*DASK, "worker", self.address, "--nthreads", 1, "--no-nanny", *where)

    def use_s3(self, port, secret):
        """Point later processes at a server on loopback, and never at another host."""
        self.environment |= {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        wait_for(lambda: listening(port))
        endpoint = self.environment["AWS_ENDPOINT_URL"]
        return fsspec.filesystem(
            "s3", endpoint_url=endpoint, key="tests", secret=secret, use_listings_cache=False
        )

    def close(self):
        for process in self.started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
