"""Giving every source's labels their names. Ids are never guessed: tools count from both 0 and 1."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.formats.agreement import Pairing, Reading
from ctxdask.formats.annotations import Annotations, label_key, normalize_name
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.images import stem
from ctxdask.formats.names import names_near, read_names

NAMES_HINT = "give `names`: a data.yaml, a COCO file, a file of one name a line, or a table of id to name"

_PLACEHOLDER = re.compile(r"_*background_*|n/a|", re.IGNORECASE)  # a list that holds this counts as COCO does
_COCO_91 = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_AS_WRITTEN, _FROM_0, _FROM_1, _BY_COCO_91 = "as written", "from 0", "from 1", "as COCO's 91 ids"

Names = dict[str, str]  # by id


@dataclass
class LabelNamer:
    """Names ids by the source's own names, else by `names`, else by the truth's, else as `earlier` did."""

    names: str | Mapping[int, str] | None
    rename: Mapping[str, str]
    earlier: Conventions
    settled: Conventions
    _given: Names = field(init=False)

    def __post_init__(self) -> None:
        self._given = read_names(self.names) if self.names else {}
        self.rename = self.settled.rename = dict(self.rename or self.earlier.rename)

    def name_truth(self, truth: Sequence[Annotations], detections: Sequence[Annotations]) -> None:
        # A key of `rename` that the detector's own list lacks can only mean the truth, as species to animal.
        theirs = {name for source in detections for name in source.names.values()}
        listed = detections and all(source.names for source in detections)
        merged = {old: new for old, new in self.rename.items() if listed and old not in theirs}
        for source in truth:
            if not source.named:
                if self._given and not source.names:
                    source.names = self._choose(source, self._numberings(source), None)
                source.names = source.names or names_near(source.location) or self.earlier.truth_names
                if source.names and (lacking := [i for i in source.labels if i not in source.names]):
                    raise InputError(
                        f"{source.location}: the label names have none for class {format_names(lacking)}"
                    )
                self.settled.truth_names = source.names
            names = self._names_of_numbers(source) if source.named else source.names
            source.labels = [normalize_name(merged.get(name := names.get(i, i), name)) for i in source.labels]

    def name_detections(
        self, source: Annotations, truth: Sequence[Annotations], comparison: Pairing | None
    ) -> Iterator[Reading]:
        """Name them in place, and return the other ways in which their ids could count."""
        ids = source.labels
        names = (
            self._names_of_numbers(source) if source.named else self._names_of_ids(source, truth, comparison)
        )
        source.labels = self._labels(ids, names)
        if not source.named and ids:
            source.names = self.settled.detection_names[source.format.name] = names
        if comparison is None or not all(i.isdecimal() for i in ids):
            return iter(())
        return self._readings(ids, names or {name: name for name in comparison.true_labels}, comparison)

    def _labels(self, ids: Sequence[str], names: Names) -> list[str]:
        return [normalize_name(self.rename.get(name := names.get(i, i), name)) for i in ids]

    @staticmethod
    def _covers(names: Names, source: Annotations) -> bool:
        return set(source.labels) <= names.keys()

    def _names_of_numbers(self, source: Annotations) -> Names:
        """A table's labels may be ids too, unless they are themselves among the names."""
        names = self._given or self.earlier.detection_names.get(source.format.name, {})
        if (
            source.names
            or not source.labels
            or not self._covers(names, source)
            or set(source.labels) & set(names.values())
        ):
            return {}
        self.settled.detection_names[source.format.name] = names
        return names

    def _names_of_ids(
        self, source: Annotations, truth: Sequence[Annotations], comparison: Pairing | None
    ) -> Names:
        if source.names or not source.labels:
            return source.names
        if self._given:
            self.settled.names_given = True
            return self._choose(source, self._numberings(source), comparison)
        kin = [other.names for other in truth if other.format == source.format]
        earlier = self.earlier.detection_names.get(source.format.name, {})
        names = earlier if earlier and (self.earlier.names_given or not any(kin)) else next(iter(kin), {})
        # Bare YOLO classes mean the same in labels and predictions, so they can be their own names.
        bare = source.format.covers_folder and (kin or not truth)
        if not names and not bare and not any(i in self.rename for i in source.labels):
            raise InputError(
                f"{source.location}: holds only label ids ({format_names(source.labels)}); {NAMES_HINT}"
            )
        return names

    def _numberings(self, source: Annotations) -> dict[str, Names]:
        """The ways in which the source's ids could count through `names`, as far as the ids show."""
        given, ways = self._given, {_AS_WRITTEN: self._given}
        by_position = isinstance(self.names, str) and not self.names.lower().endswith(".json")
        if source.format.covers_folder:
            if isinstance(self.names, str) and not by_position:  # a COCO file
                ways[_FROM_0] = _renumbered(given, range(len(given)))
        elif by_position and "0" not in source.labels and not _PLACEHOLDER.fullmatch(given.get("0", "")):
            # Ultralytics' predictions.json has counted in all three ways beside the same data.yaml.
            ways[_FROM_1] = {str(int(key) + 1): name for key, name in given.items()}
            if len(given) == len(_COCO_91) and given["0"].lower() == "person":
                ways[_BY_COCO_91] = _renumbered(given, _COCO_91)
        return {way: names for way, names in ways.items() if self._covers(names, source)} or ways

    def _choose(self, source: Annotations, ways: dict[str, Names], comparison: Pairing | None) -> Names:
        def outcomes() -> set[tuple[str, ...]]:
            return {tuple(self._labels(source.labels, names)) for names in ways.values()}

        if len(outcomes()) > 1 and comparison:
            hits = {
                way: replace(comparison, found_labels=self._labels(source.labels, names)).hits()
                for way, names in ways.items()
            }
            ways = {
                way: names
                for way, names in ways.items()
                if not any((h & ~hits[way]).sum() > 3 * (hits[way] & ~h).sum() for h in hits.values())
            }
        if (earlier := self.earlier.numbering.get(source.format.name)) in ways:
            ways = {earlier: ways[earlier]}
        # The releases of Ultralytics that write `file_name` never count from 0.
        if _FROM_1 in ways and self._covers(ways[_FROM_1], source) and _is_from_ultralytics(source):
            ways.pop(_AS_WRITTEN, None)
        if len(outcomes()) > 1:
            example = next(iter(self._given.values()))
            doubt = f"{example!r} is 0 or 1" if _AS_WRITTEN in ways else "they run to 80, or are COCO's 91"
            raise InputError(
                f"{source.location}: its class ids ({format_names(sorted(source.labels, key=len))}) do not "
                f"show whether {doubt}. Give "
                f'`names` as a table of id to name, such as {{1 = "{example}"}}, or as the COCO file that '
                "the "
                "ids are from; recent Ultralytics releases count from 1"
            )
        way, names = next(iter(ways.items()))
        if len(ways) == 1:
            self.settled.numbering[source.format.name] = way
        if names != self._given:
            first = min(names, key=int)
            source.notes.append(
                f"{source.location}: its class ids count {way}, so {first} is {names[first]!r}"
            )
        return names

    def _readings(self, ids: Sequence[str], names: Names, comparison: Pairing) -> Iterator[Reading]:
        names = {key: name for key, name in names.items() if key.isdecimal()}
        ways = {
            f"its class ids are off by one, and {step:+d} is added to each": {
                str(int(key) - step): name for key, name in names.items()
            }
            for step in (1, -1)
        }
        ways |= {
            f"its class ids count the labels from {n}": _renumbered(names, range(n, n + len(names)))
            for n in (0, 1)
        }
        if len(names) == len(_COCO_91):
            ways["its class ids are COCO's 91"] = _renumbered(names, _COCO_91)
        for condition, other in ways.items():
            if key := next((i for i in ids if i in other and other[i] != names.get(i)), None):
                remedy = f"Correct the ids, or give `names` in which {key} is {other[key]!r}, and so on"
                yield Reading(
                    replace(comparison, found_labels=self._labels(ids, other)), f"{condition}. {remedy}", True
                )

    def unify_case(
        self, truth: Sequence[Annotations], detections: Sequence[Annotations], notes: list[str]
    ) -> None:
        """Cat is cat, unless one list of names has both. The truth's most used spelling wins."""
        sources = [*truth, *detections]
        lists = [self.earlier.labels, self._given.values(), *(source.names.values() for source in sources)]
        apart = {key for names in lists for key, n in Counter(map(label_key, set(names))).items() if n > 1}
        uses: Counter[str] = Counter()
        for source in truth:
            for label, n in zip(source.labels, source.label_counts(), strict=True):
                uses[label] += int(n)
        met = {label for source in sources for label in source.labels}
        ranked = sorted(met | set(self.earlier.labels), key=lambda s: (s in self.earlier.labels, uses[s], s))
        chosen = {label_key(label): label for label in ranked}
        spelling = {s: s if label_key(s) in apart else chosen[label_key(s)] for s in sorted(met)}
        if changed := [old for old, new in spelling.items() if old != new]:
            notes.append(
                f"letter case is disregarded: {format_names(changed)} as "
                f"{format_names([spelling[s] for s in changed])}"
            )
        for source in sources:
            source.labels = [spelling[label] for label in source.labels]
            source.names = {key: spelling.get(name, name) for key, name in source.names.items()}
        self.settled.labels = sorted({spelling[label] for label, n in uses.items() if n})


def _is_from_ultralytics(results: Annotations) -> bool:
    """Each has a `file_name`, whose stem is its `image_id`."""
    pairs = zip(results.images[:100], results.image_ids, strict=False)
    return not any(results.only_ids) and all(
        stem(name).lstrip("0") == str(i).lstrip("0") for name, i in pairs
    )


def _renumbered(names: Names, ids: Sequence[int]) -> Names:
    """The names, in order of their ids, under other ids."""
    ordered = sorted(names, key=lambda key: (len(key), key))
    return {str(i): names[key] for i, key in zip(ids, ordered, strict=True)}
