"""Choosing a round's finds from the verdicts so far."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ctxdask.api.export import LIKELY_SCORE
from ctxdask.core.boxes import CORNERS, Flag
from ctxdask.core.errors import InputError
from ctxdask.fs import Location
from ctxdask.pipeline.examples import LabelledImage
from ctxdask.review.judging import SMALLEST_SIDE, Judging, overlaps
from ctxdask.review.records import Find, Round
from ctxdask.review.verdicts import Verdict, rounded

ROUND_SIZE = 30
PER_IMAGE = 3
FROM_SEEN = 6  # the most finds of a round that images with a verdict can take from the others

_MOSTLY_RIGHT = 0.8  # after such a round, new images are still worth all of the next
_MOST_IN_ONE_IMAGE = 50
_FLAGS = {"yes": Flag.COUNTED, "no": Flag.REJECTED, "skip": Flag.IGNORED}


def by_image(verdicts: Iterable[Verdict], label: str | None = None) -> dict[str, list[Verdict]]:
    """The rows that are not blank, of one label or of all."""
    grouped: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.answer and label in (None, verdict.label):
            grouped.setdefault(verdict.image, []).append(verdict)
    return grouped


def verdict_on(find: Find, judged: dict[str, list[Verdict]]) -> Verdict | None:
    """The verdict on a find's box, on the box that it was dragged to, or on one drawn over it."""
    if not (own := {verdict.box: verdict for verdict in judged.get(find.image, ())}):
        return None
    if exact := [box for box in (find.box, *find.mended) if box in own]:
        return own[exact[-1]]
    near = np.flatnonzero(overlaps(find.box, list(own)))
    return list(own.values())[near[-1]] if len(near) else None


class _Scored(NamedTuple):
    score: float
    find: Find


class Search:
    """A search for one label from the verdicts as they are now. It holds no lock while it runs."""

    def __init__(self, judging: Judging, label: str) -> None:
        self._judging, self._index = judging, judging.collection.index
        with judging.locked():
            self._label = judging.label(label)
            self._verdicts, crops = list(judging.file.read().values()), judging.crops.read()
            self._rounds = [each for each in judging.rounds.read() if each.label == self._label]
        self._examples = [
            LabelledImage(
                image, np.array([v.box for v in own]), [v.label for v in own], [_FLAGS[v.answer] for v in own]
            )
            for image, own in by_image(self._verdicts).items()
        ] + [LabelledImage(Location(str(judging.crop_file(c.digest))), None, [c.label]) for c in crops]
        accepted = {v.label for v in self._verdicts if v.answer == "yes"} | {crop.label for crop in crops}
        self._can_learn = self._index is not None and self._label in accepted

    def next_round(self, finishing: bool = False) -> bool:
        """Add a round, unless there is no find to show."""
        finds = self._in_accepted_images() if finishing else self._new_finds()
        with self._judging.locked():  # verdicts may have been made meanwhile
            judged = by_image(self._judging.file.read().values(), self._label)
            if not (finds := [find for find in finds if not verdict_on(find, judged)]):
                return False
            rounds = self._judging.rounds.read()
            last = next((each for each in reversed(rounds) if each.label == self._label), None)
            if last and not any(verdict_on(find, judged) for find in last.finds):
                rounds = [each for each in rounds if each is not last]
            self._judging.rounds.write([*rounds, Round(self._label, finds, finishing)])
            return True

    def in_image(self, image: str) -> list[Find]:
        """The likely objects in one image that have no verdict."""
        return self._likely([image], _MOST_IN_ONE_IMAGE)

    def _in_accepted_images(self) -> list[Find]:
        """An image accepted for any label is exported, so it needs this label's boxes too."""
        return self._likely({v.image for v in self._verdicts if v.answer == "yes"}, ROUND_SIZE)

    def _likely(self, images: Iterable[str], top: int) -> list[Find]:
        scored = self._find(top=top, only=list(images)) if self._can_learn else []
        return [find for score, find in scored if score >= LIKELY_SCORE]

    def _new_finds(self) -> list[Find]:
        seen = by_image(self._verdicts, self._label)
        if not self._rounds or not self._can_learn:
            blank = [Find(v.image, v.box) for v in self._verdicts if v.label == self._label and not v.answer]
            waiting = blank or self._judging.collection.job_finds(self._label)
            finds = list(islice((find for find in waiting if not verdict_on(find, seen)), ROUND_SIZE))
            if finds or self._index is None:
                return finds
        if not self._can_learn:
            raise InputError(f"There is no example of {self._label!r}. Draw a box, or drop in a crop.")
        new = self._find(top=ROUND_SIZE, per_image=PER_IMAGE, without=list(seen))
        if not seen or (len(new) == ROUND_SIZE and self._was_mostly_right(seen)):
            return [find for _, find in new]
        room = max(FROM_SEEN, ROUND_SIZE - len(new))
        old = self._find(top=room, per_image=PER_IMAGE, only=list(seen))
        return [find for _, find in sorted(new + old, key=lambda each: -each.score)[:ROUND_SIZE]]

    def _was_mostly_right(self, judged: dict[str, list[Verdict]]) -> bool:
        verdicts = [verdict_on(find, judged) for each in self._rounds[-1:] for find in each.finds]
        answers = [verdict.answer for verdict in verdicts if verdict]
        return answers.count("yes") >= _MOSTLY_RIGHT * len(answers)

    def _find(self, **options: Any) -> list[_Scored]:
        assert self._index is not None
        table = self._index.find(self._examples, [self._label], **options).table
        boxes = map(rounded, table[CORNERS].to_numpy())
        return [
            _Scored(score, Find(image, box))
            for score, image, box in zip(table["score"], table["image"], boxes, strict=True)
            if min(box[2] - box[0], box[3] - box[1]) >= SMALLEST_SIDE
        ]
