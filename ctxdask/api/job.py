"""The job file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from ctxdask.core.errors import InputError
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.settings import Settings, validated
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.settings import RescoreSettings

MAX_JOB_BYTES = 1 << 20
# tomllib's memory grows with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


def _as_path(value: Any) -> Any:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(text, str) and re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"{text!r} holds a control character. Write paths with / or in 'single quotes'")
    return text


def _as_pattern(text: str) -> str:
    try:
        captures = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    if not captures:
        raise ValueError(
            f"{text!r} captures nothing. Put the group's name in parentheses, as in '^(.*)_\\d+$'"
        )
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


PathText = Annotated[str, BeforeValidator(_as_path), Field(min_length=1)]
Paths = Annotated[tuple[PathText, ...], BeforeValidator(_as_list)]


class Data(Settings):
    """A set of images, with what is known of them."""

    images: PathText | None = None
    """The image folder, a CSV or Parquet manifest, or tar or zip shards such as `shards/*.tar`, by path or
    URL. Beside `index`, it says where that index's images have moved."""
    index: PathText | None = None
    """In place of `images`: what `ctxdask index` made, or another job's output. It is only read."""
    truth: Paths = ()
    """Labelled boxes as VOC, COCO, YOLO or CSV, or a list of these. Under [apply], it turns evaluation on."""
    list: PathText | None = None
    """A file of image names. The default is the images that the truth covers, else the whole folder."""
    detections: Paths = ()
    """The detector's boxes, for rescoring, unless a detector is named."""
    names: PathText | dict[int, str] | None = None
    """Label names for files that hold only ids: a file, or a table of id to name."""
    rename: dict[str, str] = Field(default_factory=dict)
    """A table from the detector's label names to the truth's."""
    complete: bool = True
    """False if the images hold other objects that nobody labelled."""
    group: Annotated[str, AfterValidator(_as_pattern)] | None = None
    """A regular expression. Images whose names give the same first capture, such as a clip's or a camera's,
    share a fold and a bootstrap draw, as near-duplicates always do. [apply]'s default is [train]'s."""
    replace_detections: bool = False
    """True lets `detections` leave most of an output's earlier images without any."""

    @model_validator(mode="after")
    def _has_images(self) -> Self:
        if self.images is None and self.index is None:
            raise ValueError("give `images`, or an `index`")
        return self


class Job(Settings):
    """What to do, on which images. Its attributes are the keys and sections of the job file.

    Examples
    --------
    >>> job = ctxdask.Job.load("job.toml", {"search.top": 10})
    >>> job.search.top
    10
    """

    output: PathText
    """The folder or URL for the results."""
    labels: Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1)] | None = None
    """The labels to work on. The default is every label in the training truth."""
    model: PathText | None = None
    """A fitted model.zarr, in place of [train]."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides every sample and fold."""
    block_size: Annotated[int, Field(ge=1, le=1536)] | None = None
    """Images per task; results do not depend on it. The default is 1,536, or 256 with deep features,
    and fewer on a small set or a fine grid."""
    image_timeout: Annotated[float, Field(gt=0, le=86400)] = 120
    """Seconds after which an image, or the detector on it, counts as hung."""
    network: PathText | None = None
    """The DINOv2 of both jobs: a name on the Hugging Face hub, or a folder. The default is [search]'s."""
    train: Data | None = None
    apply: Data | None = None
    rescore: RescoreSettings | None = None
    search: SearchSettings | None = None
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)

    _folder: str = PrivateAttr(default_factory=os.getcwd)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.rescore is None and self.search is None:
            raise ValueError("there is nothing to do: add [rescore], [search] or both")
        if (self.train is None) == (self.model is None):
            raise ValueError("give either [train] or a fitted `model`, and not both")
        if self.model and self.apply is None:
            raise ValueError("a `model` needs an [apply] section to work on")
        if self.train and not self.train.truth:
            raise ValueError("[train] needs `truth`")
        detector = self.rescore and self.rescore.detector
        if detector and not re.fullmatch(r"hog|search|\w+(\.\w+)*:\w+(\.\w+)*", detector):
            raise ValueError(
                f'the detector is "hog", "search" or "package.module:function", not {detector!r}'
            )
        if detector and all(data.detections for data in self.sections.values()):
            raise ValueError("give either `detections` or a `detector`, and not both")
        if self.rescore and not detector and self.train and self.apply:
            if self.apply.detections and not self.train.detections:
                raise ValueError("rescoring needs `detections` under [train] too, to learn from")
            elif self.train.detections and not self.apply.detections:
                raise ValueError("rescoring needs `detections` under [apply] too, or a `detector`")
        return self

    @property
    def sections(self) -> dict[str, Data]:
        return {name: data for name, data in (("train", self.train), ("apply", self.apply)) if data}

    def locate(self, path: str) -> str:
        return locate(path, self._folder)

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any], folder: PathLike = ".", source: str = "the job") -> Self:
        """Make a job from a dictionary.

        Parameters
        ----------
        keys : mapping
            The job file's keys, with a nested mapping for each section.
        folder : path or URL
            Where relative paths start.
        source : str
            What error messages call the job.

        Returns
        -------
        Job

        Examples
        --------
        >>> keys = {"output": "new", "model": "out", "apply": {"images": "apply/images"}, "search": {}}
        >>> ctxdask.Job.from_dict(keys).search.top
        100
        """
        job = validated(cls, keys, source)
        job._folder = locate(folder)
        return job

    @classmethod
    def load(
        cls, path: PathLike, overrides: Mapping[str, Any] | None = None, folder: PathLike | None = None
    ) -> Self:
        """Read a job file.

        Parameters
        ----------
        path : path
            The TOML file.
        overrides : mapping, optional
            Values in place of the file's, by dotted key.
        folder : path or URL, optional
            Where relative paths start. The default is the file's folder.

        Returns
        -------
        Job

        Examples
        --------
        >>> ctxdask.Job.load("job.toml", {"output": "elsewhere"}).output
        'elsewhere'
        """
        keys = _read_toml(Path(path))
        for dotted, value in (overrides or {}).items():
            *sections, key = dotted.split(".")
            table = keys
            for section in sections:
                table = table.setdefault(section, {})
                if not isinstance(table, dict):
                    raise InputError(f"Cannot set {dotted}: {section} is not a section.")
            table[key] = value
        return cls.from_dict(keys, folder or Path(path).parent, os.fspath(path))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_JOB_BYTES + 1)
        if len(text) > MAX_JOB_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_JOB_BYTES:,} bytes for a job file.")
        if _ENDLESS_KEY.search(text):
            raise InputError(f"{path} has a dotted key over the limit of 32 parts.")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a job file.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write paths with / or in 'single quotes'." if "\\" in text else ""
        hint += " Use straight quotes." if re.search("[\u2018\u2019\u201c\u201d]", text) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
