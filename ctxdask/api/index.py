"""Searching an index from Python, with no job and no cluster."""

import os
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.boxes import CORNERS, MOST_PER_IMAGE, Boxes, boxes_of_image
from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.scene import SIGNATURE
from ctxdask.core.threads import one_thread
from ctxdask.fewshot.model import PER_IMAGE, Searcher
from ctxdask.fs import MAX_WHOLE_FILE_BYTES, Location
from ctxdask.pipeline.examples import ExampleLoader, LabelledImage, read_pixels
from ctxdask.pipeline.index_reader import IndexReader
from ctxdask.pipeline.index_search import best_boxes, learn
from ctxdask.pipeline.stored_index import StoredIndex

if TYPE_CHECKING:
    import pandas as pd

    from ctxdask.formats.images import ImageList

_MOST_THREADS = 16


class Finds(NamedTuple):
    table: "pd.DataFrame"  # like `found`
    opened: int  # images


class Index:
    """A collection's stored features, opened read-only. `open_index` makes one, and threads may share it.

    Attributes
    ----------
    names : ndarray of str
        The images, in name order, without those that failed.

    Examples
    --------
    >>> len(ctxdask.open_index("collection"))
    80
    """

    def __init__(self, stored: StoredIndex, repeated: bool = True) -> None:
        self._reader = IndexReader(stored, repeated)
        self._loader = ExampleLoader(self._reader)
        self.names = self._reader.names

    @property
    def folder(self) -> Location:
        """The images' folder, manifest or shards."""
        return self._reader.folder

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: str) -> bool:
        return self._reader.position(name) is not None

    @cached_property
    def listing(self) -> "ImageList":
        """The images as `load_split` takes them."""
        from ctxdask.pipeline.listing import listing

        return listing(self._reader.index.catalog.columns)

    def _position(self, name: str) -> int:
        if (position := self._reader.position(name)) is None:
            raise InputError(f"The index has no image {name!r:.200}.")
        return position

    def size(self, name: str) -> tuple[int, int]:
        """An image's upright width and height."""
        return self._reader.size(self._position(name))

    def _file(self, name: str) -> Location:
        return self._reader.file(self._position(name))

    def read(self, name: str) -> bytes:
        """An image's file."""
        return self._file(name).read_bytes(MAX_WHOLE_FILE_BYTES)

    def pixels(self, name: str) -> np.ndarray:
        """An image as upright uint8 (H, W, 3) RGB."""
        return read_pixels(self._file(name))

    def duplicate_groups(self, names: Sequence[str]) -> np.ndarray:
        """For each of these images, a number that its near-duplicates among them share."""
        from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups

        positions = np.array(list(map(self._position, names)), int)
        signatures: dict[int, np.ndarray] = {}
        if SIGNATURE in self._reader.index.catalog.versions:
            for some in self._reader.by_block(positions):
                signatures.update(zip(some, self._reader.layer(SIGNATURE, some), strict=True))
        unknown = np.zeros(SIGNATURE_SHAPE, np.uint8)
        return duplicate_groups(
            np.reshape([signatures.get(p, unknown) for p in positions], (-1, *SIGNATURE_SHAPE))
        )

    def read_examples(
        self, truth: Sequence[PathLike], images: PathLike | None = None, complete: bool = False
    ) -> list[LabelledImage]:
        """Any truth, verdicts included, on the images of a folder or else on the index's own."""
        from ctxdask.formats.image_set import image_file
        from ctxdask.formats.listing import image_folder
        from ctxdask.formats.split import load_split

        folder, listing = (locate(images), None) if images else (self.folder.url, self.listing)
        split = load_split(folder, truth=list(map(locate, truth)), listing=listing)
        assert split.truth is not None
        examples, root, files = [], image_folder(folder), split.images
        for position in np.flatnonzero(split.covered).tolist():
            name, boxes = split.images.names[position], boxes_of_image(split.truth, position)
            image = image_file(root, files.paths[position], files.stamps[position]) if images else name
            labels, whole = [split.labels[n] for n in boxes.label], complete and not split.partial[position]
            if (len(boxes) or whole) and (images or name in self):
                examples.append(
                    LabelledImage(image, boxes.box, labels, boxes.flag.tolist(), bool(whole), name)
                )
        return examples

    def search(
        self, examples: Iterable[tuple[ArrayLike | str, ArrayLike | None]], label: str = "object",
        top: int = 100, per_image: int | None = None, exhaustive: bool = False,
    ) -> "pd.DataFrame":  # fmt: skip
        """Find the collection's best boxes of one label, from examples of it.

        Parameters
        ----------
        examples : iterable of (image, box)
            An image is an upright uint8 (H, W, 3) RGB array, or a name in the index. A box is x0, y0, x1, y1
            in pixels, or None if the image is a crop of the object.
        label : str
            What to call the finds.
        top : int
            How many boxes to return.
        per_image : int, optional
            The most boxes in one image. The default is 100.
        exhaustive : bool
            Whether to open every image. The result is the same.

        Returns
        -------
        pandas.DataFrame
            The columns of the table `found`, best first. The examples themselves are left out.

        Examples
        --------
        >>> index = ctxdask.open_index("collection")
        >>> index.search([("apply-003", [100, 120, 115, 160])], label="person", top=5).shape[0]
        5
        """
        given = []
        for example in examples:
            if not isinstance(example, tuple | list) or len(example) != 2:
                raise InputError("`examples` is a list of (image, box) pairs, with None for a crop's box.")
            image, box = example
            boxes = None if box is None else np.asarray(box, np.float64)
            labels = [label] * (1 if boxes is None else max(boxes.size // 4, 1))
            given.append(LabelledImage(image if isinstance(image, str) else np.asarray(image), boxes, labels))
        return self.find(given, top=top, per_image=per_image, exhaustive=exhaustive).table

    def find(
        self, examples: Sequence[LabelledImage], labels: Sequence[str] | None = None, top: int = 100,
        per_image: int | None = None, exhaustive: bool = False, only: Collection[str] | None = None,
        without: Collection[str] = (),
    ) -> Finds:  # fmt: skip
        """Learn from all the examples, and find `top` boxes of each of `labels`, or of every label.

        `only` and `without` name images to search, and to leave out.
        """
        if top < 1 or not 1 <= (PER_IMAGE if per_image is None else per_image) <= MOST_PER_IMAGE:
            raise InputError(f"top must be at least 1, and per_image from 1 to {MOST_PER_IMAGE:,}.")
        wanted = np.full(len(self), only is None)
        wanted[list(map(self._position, only or ()))] = True
        wanted[[position for position in map(self._reader.position, without) if position is not None]] = False
        # Requests to object storage mostly wait.
        threads = (
            min(os.cpu_count() or 1, _MOST_THREADS)
            if self._reader.index.store.folder.is_local
            else _MOST_THREADS
        )
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            query = self._loader.load(examples, pool)
            for label in (label for label in labels or () if label not in query.labels):
                raise InputError(f"There is no example of {label!r}; {did_you_mean(label, query.labels)}")
            found, opened = best_boxes(
                self._reader, Searcher(learn(self._reader, query, pool)), query,
                [query.labels.index(label) for label in labels or query.labels], np.flatnonzero(wanted), top,
                per_image or PER_IMAGE, exhaustive, pool,
            )  # fmt: skip
        return Finds(self._table(found[found.ranking()], query.labels), opened)

    def _table(self, found: Boxes, labels: Sequence[str]) -> "pd.DataFrame":
        import pandas as pd

        def of_images(name: str) -> np.ndarray:
            return self._reader.columns[name][found.image]

        return pd.DataFrame(
            {
                "image": of_images("name").astype(object),
                "label": np.array(labels, object)[found.label],
                "score": found.score,
                **dict(zip(CORNERS, found.box.T, strict=True)),
                "image_width": of_images("width"),
                "image_height": of_images("height"),
                "image_path": of_images("path").astype(object),
            }
        )


def open_index(path: PathLike, images: PathLike | None = None) -> Index:
    """Open an index for searching.

    Parameters
    ----------
    path : path or URL
        What `ctxdask index` made, or the output of a job with deep features.
    images : path or URL, optional
        Where the images are now, if they have moved. A search does not read them.

    Returns
    -------
    Index

    Examples
    --------
    After ``ctxdask index apply/images collection``:

    >>> ctxdask.open_index("collection").names[0]
    'apply-000'
    """
    stored = StoredIndex.open(Location(locate(path)))
    return Index(
        replace(stored, catalog=replace(stored.catalog, folder=locate(images))) if images else stored
    )
