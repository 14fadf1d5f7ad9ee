"""One image's maps, sampling points, priors and boxes, as a sheet of pictures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from ctxdask.context.sampling import sample_points
from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.formats.images import stem
from ctxdask.maps.layers import compute_maps
from ctxdask.pipeline.inference import Model
from ctxdask.pipeline.query import frames, result_reader
from ctxdask.report.drawing import GREEN, YELLOW, Picture, font
from ctxdask.report.images import ImageSource, can_rescore_training
from ctxdask.store.images import first_names
from ctxdask.store.output import Output
from ctxdask.store.schema import TABLES

_FRAME = (400, 300)
_COLUMNS = 3
_FEWEST_BOXES = 3

Panel = tuple[str, Picture]


def _find(output: Output, image: str) -> tuple[str, str, ImageSource]:
    """The store that holds the image, and its name there."""
    for part in ("apply", "train"):
        if part in output.stores():
            for name in dict.fromkeys([image, stem(image)]):
                if (source := ImageSource(output.store(part), [name])).rows:
                    return part, name, source
    examples = format_names(first_names(output.store("apply" if "apply" in output.stores() else "train"), 3))
    raise InputError(f"{output.folder} has no image {image!r}. Its images have names such as {examples}.")


def _boxes(title: str, rgb: np.ndarray, rows: pd.DataFrame, column: str, count: int) -> Panel:
    picture = Picture(rgb, _FRAME)
    best = rows.nlargest(count, column)
    for _, row in best[::-1].iterrows():
        name = f"{row['label']} " if best["label"].nunique() > 1 else ""
        colour = GREEN if row.get("change") == "added" else YELLOW
        picture.box(row[CORNERS].to_numpy(float), colour, text=f"{name}{row[column]:.2f}")
    return f"{title}: the best {len(best)} ({', '.join(best['label'].unique()[:3])})", picture


def _maps(rgb: np.ndarray) -> list[Panel]:
    maps = compute_maps(rgb, ["geometry", "texture", "saliency"])
    colours = {
        "Geometry: ground green, vertical red, sky blue": maps["geometry"][:, :, [1, 0, 2]],
        "Texture: anisotropy, polarity, contrast": maps["texture"],
        "Saliency": maps["saliency"].repeat(3, axis=2),
    }
    return [(title, Picture(np.ascontiguousarray(pixels), _FRAME)) for title, pixels in colours.items()]


def _priors(model: Model, rgb: np.ndarray, label: str, proportion: float) -> list[Panel]:
    priors = model.prior(rgb, label)
    heights = model.rescorer.prior_heights(model.labels.index(label)) * np.hypot(*rgb.shape[1::-1])
    panels = []
    for prior, height in zip(priors, heights, strict=True):
        cell = np.array(np.unravel_index(prior.argmax(), prior.shape))
        centre = ((cell + 0.5) * rgb.shape[:2] / prior.shape)[::-1]
        half = np.array([height * proportion, height]) / 2
        picture = Picture(rgb, _FRAME).tint(prior).box(np.r_[centre - half, centre + half], GREEN)
        panels.append((f"Prior and best place: {label}, {height:.0f} px high", picture))
    return panels


def sheet(panels: Sequence[Panel]) -> Image.Image:
    width, height = _FRAME[0] + 8, max(picture.image.height for _, picture in panels) + 32
    page = Image.new("RGB", (width * _COLUMNS + 8, height * -(-len(panels) // _COLUMNS) + 8), "white")
    for number, (title, picture) in enumerate(panels):
        x, y = number % _COLUMNS * width + 8, number // _COLUMNS * height + 8
        ImageDraw.Draw(page).text((x, y + 2), title, "black", font(15))
        page.paste(picture.image, (x, y + 24))
    return page


def draw_image(output: Output, image: str, label: str | None = None) -> Image.Image:
    """The priors are `label`'s; by default, that of the image's best box."""
    part, name, source = _find(output, image)
    rgb = source.pixels(name)
    model, committed = Model(output.folder.url), output.store(part).committed()
    tables = {
        t: pd.concat(frames(result_reader(output, t), image=name))
        for t in TABLES
        if t in committed and part == "apply"
    }
    if part == "train" and can_rescore_training(output.store(part), model):
        tables["rescored"] = source.rescored(name, model)
    rows = tables.get("rescored", pd.DataFrame({"label": []}))
    known = rows[rows["label"].isin([label] if label else model.labels)]
    panels, proportion = [], 0.5
    if len(rows):
        count = max(_FEWEST_BOXES, int((rows["score"] >= rows["label"].map(model.thresholds)).sum()))
        panels += [
            _boxes("Before", rgb, rows, "detector_score", count),
            _boxes("After", rgb, rows, "score", count),
        ]
    if len(refined := tables.get("refined", pd.DataFrame())):
        count = int((refined["score"] >= refined["label"].map(model.refined_thresholds)).sum())
        panels.append(_boxes("Refined", rgb, refined, "score", max(_FEWEST_BOXES, count)))
    if len(known):
        box = known[CORNERS].to_numpy(float)[:1]
        label, proportion = known["label"].iloc[0], (box[0, 2] - box[0, 0]) / max(box[0, 3] - box[0, 1], 1)
        panels.append(
            ("Sampling points of the best box", Picture(rgb, _FRAME).box(box).dots(sample_points(box)))
        )
    panels += _maps(rgb)
    if model.has_prior:
        panels += _priors(model, rgb, label or model.labels[0], proportion)
    if len(tables.get("found", ())):
        panels.append(_boxes("Found by the search", rgb, tables["found"], "score", _FEWEST_BOXES))
    return sheet(panels)
