import io
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from ctxdask.core.errors import InputError
from ctxdask.formats import shards
from ctxdask.formats.listing import image_folder, list_images
from ctxdask.formats.shard_steps import ShardStep
from ctxdask.formats.sizes import ImageSizes
from ctxdask.fs import Location
from ctxdask.pipeline.extract.read import digests_of, read_files
from ctxdask.store.images import digest_of
from tests.formats.listings import image_files, in_rounds, tar_of, write, zip_of

PACK = {"tar": tar_of, "zip": zip_of}
KINDS = pytest.mark.parametrize("kind", PACK)
IMAGES = {"./b.jpg": b"b" * 700, "a.PNG": b"", f"é/{'long' * 40}.jpg": b"c" * 512, "/root.jpg": b"d"}
OTHERS = {"b.json": b"{}", "__MACOSX/._b.jpg": b"x", "../out.jpg": b"x", "inner.tar": b"x"}


def read(url, images=None):
    images = images or list_images(url)
    contents = read_files(image_folder(url), image_files(images, range(len(images))))
    return {
        name: c if isinstance(c, bytes) else str(c) for name, c in zip(images.names, contents, strict=True)
    }


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("tar", tarfile.PAX_FORMAT),
        ("tar", tarfile.GNU_FORMAT),
        ("zip", zipfile.ZIP_STORED),
        ("zip", zipfile.ZIP_DEFLATED),
    ],
)
def test_an_archive_gives_its_images_by_stamp_and_by_path(tmp_path, kind, how):
    write(tmp_path, {f"set.{kind}": PACK[kind](IMAGES | OTHERS, how)})
    url = str(tmp_path / f"set.{kind}")
    wanted = {"a": b"", "b": b"b" * 700, "root": b"d", f"é/{'long' * 40}": b"c" * 512}
    assert read(url) == {f"set.{kind}/{name}": content for name, content in wanted.items()}
    folder, paths = image_folder(str(image_folder(url))), list_images(url).paths
    assert folder.try_read(paths[:]) == list(wanted.values())
    assert pickle.loads(pickle.dumps(folder / paths[1])).read_bytes() == wanted["b"]
    assert isinstance(folder.try_read([f"set.{kind}/absent.jpg"])[0], FileNotFoundError)


def test_links_repeats_and_tars_that_were_joined(tmp_path):
    links = {"d/s.jpg": (tarfile.SYMTYPE, "../a.jpg"), "h.jpg": (tarfile.LNKTYPE, "b.jpg")}
    first = tar_of({"a.jpg": b"old", "b.jpg": b"b", **links, "out.jpg": (tarfile.SYMTYPE, "/etc/a.png")})
    write(tmp_path, {"0.tar": first + tar_of({"a.jpg": b"new"})})
    assert read(str(tmp_path / "0.tar")) == {
        "0.tar/a": b"new",
        "0.tar/b": b"b",
        "0.tar/d/s": b"new",
        "0.tar/h": b"b",
    }


@KINDS
@pytest.mark.parametrize("given", ["*.{}", "0{{0..1}}.{}", "list.csv"])
def test_a_new_shard_changes_no_earlier_image(tmp_path, kind, given):
    folder = tmp_path / "shards [2024]"
    write(folder, {f"00.{kind}": PACK[kind]({"a.jpg": b"0"}), f"._00.{kind}": b"x"})
    before = list_images(str(folder / f"00.{kind}"))
    write(
        folder,
        {f"01.{kind}": PACK[kind]({"a.jpg": b"1"}), "list.csv": f"01.{kind}\n00.{kind}\n01.{kind}".encode()},
    )
    url = str(folder / given.format(kind))
    assert read(url) == {f"00.{kind}/a": b"0", f"01.{kind}/a": b"1"}
    assert list_images(url).stamps[0] == before.stamps[0]
    assert in_rounds(url)[1][1] >= 2


@KINDS
def test_a_shard_that_was_written_anew_never_gives_another_image(tmp_path, kind):
    write(tmp_path, {f"0.{kind}": PACK[kind]({"a.jpg": b"a", "b.jpg": b"b", "c.jpg": b"c"})})
    before = list_images(url := str(tmp_path / f"0.{kind}"))
    write(tmp_path, {f"0.{kind}": PACK[kind]({"b.jpg": b"B", "a.jpg": b"A"})})
    first, second, third = read(url, before).values()
    assert (first, second) == (b"A", b"B")
    assert "holds no 'c.jpg'" in third
    assert not set(before.stamps) & set(list_images(url).stamps)


TAR = tar_of({"a.jpg": b"a" * 2000, "b.jpg": b"b" * 2000})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("0.tar.gz", b"", "compressed tar"),
        ("0.tar", tar_of({"a.jpg": b"a"}, mode="w:gz"), "compressed tar"),
        ("0.tar", TAR[:4000], "truncated"),
        ("0.tar", TAR[:2560], "truncated"),
        ("0.tar", b"", "truncated"),
        ("0.tar", TAR.replace(b"b.jpg", b"c.jpg"), "damaged"),
        ("0.zip", zip_of({"a.jpg": b"a"})[:-30], "damaged"),
        ("0.tar", tar_of({"a" * 2**20 + ".jpg": b""}), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_that_are_refused(tmp_path, name, content, cause):
    write(tmp_path, {name: content})
    with pytest.raises(InputError, match=cause):
        list_images(str(tmp_path / name))


@pytest.mark.parametrize(("pattern", "cause"), [("*.tar", "no file matches"), ("{0..9999999}.tar", "limit")])
def test_patterns_that_are_refused(tmp_path, pattern, cause):
    with pytest.raises(InputError, match=cause):
        list_images(str(tmp_path / pattern))


def test_a_bad_member_of_a_zip_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_ANY_EXPANSION_BYTES", 1000)
    with zipfile.ZipFile(path := tmp_path / "0.zip", "w") as archive:
        archive.writestr("a.jpg", bytes(10**6), zipfile.ZIP_DEFLATED)
        archive.writestr("b.jpg", b"b", zipfile.ZIP_BZIP2)
        archive.writestr("c.jpg", b"content")
        archive.writestr("d.jpg", b"d")
    path.write_bytes(path.read_bytes().replace(b"content", b"changed"))
    *failed, sound = read(str(path)).values()
    assert all(
        cause in error for cause, error in zip(["200 times", "Deflate", "damaged"], failed, strict=True)
    )
    assert sound == b"d"


@KINDS
def test_shards_on_s3_are_read_forwards_in_few_requests(bucket, kind, monkeypatch):
    chance = random.Random(0)
    Image.new("RGB", (30, 20)).save(picture := io.BytesIO(), "PNG")
    members = {
        f"{n:03}.png": picture.getvalue() + chance.randbytes(5000) for n in chance.sample(range(300), 300)
    }
    bucket.write({f"shards/{n}.{kind}": PACK[kind](members) for n in range(2)})
    with bucket.counting() as requests:
        images = list_images(url := f"{bucket.url}/shards/*.{kind}")
    assert len(images) == 600
    assert len(requests) <= 14
    folder, block = image_folder(url), range(100, 500)
    wanted = [digest_of(members[images.paths[n][-7:]]) for n in block]
    for read_bytes, count in {2**24: [2], 2**19: range(6, 11)}.items():
        monkeypatch.setattr(shards, "READ_BYTES", read_bytes)
        with bucket.counting() as requests:
            assert digests_of(folder, image_files(images, block)) == wanted
        assert len(requests) in count
    with bucket.counting() as requests:
        assert ImageSizes(images, folder, []).of(np.array([7])).tolist() == [[30, 20]]
    assert requests == ["GET"]
    assert (folder / f"1.{kind}/007.png").read_bytes() == members["007.png"]


def test_a_tars_members_are_kept_until_it_changes(tmp_path, monkeypatch):
    def listed():
        step = ShardStep(image_folder(str(tmp_path / "0.tar")), "0.tar", Location(str(tmp_path / "kept")))
        return [(batch.paths, batch.stamps) for batch in step.run()]

    write(tmp_path, {"0.tar": tar_of({"a.jpg": b"a"})})
    first = listed()
    with monkeypatch.context() as patch:
        patch.setattr("ctxdask.formats.shard_steps.scan", None)
        assert listed() == first
    write(tmp_path, {"0.tar": tar_of({"b.jpg": bytes(20_000)})})
    assert listed()[0][0] == ["0.tar/b.jpg"]
    next((tmp_path / "kept").iterdir()).write_bytes(b"rot")
    assert listed()[0][0] == ["0.tar/b.jpg"]
