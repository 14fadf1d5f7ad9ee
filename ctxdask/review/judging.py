"""Recording verdicts and crops, and undoing them. Tabs and servers on one file take turns under a lock."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.core.messages import pluralize
from ctxdask.fewshot.proposals import MAX_IOU
from ctxdask.formats.annotations import MAX_COORDINATE, label_key
from ctxdask.review.collection import Collection
from ctxdask.review.durable import replace_file
from ctxdask.review.pictures import example_crop
from ctxdask.review.records import Crop, Records, Round, Step
from ctxdask.review.verdicts import Answer, Box, Change, Key, Verdict, VerdictFile, rounded

MAX_LABEL_LENGTH = 200
UNDO_STEPS = 500
SMALLEST_SIDE = 2  # pixels

_LOCK_SECONDS = 20
_ACTIONS = {"yes": "accepting", "no": "rejecting", "skip": "skipping", "": "clearing"}


class Judgement(msgspec.Struct):
    image: str
    box: Box
    answer: Answer  # "" takes a verdict back
    was: Box | None = None  # the box that was dragged to this one


def overlaps(box: Box, others: Sequence[Box]) -> np.ndarray:
    """Which of `others` the search would take for the same find."""
    return pairwise_iou(np.array([box]), np.reshape(others, (-1, 4)))[0] > MAX_IOU


class Judging:
    """A verdicts file, and the hidden folder beside it."""

    def __init__(self, collection: Collection, path: Path) -> None:
        self.collection, self.path = collection, path.resolve()
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise InputError(f"--verdicts takes a file in a folder that exists, not {path}.")
        self.folder = self.path.with_name(f".{self.path.name}.review")
        self.folder.mkdir(exist_ok=True)
        self._threads, self._processes = threading.RLock(), FileLock(self.folder / "lock")
        self.file = VerdictFile(self.path, self.folder, collection)
        self.rounds = Records(self.folder / "rounds.json", Round)
        self.crops = Records(self.folder / "crops.json", Crop)
        self.steps = Records(self.folder / "steps.json", Step)
        with self.locked():
            self.file.read()

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with self._threads, self._processes.acquire(_LOCK_SECONDS, poll_interval=0.005):
                yield
        except Timeout:
            raise InputError(f"Another `ctxdask review` is holding {self.path}. Resume or end it.") from None

    def labels(self) -> list[str]:
        """In order of first use, with one spelling of each."""
        used = [
            *dict.fromkeys(verdict.label for verdict in self.file.read().values()),
            *(crop.label for crop in self.crops.read()),
            *self.collection.job_labels,
        ]
        first: dict[str, str] = {}
        return list(dict.fromkeys(first.setdefault(label_key(label), label) for label in used))

    def label(self, typed: str) -> str:
        """The known label that this is but for letter case, as in a job; or else a new one."""
        typed = typed.strip()
        if known := [label for label in self.labels() if label_key(label) == label_key(typed)]:
            return known[0]
        if not 0 < len(typed) <= MAX_LABEL_LENGTH or any(c < " " for c in typed):
            raise InputError(f"A label is one line of 1 to {MAX_LABEL_LENGTH} characters.")
        return typed

    def judge(self, label: str, judgements: Sequence[Judgement], only_new: bool = False) -> str:
        """Record one action, and return its label. With `only_new`, earlier verdicts stand."""
        with self.locked():
            label, verdicts = self.label(label), self.file.read()
            changes = [
                change
                for judgement in judgements
                for change in self._changes(label, judgement, verdicts)
                if change.before != change.after and not (only_new and change.before and change.before.answer)
            ]
            if changes:
                action = "mending" if judgements[0].was else _ACTIONS[judgements[0].answer]
                count = len(changes) if only_new else len(judgements)
                self._do(Step(label, f"{action} {pluralize(count, 'box', 'es')}", changes))
                for judgement in judgements:
                    self._follow(label, judgement)
            return label

    def _changes(self, label: str, given: Judgement, verdicts: dict[Key, Verdict]) -> Iterator[Change]:
        image, box = given.image, rounded(given.box)
        size = self.collection.size(image)
        if (image, label, box) not in verdicts:
            inside = np.clip(box, 0, size * 2)
            if not (inside[2:] - inside[:2] >= SMALLEST_SIDE).all() or max(map(abs, box)) > MAX_COORDINATE:
                raise InputError(f"A box needs {SMALLEST_SIDE} pixels a side or more inside its image.")
        after = Verdict(image, label, box, given.answer) if given.answer else None
        was = rounded(given.was or box)
        before = verdicts.get((image, label, was))
        if was == box or (before and before.answer == "yes") or overlaps(box, [was])[0]:
            if was != box and (image, label, box) in verdicts:  # dragged onto another box
                yield Change(before, None)
                before = verdicts[image, label, box]
            yield Change(before, after)
            return
        if not (before and before.answer):  # or else the search would offer the find again
            yield Change(before, Verdict(image, label, was, "skip"))
        yield Change(verdicts.get((image, label, box)), after)

    def _follow(self, label: str, given: Judgement) -> None:
        """Let a find's card show the box that it was dragged to."""
        if not given.was:
            return
        rounds = self.rounds.read()
        for find in (find for each in rounds if each.label == label for find in each.finds):
            if find.image == given.image and rounded(given.was) in (find.box, *find.mended):
                find.mended.append(rounded(given.box))
        self.rounds.write(rounds)

    def crop_file(self, digest: str) -> Path:
        return self.folder / f"{digest}.png"

    def add_crop(self, label: str, upload: bytes) -> str:
        content = example_crop(upload)
        with self.locked():
            crop = Crop(self.label(label), hashlib.sha256(content).hexdigest()[:32])
            replace_file(self.crop_file(crop.digest), content, self.folder)
            if crop not in self.crops.read():
                self._do(Step(crop.label, "adding a crop", added=crop))
            return crop.label

    def remove_crop(self, crop: Crop) -> None:
        with self.locked():
            if crop in self.crops.read():
                self._do(Step(crop.label, "removing a crop", removed=crop))

    def _apply(self, step: Step) -> None:
        if step.changes:
            self.file.write(step.changes)
        if step.added or step.removed:
            others = [crop for crop in self.crops.read() if crop not in (step.added, step.removed)]
            self.crops.write([*others, step.added] if step.added else others)

    def _do(self, step: Step) -> None:
        steps = self.steps.read()
        self._apply(step)
        self.steps.write([*steps, step][-UNDO_STEPS:])

    def undo(self) -> Step | None:
        """Take back the last step, except on rows that someone has edited since."""
        with self.locked():
            if not (steps := self.steps.read()):
                return None
            last, verdicts = steps[-1], self.file.read()
            reverse = []
            for before, after in reversed(last.changes):
                now = verdicts.get(subject.key) if (subject := after or before) else None
                if now == after or (not after and now and not now.answer):
                    reverse.append(Change(now, before))
            self._apply(Step(last.label, "", reverse, added=last.removed, removed=last.added))
            self.steps.write(steps[:-1])
            return last

    def lost(self) -> list[Verdict]:
        """Verdicts made here that the file lacks, as when a spreadsheet saves an older copy over it."""
        made: dict[Key, Verdict] = {}
        for before, after in (change for step in self.steps.read() for change in step.changes):
            if before:
                made.pop(before.key, None)
            if after and after.answer:
                made[after.key] = after
        verdicts = self.file.read()
        return [
            verdict
            for key, verdict in made.items()
            if not (key in verdicts and verdicts[key].answer) and verdict.image in self.collection
        ]

    def settle_lost(self, restore: bool) -> None:
        """Write the lost verdicts again, or forget them."""
        with self.locked():
            lost, verdicts = self.lost(), self.file.read()
            if restore:
                self.file.write([Change(verdicts.get(verdict.key), verdict) for verdict in lost])
                return
            keys = {verdict.key for verdict in lost}
            steps = [
                msgspec.structs.replace(
                    step, changes=[c for c in step.changes if keys.isdisjoint(v.key for v in c if v)]
                )
                for step in self.steps.read()
            ]
            self.steps.write([step for step in steps if step.changes or step.added or step.removed])
