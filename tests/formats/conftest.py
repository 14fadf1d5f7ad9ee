"""Small files that the tests write."""

import json

import pytest
from PIL import Image

from ctxdask.formats.split import load_split
from tests.formats.bucket import bucket, s3_server  # noqa: F401


class Files:
    """A folder in which `images` holds 000005.jpg and b.png, both 100x50."""

    def __init__(self, root):
        self.root = root
        self.image("images/000005.jpg")
        self.image("images/b.png")

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def image(self, name, size=(100, 50), **options):
        Image.new("RGB", size).save(self.path(name), **options)

    def write(self, name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        self.path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        return str(self.root / name)

    def load(self, truth=None, detections=None, images="images", **options):
        def places(names):
            return [str(self.root / name) for name in ([names] if isinstance(names, str) else names or [])]

        folder = images and str(self.root / images)
        return load_split(folder, truth=places(truth), detections=places(detections), **options)

    @staticmethod
    def rows(split, side):
        """Each box as (image, label, score or flag, x0, y0, x1, y1)."""
        boxes = getattr(split, side)
        values = boxes.flag if side == "truth" else boxes.score
        columns = zip(boxes.image, boxes.label, values.tolist(), boxes.box.round(6).tolist(), strict=True)
        return [(split.images.names[i], split.labels[k], value, *box) for i, k, value, box in columns]

    def truth(self, *arguments, **options):
        return self.rows(self.load(*arguments, **options), "truth")

    def detections(self, name, **options):
        return self.rows(self.load(detections=name, **options), "detections")


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
