"""Perko and Leonardis's experiments on campus and inria: python benchmarks/perko.py DATA"""

import itertools
from typing import Any

from harness import Bench, on_cluster, parse_arguments, points, print_table

SETS = ("campus", "inria")
CUES = ("geometry", "texture", "cooccurrence")
FUSIONS = ("product", "independent", "kde")
FIGURE_8: dict[str, dict[str, Any]] = {
    "geometry": {"cues": ["geometry"]},
    "texture": {"cues": ["texture"]},
    "saliency": {"cues": ["saliency"]},
    "co-occurrence": {"cues": ["cooccurrence"], "votes": "unweighted"},
    "weighted co-occurrence": {"cues": ["cooccurrence"]},
    "all five": {"cues": [*CUES, "saliency"], "votes": "both"},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "the preset: scaled radii, 1-D votes": {},
    "fixed radii": {"radii": "fixed"},
    "2-D votes": {"vote_dimensions": 2},
}


def measure(bench: Bench, name: str, **settings: Any) -> dict[str, Any]:
    overrides = {f"rescore__{key}": value for key, value in settings.items()}
    return bench.run(f"{name}-rescore-paper", **overrides)["rescore"]


def change(result: dict[str, Any], key: str) -> str:
    return f"{100 * (result['after'][key] - result['before'][key]):+.1f}"


def compare(bench: Bench, title: str, variants: dict[str, dict[str, Any]]) -> None:
    keys = {"at_2": "at 2", "mean": "mean"}
    rows = []
    for variant, settings in variants.items():
        results = [measure(bench, name, **settings) for name in SETS]
        rows.append([variant, *(change(result, key) for result in results for key in keys)])
    alone = ["HOG alone", *(points(result["before"][key]) for result in results for key in keys)]
    print_table(title, ["", *(f"{name}, {key}" for name in SETS for key in keys.values())], [alone, *rows])


def main() -> None:
    with on_cluster(parse_arguments(__doc__)) as bench:
        compare(bench, "Radii and votes: points gained", VARIANTS)
        print_table(
            "Figure 8: points gained at 2 false positives per image",
            ["Cue", *(f"{name}, {fusion}" for name in SETS for fusion in FUSIONS)],
            (
                [
                    cue,
                    *(change(measure(bench, n, fusion=f, **settings), "at_2") for n in SETS for f in FUSIONS),
                ]
                for cue, settings in FIGURE_8.items()
            ),
        )
        subsets = (cues for size in (1, 2, 3) for cues in itertools.combinations(CUES, size))
        compare(bench, "Figure 9: points gained", {", ".join(cues): {"cues": cues} for cues in subsets})


if __name__ == "__main__":
    main()
