"""`ctxdask export`."""

import sys
from argparse import Namespace

from ctxdask.api.export import export_data_set
from ctxdask.core.messages import pluralize, printable, redact


def run_export(arguments: Namespace) -> None:
    options = {key: vars(arguments)[key] for key in ("split", "link", "index")}
    images, boxes, notes = export_data_set(
        arguments.truth, arguments.images, arguments.format, arguments.to, **options
    )
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    parts = f" ({images['train']:,} for train, {images['val']:,} for val)" if arguments.split else ""
    print(
        printable(
            f"Wrote {pluralize(images.total(), 'image')}{parts} with {pluralize(boxes.total(), 'box', 'es')} "
            f"of {pluralize(len(boxes), 'label')} to {redact(arguments.to)}."
        )
    )
