import numpy as np
import pytest

from ctxdask.core.errors import StoreError
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.scratch import Scratch
from ctxdask.execution.sorting import concatenate, merge_runs, spill_run
from ctxdask.fs import Location


@pytest.fixture
def work(tmp_path):
    return Partitioned(in_this_process, Scratch(Location(str(tmp_path))), 100)


@pytest.mark.parametrize("seed", range(20))
def test_spans_hold_the_rows_of_one_stable_sort(work, seed):
    random, keys = np.random.default_rng(seed), ["name", "score"]
    sizes = random.integers(0, 300, random.integers(1, 8)) * (seed > 0)
    letters = np.array(["", "a", "ab", "Z", "é", "\U0001f600", "\uffff"], np.dtypes.StringDType())
    whole = {
        "name": random.choice(letters[: random.integers(1, 8)], sizes.sum()),
        "score": random.integers(random.integers(1, 50), size=sizes.sum()) / 7,
        "row": np.arange(sizes.sum()),
    }
    parts = np.split(whole["row"], np.cumsum(sizes)[:-1])
    runs = [spill_run(work.scratch, {n: c[rows] for n, c in whole.items()}, keys) for rows in parts]
    spans = merge_runs(work, runs, keys, 64)
    tables = [span.load() for span in spans]
    assert all(len(table["row"]) == 64 for table in tables[:-1])
    expected = sorted(whole["row"].tolist(), key=lambda row: (whole["name"][row], whole["score"][row]))
    assert concatenate(tables)["row"].tolist() == expected


def test_only_what_this_run_wrote_is_unpickled(work):
    spill = work.scratch.put([None, "mine"])
    assert (list(work.scratch.get([spill])), list(work.scratch.get([spill], 1))) == ([], ["mine"])
    with pytest.raises(StoreError, match="changed"):
        list(Scratch(work.scratch.folder).get([spill], 1))
