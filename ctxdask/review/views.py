"""What the page shows, as JSON values."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ctxdask.review.collection import Collection
from ctxdask.review.judging import Judging
from ctxdask.review.records import Find, Round, Step
from ctxdask.review.searching import by_image, verdict_on
from ctxdask.review.verdicts import Verdict

PAGE_SIZE = 60

Json = dict[str, Any]


def card(collection: Collection, shown: Find | Verdict) -> Json:
    answer = shown.answer if isinstance(shown, Verdict) else ""
    return {"image": shown.image, "size": collection.size(shown.image), "box": shown.box, "answer": answer}


def _rounds(judging: Judging, label: str) -> list[Round]:
    return [each for each in judging.rounds.read() if each.label == label]


def state(judging: Judging, label: str, round: int, source: str) -> Json:
    """The labels, and one label's rounds with the finds of one. A `round` of 0 is the latest."""
    collection = judging.collection
    with judging.locked():
        verdicts, labels, crops = judging.file.read().values(), judging.labels(), judging.crops.read()
        counts = Counter((verdict.label, verdict.answer) for verdict in verdicts)
        rounds, judged, steps = _rounds(judging, label), by_image(verdicts, label), judging.steps.read()
        lost = len(judging.lost())
    shown = [[verdict_on(f, judged) or f for f in each.finds if f.image in collection] for each in rounds]
    number = round if 0 < round <= len(rounds) else len(rounds)
    export = ["ctxdask", "export", "--truth", str(judging.path), "--images", str(collection.folder)]
    return {
        "file": judging.path.name,
        "images": len(collection.names),
        "advice": collection.advice,
        "export": shlex.join(export + ["--index", source] * (collection.index is not None)),
        "labels": [
            {"name": name, "crops": [crop.digest for crop in crops if crop.label == name]}
            | {answer: counts[name, answer] for answer in ("yes", "no", "skip")}
            | {"waiting": bool(counts[name, ""]) or name in collection.job_labels}
            for name in labels
        ],
        "rounds": [
            {"finishing": each.finishing, "yes": 0, "no": 0, "open": 0}
            | Counter(find.answer if isinstance(find, Verdict) else "open" for find in finds)
            for each, finds in zip(rounds, shown, strict=True)
        ],
        "round": number,
        "finds": [card(collection, find) for find in shown[number - 1]] if rounds else [],
        "undo": steps[-1].description if steps else "",
        "lost": lost,
    }


def undone(judging: Judging, step: Step | None) -> Json:
    """What was taken back, and the latest round that shows it; 0 if none does."""
    if step is None:
        return {}
    touched = {(verdict.image, verdict.box) for change in step.changes for verdict in change if verdict}
    with judging.locked():
        numbers = [
            number
            for number, each in enumerate(_rounds(judging, step.label), 1)
            if any((find.image, box) in touched for find in each.finds for box in (find.box, *find.mended))
        ]
    return {"label": step.label, "description": step.description, "round": max(numbers, default=0)}


def _page(items: Sequence[Any], page: int) -> tuple[Sequence[Any], Json]:
    pages = max(-(-len(items) // PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    return items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], {
        "page": page,
        "pages": pages,
        "total": len(items),
    }


def images(judging: Judging, label: str, page: int, part: str) -> Json:
    """A page of the images whose names hold `part`, each with its number of accepted boxes."""
    collection, part = judging.collection, part.lower()
    names, paging = _page(
        [n for n in collection.names if part in n.lower()] if part else collection.names, page
    )
    with judging.locked():
        verdicts = judging.file.read().values()
        accepted = Counter(v.image for v in verdicts if v.label == label and v.answer == "yes")
    cards = [{"image": name, "size": collection.size(name), "accepted": accepted[name]} for name in names]
    return paging | {"cards": cards}


def judged(judging: Judging, label: str, answer: str, page: int) -> Json:
    """A page of one label's verdicts of one kind, the latest first."""
    with judging.locked():
        verdicts = [v for v in judging.file.read().values() if (v.label, v.answer) == (label, answer)]
    shown, paging = _page(verdicts[::-1], page)
    return paging | {"cards": [card(judging.collection, verdict) for verdict in shown]}


def boxes(judging: Judging, image: str) -> list[Json]:
    """One image's verdicts, of every label."""
    with judging.locked():
        verdicts = [v for v in judging.file.read().values() if v.image == image and v.answer]
    return [card(judging.collection, verdict) | {"label": verdict.label} for verdict in verdicts]
