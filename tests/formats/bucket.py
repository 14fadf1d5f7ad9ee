"""A bucket on moto's S3 server, which this process reaches too."""

import contextlib
import re
import sys
import uuid

import pytest
import s3fs

from tests.processes import Processes, free_port


class Bucket:
    def __init__(self, server, s3):
        self._server, self._s3, self.url = server, s3, f"s3://{uuid.uuid4().hex}"
        s3.mkdir(self.url)

    def write(self, files, below=""):
        self._s3.pipe({f"{self.url}/{below}{path}": content for path, content in files.items()})

    @contextlib.contextmanager
    def counting(self):
        """A list that holds, afterwards, the method of each request."""
        requests, start = [], len(self._server.log())
        yield requests
        requests += re.findall(r"(GET|HEAD) /", self._server.log()[start:])


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with contextlib.closing(Processes(tmp_path_factory.mktemp("s3"))) as processes:
        port = free_port()
        server = processes.start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
        yield server, processes.use_s3(port, "secret"), processes.environment


@pytest.fixture
def bucket(s3_server, monkeypatch):
    server, s3, environment = s3_server
    for name in (name for name in environment if name.startswith("AWS_")):
        monkeypatch.setenv(name, environment[name])
    s3fs.S3FileSystem.clear_instance_cache()
    yield Bucket(server, s3)
    s3fs.S3FileSystem.clear_instance_cache()
