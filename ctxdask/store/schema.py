"""Every stored variable, declared once. The reference page is generated from these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Variable:
    """One array of a group. In a group of blocks, a dimension `block` comes before `dims`."""

    name: str
    dims: tuple[str, ...]
    dtype: str  # numpy's name, or "str"
    meaning: str


IMAGES = (
    Variable("name", ("slot",), "str", "the image's name in results; empty in padding"),
    Variable(
        "path",
        ("slot",),
        "str",
        "the file's path below the image folder; from a manifest, it may be absolute or a URL",
    ),
    Variable("size", ("slot",), "int64", "the file's size in bytes"),
    Variable("stamp", ("slot",), "str", "the file's modification time or ETag"),
    Variable("live", ("slot",), "bool", "false once the image is removed, changed or retried"),
)

DECODED = (
    Variable("width", ("slot",), "int32", "pixels across the upright image; 0 if unknown"),
    Variable("height", ("slot",), "int32", "pixels down the upright image; 0 if unknown"),
    Variable("digest", ("slot",), "int64", "a hash of the file's bytes"),
    Variable("error", ("slot",), "str", "why the image failed; empty if it did not"),
)

CATALOG = (
    *(replace(variable, dims=("image",)) for variable in (*IMAGES[:-1], *DECODED)),
    Variable("block", ("image",), "int32", "the image's block"),
    Variable("slot", ("image",), "int32", "its slot there"),
)

_BOX = Variable("box", ("row", "corner"), "float64", "x0, y0, x1, y1 in pixels, the far edge excluded")
SCORE = Variable("score", ("row",), "float64", "higher is better; a probability if the group is calibrated")

BOXES = (
    Variable("offset", ("slot",), "int64", "the image's first row within its block"),
    Variable("count", ("slot",), "int32", "the image's number of rows"),
    _BOX,
    Variable("label", ("row",), "str", "the label's name"),
    SCORE,
    Variable("flag", ("row",), "uint8", "in truth: 0 counted, 1 ignored, 2 crowd, 3 judged wrong"),
)

COVERED = Variable(
    "covered",
    ("slot",),
    "uint8",
    "in truth: 0 it says nothing of the image, 1 only verdicts do, 2 it is whole",
)
UNCOVERED, PARTIAL, WHOLE = range(3)
IMAGE_ID = Variable("image_id", ("slot",), "str", "the image's COCO id, as JSON; empty if it has none")
CATALOG_ID = replace(IMAGE_ID, dims=("image",))

_LAYER_SHAPE = (
    Variable("rows", ("slot",), "int32", "the layer's height for this image"),
    Variable("columns", ("slot",), "int32", "the layer's width for this image"),
)


def map_variables(meaning: str) -> tuple[Variable, ...]:
    """A map's group. Each map fills the top left of its square."""
    return (*_LAYER_SHAPE, Variable("value", ("slot", "y", "x", "channel"), "uint8", meaning))


def fixed_variables(dtype: str, meaning: str) -> tuple[Variable, ...]:
    """The group of a layer that has one shape in every image. A failed image has zeros."""
    return (Variable("value", ("slot", "y", "x", "channel"), dtype, meaning),)


def cell_variables(dtype: str, meaning: str) -> tuple[Variable, ...]:
    """A feature grid's group. An image's cells are stored row by row."""
    offset = Variable("offset", ("slot",), "int64", "the image's first cell within its block")
    return (*_LAYER_SHAPE, offset, Variable("value", ("cell", "channel"), dtype, meaning))


LABEL_NAME = Variable("label_name", ("labels",), "str", "the model's labels")

RANKED = (
    Variable("image", ("row",), "int32", "position in image_name"),
    Variable("label", ("row",), "int32", "position in label_name"),
    _BOX,
    SCORE,
    Variable("rank", ("row",), "int64", "place among the label's boxes, 0 for the best"),
    LABEL_NAME,
    Variable("image_name", ("images",), "str", "the images that have rows, in name order"),
    Variable("image_path", ("images",), "str", "each one's file, as `path` in `images`"),
    Variable("image_width", ("images",), "int32", "pixels across; 0 if the image could not be decoded"),
    Variable("image_height", ("images",), "int32", "pixels down; 0 if the image could not be decoded"),
    Variable("image_failed", ("images",), "bool", "true if the image failed, so its boxes had no context"),
)

CORNER = Variable("corner", ("corner",), "str", "the name of each of a box's coordinates")
PART = Variable("part", ("part",), "str", "the name of each contribution")

CURVES = (
    Variable("side", ("side",), "str", "after, and before if there is a detector"),
    Variable("label", ("label",), "str", "the label's name"),
    Variable(
        "x",
        ("side", "label", "point"),
        "float64",
        "recall, or under fppi false boxes per image; NaN past the end",
    ),
    Variable("y", ("side", "label", "point"), "float64", "precision, or under fppi recall; NaN past the end"),
)


@dataclass(frozen=True)
class ResultTable:
    """A table that users query. It has the variables of `RANKED`, and its own `columns`."""

    name: str
    title: str
    source: str  # the group of blocks that is packed into it
    model: str  # the group of model.zarr that makes it
    metrics_key: str  # in metrics.json
    columns: tuple[Variable, ...] = ()
    baseline: str | None = None  # the group of boxes that its metrics call "before"
    takes_verdicts: bool = False  # its CSV has a blank `verdict` column

    @property
    def metrics_group(self) -> str:
        return f"{self.name}_metrics"


RESCORED = ResultTable(
    "rescored", "Rescoring", source="scored", model="rescore", metrics_key="rescore", baseline="detections",
    columns=(
        Variable("detector_score", ("row",), "float64", "the score that the detector gave"),
        Variable("contribution", ("row", "part"), "float32",
                 "the detector's and each cue's part in the score"),
    ),
)  # fmt: skip
REFINED = ResultTable(
    "refined", "Refinement", source="revised", model="rescore", metrics_key="refine", baseline="detections",
    columns=(
        Variable("change", ("row",), "str", "kept, moved or added"),
        Variable("detection", ("row",), "int32",
                 "its detection's place among the image's rows of `rescored`, from 0; -1 if added"),
        Variable("detector_score", ("row",), "float64", "the score that the detector gave; NaN if added"),
    ),
)  # fmt: skip
FOUND = ResultTable(
    "found", "Search", source="candidates", model="search", metrics_key="search", takes_verdicts=True
)
TABLES = {table.name: table for table in (RESCORED, REFINED, FOUND)}


def fill(variables: Sequence[Variable], **values: Any) -> Iterator[tuple[Variable, Any]]:
    """Pair each declared variable with its values."""
    return ((variable, values[variable.name]) for variable in variables)
