"""The command line's arguments. Each command imports only what it needs, so that it starts quickly."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import ctxdask
from ctxdask.core.errors import CtxdaskError
from ctxdask.core.messages import printable, redact
from ctxdask.store.schema import TABLES

_IMAGES = "a folder, a CSV or Parquet manifest, or tar or zip shards, as in 'shards/*.tar'"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ctxdask", description=ctxdask.__doc__)
    parser.add_argument("--version", action="version", version=f"ctxdask {ctxdask.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    demo = command("demo", "run both jobs on generated scenes, and leave the files as a template")
    demo.add_argument("folder", nargs="?", default="ctxdask-demo", metavar="DIR", help="default: %(default)s")

    init = command("init", "write a commented job file for a data set's folder")
    init.add_argument("folder", nargs="?", default=".", metavar="DIR")
    init.add_argument("--to", default="job.toml", metavar="FILE", help="default: %(default)s")

    def on_a_cluster(parser: argparse.ArgumentParser) -> None:
        where = parser.add_mutually_exclusive_group()
        where.add_argument("--scheduler", metavar="ADDRESS", help="a running Dask scheduler")
        where.add_argument(
            "--workers", type=_positive, metavar="N", help="local workers; default: one per core"
        )
        parser.add_argument(
            "--verify", action="store_true", help="check every stored byte, and redo what is damaged"
        )

    def as_rows(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--format", choices=["table", "csv", "coco", "voc", "yolo", "parquet"], default="table"
        )
        parser.add_argument("--to", metavar="PATH", help="a new file to write; for voc and yolo, a folder")

    index = command("index", "index a collection of images once, for any number of searches and jobs")
    index.add_argument("images", metavar="IMAGES", help=_IMAGES)
    index.add_argument("output", metavar="OUTPUT")
    index.add_argument("--cells", type=_positive, metavar="N", help="on the longer side; default 40")
    index.add_argument("--network", metavar="NAME", help="a DINOv2 on the Hugging Face hub, or a folder")
    on_a_cluster(index)

    search = command("search", "find an index's best boxes, from one example or many")
    search.add_argument("index", metavar="INDEX")
    examples = search.add_mutually_exclusive_group(required=True)
    examples.add_argument(
        "--example",
        action="extend",
        nargs="+",
        metavar="FILE[:X0,Y0,X1,Y1]",
        help="a box in pixels, or with none a crop; repeatable",
    )
    examples.add_argument(
        "--examples", action="append", metavar="TRUTH", help="any truth or verdicts; repeatable"
    )
    search.add_argument(
        "--label", action="append", default=[], metavar="L", help="the example's name, or the labels to find"
    )
    search.add_argument(
        "--images", metavar="DIR", help="the truth's images, as for `index`; default: the index's"
    )
    search.add_argument("--complete", action="store_true", help="the truth boxes every object in its images")
    search.add_argument(
        "--top", type=_positive, default=100, metavar="N", help="per label; default: %(default)s"
    )
    search.add_argument("--per-image", type=_positive, metavar="N", help="default: 100")
    search.add_argument("--exhaustive", action="store_true", help="open every image; the result is the same")
    as_rows(search)

    review = command("review", "search and judge the finds in a browser, starting from one example")
    review.add_argument("index", metavar="INDEX", help="an index, or a job's output")
    review.add_argument("--verdicts", default="verdicts.csv", metavar="FILE", help="default: %(default)s")
    review.add_argument("--port", type=int, default=0, metavar="N", help="default: any free one")
    review.add_argument("--no-browser", action="store_true", help="only print the page's address")

    export = command("export", "merge truth and verdicts into a data set for training")
    export.add_argument(
        "--truth", required=True, nargs="+", action="extend", metavar="PATH", help="a later verdict overrides"
    )
    export.add_argument("--images", required=True, metavar="DIR", help=_IMAGES)
    export.add_argument("--format", required=True, choices=["coco", "yolo", "voc"])
    export.add_argument("--to", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument("--split", type=float, metavar="SHARE", help="the share for validation, as in 0.2")
    export.add_argument("--link", action="store_true", help="link to the images, in place of copying them")
    export.add_argument("--index", metavar="INDEX", help="also count the likely objects that have no box")

    run = command("run", "run a job file, skipping what is already done")
    run.add_argument("job", metavar="JOB.toml")
    on_a_cluster(run)
    run.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key, as in search.top=10"
    )
    run.add_argument("--dry-run", action="store_true", help="check the inputs, and say what would run")

    status = command("status", "show an output's stages, and the images that failed")
    status.add_argument("output", metavar="OUTPUT")
    status.add_argument("--verify", action="store_true", help="check every stored byte")
    status.add_argument("--json", action="store_true", help="print one JSON object")

    query = command("query", "print or export results, best first")
    query.add_argument("output", metavar="OUTPUT")
    query.add_argument("table", choices=TABLES)
    query.add_argument(
        "--label", action="append", default=[], metavar="L", help="only this label; repeatable"
    )
    query.add_argument(
        "--image", action="append", default=[], metavar="I", help="only this image; repeatable"
    )
    query.add_argument("--min-score", type=float, metavar="S", help="only scores of at least S")
    query.add_argument(
        "--threshold", choices=["best"], help="only scores that reach their label's best-F1 threshold"
    )
    query.add_argument("--top", type=_positive, metavar="N", help="only the best N of the chosen rows")
    as_rows(query)
    query.add_argument("--stale", action="store_true", help="also if the latest job did not make this table")

    show = command("show", "draw one image's maps, priors and boxes")
    show.add_argument("output", metavar="OUTPUT")
    show.add_argument("image", metavar="IMAGE", help="its name, as query prints it")
    show.add_argument("--label", metavar="L", help="whose priors to draw; default: the best box's")
    show.add_argument("--to", metavar="FILE", help="default: IMAGE.context.png in this folder")

    evaluate = command("evaluate", "score detections against the truth")
    evaluate.add_argument("--truth", required=True, metavar="PATH", help="VOC, COCO, YOLO, CSV or Parquet")
    evaluate.add_argument("--detections", required=True, metavar="PATH")
    evaluate.add_argument("--list", metavar="FILE", help="only the images named in this file")
    evaluate.add_argument(
        "--images", metavar="DIR", help="the images, as for `index`, for boxes in shares of the sides"
    )
    evaluate.add_argument("--names", metavar="FILE", help="label names, for files that hold only ids")
    evaluate.add_argument(
        "--protocol", metavar="P", help="coco (default), voc07, voc12, fppi or localization"
    )
    evaluate.add_argument("--iou", type=float, metavar="T", help="the overlap of a correct box; default 0.5")
    evaluate.add_argument("--min-height", type=float, metavar="H", help="ignore shorter truth boxes")
    evaluate.add_argument("--json", action="store_true", help="print JSON, with values from 0 to 1")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes a tenth of a query's time
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a redirected file would get the locale's code page
    try:
        from ctxdask.cli import commands

        code = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
        return code or 0
    except BrokenPipeError:  # as when piped to head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CtxdaskError, OSError) as error:
        print(printable(redact(f"ctxdask: {error}")), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        resumable = arguments.command in ("run", "demo", "index")
        print("\nInterrupted." + " Run the same command again to resume." * resumable, file=sys.stderr)
        return 130
