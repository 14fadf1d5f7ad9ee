"""What matching a split's files with its images turned up. It adds up over partitions, and is then judged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.annotations import Annotations
from ctxdask.fs import Location

_NAMES_KEPT = 5

Kind = Literal[
    "present", "chosen", "covered", "unlabelled", "listed but absent", "unsized", "repeated exactly",
    "wholly outside the image",
    "found", "absent",  # by truth source
    "matched", "stray",  # by source of detections
]  # fmt: skip


@dataclass(frozen=True)
class Tally:
    """Some images, of which only the first names are kept, and their boxes."""

    names: Sequence[str] = ()
    images: int = 0
    boxes: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        names = [*self.names, *other.names][:_NAMES_KEPT]
        return Tally(names, self.images + other.images, self.boxes + other.boxes)

    def __bool__(self) -> bool:
        return self.images > 0

    def listed(self, most: int = _NAMES_KEPT) -> str:
        return format_names(self.names, most, self.images)


@dataclass
class Findings:
    _tallies: defaultdict[tuple[Kind, int], Tally] = field(default_factory=lambda: defaultdict(Tally))

    def add(self, kind: Kind, names: Sequence[str], rows: Any, boxes: int = 0, source: int = 0) -> None:
        """Count the images at `rows` of `names`."""
        self._tallies[kind, source] += Tally([names[n] for n in rows[:_NAMES_KEPT]], len(rows), int(boxes))

    def update(self, other: "Findings") -> None:
        for key, tally in other._tallies.items():
            self._tallies[key] += tally

    def of(self, kind: Kind, source: int = 0) -> Tally:
        return self._tallies[kind, source]

    def judge_selection(
        self, folder: Location | None, subset: Location | None, truth: Sequence[Annotations],
        detections: Sequence[Annotations],
    ) -> list[str]:  # fmt: skip
        """Refuse files that are of other images, and return notes on those that are in part."""
        notes = []
        if not self.of("present"):
            usual = "JPEG, PNG, TIFF or another usual kind"
            raise InputError(f"{folder}: holds no image ({usual})" if folder else "no image is named")
        for number, source in enumerate(truth):
            if (absent := self.of("absent", number)) and not self.of("found", number):
                contrast = _contrast(absent, self.of("present"))
                raise InputError(f"{source.location}: none of its images is in {folder}: {contrast}")
            if absent and not subset:
                notes.append(
                    f"{source.location}: left out {_images(absent)} not in {folder}: {absent.listed()}"
                )
        if absent := self.of("listed but absent"):
            raise InputError(f"{subset}: lists {_images(absent)} not in {folder}: {absent.listed()}")
        if truth and not self.of("covered"):
            raise InputError(f"{truth[0].location}: covers no image" + f" that {subset} lists" * bool(subset))
        if truth and (silent := self.of("unlabelled")):
            notes.append(f"the truth says nothing of {_images(silent, 'listed ')}: {silent.listed()}")
        any_match = any(self.of("matched", number) for number in range(len(detections)))
        for number, source in enumerate(detections):
            if (strays := self.of("stray", number)) and not any_match:
                contrast = _contrast(strays, self.of("chosen"))
                raise InputError(f"{source.location}: no detection is on a chosen image: {contrast}")
            if strays:
                notes.append(
                    f"{source.location}: left out {pluralize(strays.boxes, 'detection')} on "
                    f"{_images(strays, 'other ')}: {strays.listed()}"
                )
        return notes

    def box_notes(self) -> list[str]:
        notes = []
        if unsized := self.of("unsized"):
            notes.append(
                f"the size of {_images(unsized)} is unknown, so boxes and their heights are in thousandths "
                f"of the sides there: {unsized.listed()}"
            )
        fault: Kind
        for fault in ("repeated exactly", "wholly outside the image"):  # type: ignore[assignment]
            if tally := self.of(fault):
                notes.append(
                    f"left out {pluralize(tally.boxes, 'true box', 'es')}, {fault}, on {tally.listed()}"
                )
        return notes


def _images(tally: Tally, which: str = "") -> str:
    return pluralize(tally.images, f"{which}image")


def _contrast(spellings: Tally, images: Tally) -> str:
    return f"it names {spellings.listed(3)}, and the images are {images.listed(3)}"
