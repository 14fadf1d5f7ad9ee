"""The public names, and the page that docs/generate.py makes from their numpydoc docstrings."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import ctxdask

PUBLIC = {
    "Top level": ctxdask.__all__,
    "Boxes": ["core.boxes.Boxes", "context.sampling.centres"],
    "Maps": [
        "maps.layers.compute_maps",
        "maps.texture.blobworld_texture",
        "maps.saliency.itti_saliency",
    ],
    "Writing a cue": ["cues.base.Cue", "cues.base.View", "cues.linear.LinearCue", "cues.registry.Entry"],
    "Exact search": [
        "localize.sweep.Sweep",
        "localize.sweep.Limits",
        "localize.ess.top_boxes",
        "localize.ess.WeightMap",
        "localize.mkl.MultipleKernelSVM",
    ],
    "Evaluation": [
        "metrics.settings.EvaluateSettings",
        "metrics.evaluation.evaluate",
        "metrics.evaluation.curves",
        "metrics.matching.match",
        "metrics.intervals.gain_interval",
        "metrics.calibration.calibration",
    ],
    "Detectors": ["detectors.hog.detect_people"],
}
PROPERTIES = {"Model": ("labels", "thresholds"), "View": ("size",)}
_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_LISTS = ("Parameters", "Returns", "Raises", "Attributes", "Yields")


def sections(value: Any) -> dict[str, str]:
    """The text of each numpydoc section. The summary is under ""."""
    summary, *rest = _HEADING.split(inspect.cleandoc(value.__doc__ or ""))
    return {name: text.strip() for name, text in zip(["", *rest[::2]], [summary, *rest[1::2]], strict=True)}


def documented(path: str) -> Iterator[tuple[str, Any]]:
    """A public name and its object, then a class's public members: those with numpydoc sections."""
    value = pkgutil.resolve_name("ctxdask:" + path if "." not in path else f"ctxdask.{path}")
    yield f"ctxdask.{path}", value
    for name in vars(value) if inspect.isclass(value) else ():
        member = getattr(value, name, None)
        is_method = inspect.isroutine(member) and not name.startswith("_") and len(sections(member)) > 1
        if is_method or name in PROPERTIES.get(value.__name__, ()):
            yield f"{value.__name__}.{name}", member


def arguments(value: Any) -> inspect.Signature | None:
    """The signature without types, which the docstring gives. None for what users do not call."""
    if isinstance(value, property) or (inspect.isclass(value) and "Parameters" not in sections(value)):
        return None
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def _prose(text: str) -> str:
    """Paragraphs as they are, and doctests in fences."""
    pieces = []
    for is_code, paragraphs in groupby(text.split("\n\n"), lambda paragraph: paragraph.startswith(">>>")):
        joined = "\n\n".join(paragraphs)
        pieces.append(f"```pycon\n{joined}\n```" if is_code else joined.replace("``", "`"))
    return "\n\n".join(pieces)


def _bullets(text: str) -> str:
    bullets = []
    for item in re.split(r"\n(?=\S)", text.replace("``", "`")):
        head, _, body = item.partition("\n")
        name, _, kind = head.partition(" : ")
        term = f"`{name}` ({kind})" if kind else name
        bullets.append(f"- {term}: {' '.join(body.split())}" if body.strip() else f"- {term}")
    return "\n".join(bullets)


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"{'###' if name.startswith('ctxdask.') else '####'} {name}"
    if (signature := arguments(value)) is not None:
        call = re.sub(r"=Limits\(.*?\)", "=Limits()", f"{name.rpartition('.')[2]}{signature}")
        yield f"`{call}`"
    for title, text in sections(value).items():
        if title in _LISTS:
            yield f"**{title}**\n\n{_bullets(text)}"
        else:
            yield _prose(text)


def api_page() -> list[str]:
    """The paragraphs of api.md."""
    page = [
        "# Python API",
        "Names that these docs do not show are internal, and may change. In the examples, `np` is numpy,\n"
        "`Image` is Pillow's, and the names on this page are imported. Those that read files run in the\n"
        "folder that `ctxdask demo` leaves.",
    ]
    for title, paths in PUBLIC.items():
        page.append(f"## {title}")
        page += [text for path in paths for entry in documented(path) for text in _entry(*entry)]
    return page
