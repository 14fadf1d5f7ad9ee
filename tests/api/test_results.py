import shutil

import numpy as np
import pandas as pd
import pytest

import ctxdask
from ctxdask.fs import Location
from ctxdask.simulate import simulate
from ctxdask.store import schema
from ctxdask.store.output import Output


@pytest.fixture(scope="module")
def long_table(tmp_path_factory):
    """An output whose `found` has three chunks of rows."""
    folder, random, count = tmp_path_factory.mktemp("long"), np.random.default_rng(0), 150_000
    store, names = Output(Location(str(folder))).store("apply"), [f"{n:03}" for n in range(500)]
    columns = schema.fill(
        schema.RANKED, image=random.integers(500, size=count), label=random.integers(2, size=count),
        box=random.random((count, 4)), score=np.sort(random.random(count))[::-1], rank=np.arange(count),
        label_name=["cat", "dog"], image_name=names, image_path=names, image_width=np.arange(500),
        image_height=np.arange(500), image_failed=np.zeros(500),
    )  # fmt: skip
    store.create()
    store.commit("found", {None: store.group("found").write(None, "", columns)}, {})
    return folder


@pytest.mark.parametrize("filters", [{}, {"label": "dog", "min_score": 0.5}, {"image": "007"}, {"top": 9}])
def test_a_lazy_table_equals_the_eager_one(long_table, filters):
    lazy, eager = (ctxdask.table(long_table, "found", lazy=lazy, **filters) for lazy in (True, False))
    assert lazy.npartitions == (1 if "top" in filters else 3)
    pd.testing.assert_frame_equal(lazy.compute().reset_index(drop=True), eager, check_dtype=False)


def test_a_lazy_table_is_reduced_on_a_cluster(long_table, client):
    means = client.compute(
        ctxdask.table(long_table, "found", lazy=True).groupby("label")["score"].mean()
    ).result()
    assert means.to_dict() == pytest.approx(
        ctxdask.table(long_table, "found").groupby("label")["score"].mean().to_dict()
    )


def test_chunks_give_dask_arrays(long_table):
    score = ctxdask.open(long_table, chunks={})["apply/found"]["score"]
    assert score.chunks == ((65_536, 65_536, 18_928),)
    assert score.max().compute() == ctxdask.table(long_table, "found", top=1).score.item()


def test_a_model_copied_without_its_hidden_files_loads_and_is_checked(finished, tmp_path):
    finished.run(search__theta=0.3)  # so that both generations are met
    copy = shutil.copytree(
        finished.output / "model.zarr", tmp_path / "copy.zarr", ignore=shutil.ignore_patterns(".*")
    )
    rgb = simulate("street").rgb
    whole, bare = (ctxdask.load_model(path).search(rgb) for path in (finished.output, copy))
    np.testing.assert_array_equal(whole.scores, bare.scores)
    assert finished.rerun(train=None, model=str(copy), search__theta=0.3) == {}
    (copy / "sift/centres/c.0.0").unlink()
    with pytest.raises(ctxdask.CtxdaskError, match="damaged"):
        ctxdask.load_model(copy)
