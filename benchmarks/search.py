"""The default search, with full labels and with a few: python benchmarks/search.py DATA"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import Bench, on_cluster, parse_arguments, print_table

import ctxdask
from ctxdask.api.planning import make_plan
from ctxdask.core.boxes import CORNERS, Boxes, Flag
from ctxdask.formats.split import Split
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import match
from ctxdask.metrics.settings import EvaluateSettings

VOC07 = EvaluateSettings(protocol="voc07")
SEED_BOXES, VERDICTS = 10, 30


def full_labels(bench: Bench, features: str) -> None:
    def rows() -> Iterator[list[str]]:
        for name, protocols in {"voc2007": ("localization", "voc07"), "campus": ("voc12", "fppi")}.items():
            job: dict[str, Any] = {"search__features": features}
            for protocol in protocols:
                result = bench.run(f"{name}-search", **job, evaluate__protocol=protocol)["search"]
                interval = "{:.3f} to {:.3f}".format(*result["interval"]["mean"])
                yield [name, protocol, f"{result['after']['mean']:.3f}", interval]
                job |= {"train": None, "model": str(bench.work / name / "model.zarr")}

    print_table(f"Search with {features}", ["Set", "Protocol", "Value", "95% interval"], rows())


def as_boxes(table: pd.DataFrame, split: Split) -> Boxes:
    label, image = (
        pd.Index(split.labels).get_indexer(table.label),
        pd.Index(split.images.names).get_indexer(table.image),
    )
    return Boxes.of(table[CORNERS], label, table.score, image)


def with_verdicts(found: pd.DataFrame, split: Split) -> pd.DataFrame:
    """Each label's best boxes as the truth judges them. A box on a difficult object gets no verdict."""
    assert split.truth is not None
    best = found.groupby("label").head(VERDICTS)
    outcome = match(split.truth, as_boxes(best, split), VOC07)
    return best[["image", "label", "score", *CORNERS]].assign(verdict=np.array(["no", "yes", ""])[outcome])


def few_labels(bench: Bench) -> None:
    """Ten random boxes a label from `train`, searched for in `val`; then again, with verdicts."""
    parts = make_plan(bench.job("voc2007-search")).parts
    train, val = parts["train"].split, parts["apply"].split
    assert train.truth is not None
    assert val.truth is not None
    truth = train.truth[train.truth.flag == Flag.COUNTED]
    seeds = pd.DataFrame(truth.box, columns=CORNERS).assign(
        image=np.array(train.images.names)[truth.image], label=np.array(train.labels)[truth.label]
    )
    files = [bench.work / "seeds.csv", bench.work / "verdicts.csv"]
    seeds.groupby("label").sample(SEED_BOXES, random_state=0).to_csv(files[0], index=False)

    def search(truth_files: list[Any]) -> pd.DataFrame:
        job = bench.job(
            "voc2007-search", search__features="dinov2", search__top="all",
            apply__truth=[], train__truth=truth_files, train__list=None, train__complete=False,
        )  # fmt: skip
        ctxdask.run(job, bench.client)
        return ctxdask.table(job.output, "found")

    first = search(files[:1])
    verdicts = with_verdicts(first, val)
    verdicts.to_csv(files[1], index=False)
    second = search(files)

    judged = pd.Index(val.images.names).isin(verdicts.image[verdicts.verdict != ""])
    rest = val.truth[~judged[val.truth.image]]
    scores = []
    for found in (first, second):
        boxes = as_boxes(found, val)
        scores.append(
            evaluate(rest, boxes[~judged[boxes.image]], int((~judged).sum()), len(val.labels), VOC07).mean
        )
    top = verdicts.groupby("label").head(10)
    print_table(
        f"Deep search from {SEED_BOXES} boxes a label",
        [
            "Top 10 right",
            "Also counting difficult objects",
            f"AP on {(~judged).sum()} unjudged images",
            "In round 2",
        ],
        [
            [
                f"{(top.verdict == 'yes').mean():.1%}",
                f"{(top.verdict != 'no').mean():.1%}",
                *(f"{s:.3f}" for s in scores),
            ]
        ],
    )


def main() -> None:
    arguments = parse_arguments(__doc__, ["sift", "dinov2", "few"])
    with on_cluster(arguments) as bench:
        for part in arguments.only:
            few_labels(bench) if part == "few" else full_labels(bench, part)


if __name__ == "__main__":
    main()
