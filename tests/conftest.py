"""One real cluster and one finished job, which the tests of whole jobs copy and change."""

import shutil

import pytest

from ctxdask.api.run import make_index
from ctxdask.cli.demo import write_scenes
from ctxdask.execution.cluster import local_client
from tests.workspace import INDEXED_JOB, JOB, SIZE, Workspace

MARKS_BY_FIXTURE = {
    "client": "cluster",
    "demo": "cluster",
    "processes": "cluster",
    "browser": "browser",
    "indexed": "download",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKS_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKS_BY_FIXTURE[fixture])


@pytest.fixture(scope="session")
def client():
    with local_client(2) as client:
        yield client


@pytest.fixture(scope="session")
def clean(tmp_path_factory, client):
    """A finished job on generated scenes. Tests must not change it."""
    folder = tmp_path_factory.mktemp("clean")
    write_scenes(folder / "train", (f"t{number:02}" for number in range(40)), size=SIZE)
    write_scenes(folder / "apply", (f"a{number:02}" for number in range(0, 48, 2)), size=SIZE)
    (folder / "job.toml").write_text(JOB)
    workspace = Workspace(folder, client)
    workspace.run()
    return workspace


@pytest.fixture
def finished(clean, tmp_path):
    """A copy of the finished job."""
    return Workspace(shutil.copytree(clean.folder, tmp_path / "job"), clean.client)


@pytest.fixture
def fresh(finished):
    """The same inputs, with no output yet."""
    shutil.rmtree(finished.output)
    return finished


@pytest.fixture(scope="session")
def indexed(tmp_path_factory, client):
    """An index of generated scenes, and a finished default job on it. Tests must not change them."""
    folder = tmp_path_factory.mktemp("indexed")
    for part, names in {
        "train": [f"t{n:02}" for n in range(30)],
        "apply": [f"a{n:02}" for n in range(12)],
    }.items():
        write_scenes(folder, names, size=SIZE)
        for table in ("truth", "detections"):
            (folder / f"{table}.csv").rename(folder / f"{part}-{table}.csv")
    (folder / "job.toml").write_text(INDEXED_JOB)
    make_index(folder / "images", folder / "index", cells=10, client=client)
    workspace = Workspace(folder, client)
    workspace.run()
    return workspace
