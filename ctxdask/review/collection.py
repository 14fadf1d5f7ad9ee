"""What is reviewed: the images of an index or of a job's output, and any finds that the job made."""

import shlex
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxdask.api.index import Index, open_index
from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import ImageError, InputError, StoreError
from ctxdask.formats.annotations import label_key
from ctxdask.formats.image_lookup import ImageLookup
from ctxdask.formats.image_set import image_file
from ctxdask.formats.images import MAX_FILE_BYTES, ImageList
from ctxdask.formats.listing import image_folder, list_images
from ctxdask.formats.sizes import ImageSizes
from ctxdask.fs import Location
from ctxdask.pipeline.query import frames, output_at, result_reader
from ctxdask.review.records import Find
from ctxdask.review.verdicts import rounded
from ctxdask.store.results import ResultReader

_MOST_JOB_FINDS = 10_000  # of a label


@dataclass
class Collection:
    folder: Location
    listing: ImageList
    index: Index | None  # None for a job without deep features
    found: ResultReader | None = None
    advice: str = ""  # how to get an index

    @classmethod
    def open(cls, path: str) -> "Collection":
        output = output_at(path)
        try:
            found = result_reader(output, "found")
        except (StoreError, InputError):  # an index, or a job with no search
            found = None
        try:
            index = open_index(path)
        except StoreError:
            stores = [store for store in map(output.store, ("apply", "train")) if store.folder.exists()]
            if not stores or "images" not in stores[0].committed():
                raise
        else:
            return cls(_existing(index.folder), index.listing, index, found)
        folder = image_folder(stores[0].attributes("images")["folder"])
        advice = f"ctxdask index {shlex.quote(str(folder))} collection && ctxdask review collection"
        if found is None:
            raise StoreError(f"{path} has no finds to judge, and no deep features to search. Run: {advice}")
        return cls(folder, list_images(_existing(folder).url), None, found, advice)

    @cached_property
    def names(self) -> list[str]:
        """In order, and without the images that failed."""
        return self.listing.names if self.index is None else self.index.names.tolist()

    @cached_property
    def _lookup(self) -> ImageLookup:
        return ImageLookup(self.listing, self.folder)

    @cached_property
    def _sizes(self) -> ImageSizes:
        return ImageSizes(self.listing, self.folder, [])

    def __contains__(self, name: str) -> bool:
        position = bisect_left(self.names, name)
        return name in self.names[position : position + 1]

    def _position(self, name: str) -> int:
        if name not in self:
            raise FileNotFoundError(f"The collection has no image {name!r:.200}.")
        return bisect_left(self.listing.names, name)

    def resolve(self, spellings: Sequence[str], where: object) -> list[str | None]:
        """The image that each spelling means, as a job would read it."""
        names = (self.listing.names[n] if n >= 0 else "" for n in self._lookup.find_all(spellings, where))
        return [name if name in self else None for name in names]

    def spelling(self, name: str) -> str:
        """How a CSV should name the image, given that its reader trims cells."""
        return name if name == name.strip() else self.listing.paths[self._position(name)]

    def size(self, name: str) -> tuple[int, int]:
        """The upright width and height; 1 by 1 for a file that is no image."""
        width, height = self._sizes.of(np.array([self._position(name)]))[0]
        return int(width) or 1, int(height) or 1

    def read(self, name: str) -> bytes:
        position = self._position(name)
        file = image_file(self.folder, self.listing.paths[position], self.listing.stamps[position])
        try:
            return file.read_bytes(MAX_FILE_BYTES)
        except InputError as error:
            raise ImageError(str(error)) from None

    @property
    def job_labels(self) -> Sequence[str]:
        return self.found.labels if self.found else ()

    def job_finds(self, label: str) -> list[Find]:
        """Best first."""
        spellings = [own for own in self.job_labels if label_key(own) == label_key(label)]
        if self.found is None or not spellings:
            return []
        return [
            Find(image, rounded(box))
            for frame in frames(self.found, spellings, top=_MOST_JOB_FINDS)
            for image, box in zip(frame["image"], frame[CORNERS].to_numpy(), strict=True)
            if image in self
        ]


def _existing(folder: Location) -> Location:
    if not folder.is_folder():
        raise InputError(
            f"The images are no longer in {folder}. If they have moved, run `ctxdask index` or the job again "
            "with the new folder; nothing is decoded twice."
        )
    return folder
