import contextlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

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
