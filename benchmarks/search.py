"""The search on SIFT, with full labels: python benchmarks/search.py DATA"""

from collections.abc import Iterator
from typing import Any

from harness import Bench, on_cluster, parse_arguments, print_table


def rows(bench: Bench) -> Iterator[list[str]]:
    for name, protocols in {"voc2007": ("localization", "voc07"), "campus": ("voc12", "fppi")}.items():
        job: dict[str, Any] = {"search__features": "sift"}
        for protocol in protocols:
            result = bench.run(f"{name}-search", **job, evaluate__protocol=protocol)["search"]
            interval = "{:.3f} to {:.3f}".format(*result["interval"]["mean"])
            yield [name, protocol, f"{result['after']['mean']:.3f}", interval]
            job |= {"train": None, "model": str(bench.work / name / "model.zarr")}


if __name__ == "__main__":
    with on_cluster(parse_arguments(__doc__)) as bench:
        print_table("Search with SIFT", ["Set", "Protocol", "Value", "95% interval"], rows(bench))
