import contextlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import fsspec
import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location
from ctxdask.store.lease import Lease


def test_one_of_many_racing_jobs_wins(tmp_path):
    barrier = threading.Barrier(8)

    def race(_):
        barrier.wait()
        with contextlib.suppress(StoreError), Lease(Location(str(tmp_path))):
            barrier.wait()
            return 1
        barrier.wait()
        return 0

    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            assert sum(pool.map(race, range(8))) == 1


def test_a_dead_process_needs_no_clean_up(tmp_path):
    code = "import sys; from ctxdask.store.lease import *; Lease(Location(sys.argv[1])).__enter__()"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    with Lease(Location(str(tmp_path))) as lease:
        assert f"process {os.getpid()}" in lease.holder()


def test_another_machines_claim_holds_until_it_expires(tmp_path):
    (tmp_path / "1").write_text(json.dumps({"machine": "elsewhere 0", "pid": 1}))
    with pytest.raises(StoreError, match="elsewhere"), Lease(Location(str(tmp_path))):
        pass
    os.utime(tmp_path / "1", (0, 0))
    with Lease(Location(str(tmp_path))):
        assert (tmp_path / "2").exists()


@pytest.mark.parametrize("key", ["mtime", "last_modified", "LastModified"])  # gcsfs, adlfs and s3fs
def test_a_lease_lasts_where_listings_give_datetimes(key):
    class Bucket(MemoryFileSystem):
        protocol = "bucket"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("bucket://"))

        def find(self, path, **_):
            found = super().find(path, detail=True)
            return {name: {"size": info["size"], key: datetime.now(UTC)} for name, info in found.items()}

    fsspec.register_implementation("bucket", Bucket, clobber=True)
    folder = Location(f"bucket://{key}")
    for _ in range(2):
        with Lease(folder) as lease:
            assert f"process {os.getpid()}" in lease.holder()
    assert lease.holder() is None


def test_processes_of_other_users_count_as_running(tmp_path, monkeypatch):
    real = psutil.Process

    def only_our_own(pid=None):
        if pid is not None:
            raise psutil.AccessDenied(pid)
        return real()

    monkeypatch.setattr(psutil, "Process", only_our_own)
    with Lease(Location(str(tmp_path))), pytest.raises(StoreError, match="Another job"):
        Lease(Location(str(tmp_path))).__enter__()
