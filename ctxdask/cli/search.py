"""`ctxdask search`: examples from the command line, and finds on standard output."""

import re
import sys
from argparse import Namespace

import numpy as np

from ctxdask.api.index import Index
from ctxdask.cli.rows import print_rows
from ctxdask.core.errors import InputError
from ctxdask.core.paths import locate
from ctxdask.fs import Location
from ctxdask.pipeline.examples import LabelledImage
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.schema import FOUND


def _example(index: Index, text: str, label: str) -> LabelledImage:
    """FILE, or a name in the index, and perhaps a box after the last colon."""
    path, box = text, None
    if (match := re.fullmatch(r"(.+):([-+.\d\s]*,[-+.,\d\s]*)", text)) and not Location(
        locate(text)
    ).is_file():
        try:
            path, box = match[1], np.array(match[2].split(","), np.float64).reshape(1, 4)
        except ValueError:
            raise InputError(
                f"--example {text}: the box must be four numbers, X0,Y0,X1,Y1 in pixels."
            ) from None
    file = Location(locate(path))
    if not file.is_file():
        for name in (name for name in (path, path.rpartition(".")[0]) if name in index):
            return LabelledImage(name, box, [label])
        raise InputError(f"--example {path}: no such file, and no image of that name in the index.")
    return LabelledImage(file, box, [label], name=file.name)


def search(arguments: Namespace) -> None:
    if arguments.example and (arguments.images or arguments.complete):
        raise InputError("--images and --complete go with --examples, not with --example.")
    index, labels = (
        Index(StoredIndex.open(Location(locate(arguments.index))), repeated=False),
        arguments.label,
    )
    if arguments.example:
        if len(labels) > 1:
            raise InputError("--example takes one --label. For several labels, give a file to --examples.")
        examples = [_example(index, text, labels[0] if labels else "object") for text in arguments.example]
    else:
        examples = index.read_examples(arguments.examples, arguments.images, arguments.complete)
    table, opened = index.find(examples, labels, arguments.top, arguments.per_image, arguments.exhaustive)
    print(f"Opened {opened} of {len(index)} images", file=sys.stderr)
    print_rows(
        FOUND, [table], arguments, labels or sorted({name for each in examples for name in each.labels})
    )
