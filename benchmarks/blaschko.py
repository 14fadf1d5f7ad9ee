"""Blaschko and Lampert's Table 1 on voc2007: python benchmarks/blaschko.py DATA"""

from harness import on_cluster, parse_arguments, print_table

WEIGHTS = ("none", "fixed", "learned")


def main() -> None:
    with on_cluster(parse_arguments(__doc__)) as bench:
        results = [
            bench.run("voc2007-search-paper", search__weights=weights)["search"] for weights in WEIGHTS
        ]
    rows = [
        [
            label,
            *(f"{result['after']['labels'][label]:.3f}" for result in results),
            *(f"{weight:.2f}" for weight in learned["weights"].values()),
        ]
        for label, learned in results[-1]["training"].items()
    ]
    means = ["mean", *(f"{result['after']['mean']:.3f}" for result in results), "", "", ""]
    intervals = [
        "95% interval",
        *("{:.3f} to {:.3f}".format(*r["interval"]["mean"]) for r in results),
        "",
        "",
        "",
    ]
    header = ["Label", *WEIGHTS, "box weight", "ring weight", "global weight"]
    print_table("Localization AP, and the learned weights", header, [*rows, means, intervals])


if __name__ == "__main__":
    main()
