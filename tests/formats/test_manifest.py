import functools
import gzip
import http.server
import threading

import pandas as pd
import pytest

from ctxdask.core.errors import ImageError, InputError
from ctxdask.formats import manifest_csv, manifest_parquet
from ctxdask.formats.image_lookup import ImageLookup
from ctxdask.formats.listing import FileBatch, image_folder, list_images
from ctxdask.pipeline.extract.read import read_files
from tests.formats.listings import image_files, in_rounds, tar_of, write
from tests.processes import free_port

FILES = {"a.jpg": b"1", "day 1/b, é.png": b"22"}


def manifest(folder, text, name="manifest.csv"):
    write(folder, {name: text if isinstance(text, bytes) else text.encode()})
    return str(folder / name)


def contents(url):
    images = list_images(url)
    read = read_files(image_folder(url), image_files(images, range(len(images))))
    return {
        name: None if isinstance(c, ImageError) else c for name, c in zip(images.names, read, strict=True)
    }


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg\nday 1/b, é.png", 'a.jpg\r"day 1/b, é.png"\r', "photo\n./a.jpg\nday 1//b, é.png\n",
        '\ufeff"Path"\r\n"a.jpg"\r\n\r\n"day 1\\b, é.png"\r\n', "path;\n a.jpg ;\n;\nday 1/b, é.png;\n",
        "sep=;\nMy images;;\n\nid;File Name;note\n1;a.jpg;\"two\nlines\"\n;;\n2;day 1/b, é.png\n",
        ',image,label\n0,a.jpg,image\n1,"day 1/b, é.png",cat\n',
        "url\tsize\na.jpg\t9\nday 1/b, é.png\tlarge\n",
        'path,filename\n.,a.jpg\n.,"day 1/b, é.png"\n',
        "{0}/a.jpg\nfile://{0}/day%201/b, é.png\na.jpg\nx/../a.jpg\n",
        "a.jpg\n._a.jpg\nday 1/.DS_Store\nday 1/\nday 1/b, é.png\nday 1/b.xml\nmanifest.csv\n",
    ],
)  # fmt: skip
def test_a_manifest_gives_what_its_folder_does(tmp_path, text):
    write(tmp_path, FILES)
    plain, images = list_images(str(tmp_path)), list_images(manifest(tmp_path, text.format(tmp_path)))
    assert images.names == ["a", "day 1/b, é"]
    for column in ("paths", "sizes", "stamps"):
        assert list(getattr(images, column)) == list(getattr(plain, column))


def test_compressed_and_parquet_manifests(tmp_path):
    write(tmp_path, FILES)
    packed = manifest(tmp_path, gzip.compress("\n".join(FILES).encode()), "m.csv.gz")
    pd.DataFrame({"anything": [*FILES, None]}, index=[5, 3, 4]).to_parquet(tmp_path / "m.parquet")
    assert contents(packed) == contents(str(tmp_path / "m.parquet")) == {"a": b"1", "day 1/b, é": b"22"}


def test_images_elsewhere_keep_their_names_as_the_manifest_grows_and_a_missing_one_fails_alone(tmp_path):
    write(tmp_path, {".cache/x/1.jpg": b"x", "y/1.jpg": b"y", "lists/own": b"own", "lists/z.zip/2.jpg": b"z"})
    rows = f"path\n{tmp_path}/.cache/x/1.jpg\nown\nz.zip/2.jpg\n"
    before = contents(manifest(tmp_path / "lists", rows))
    assert before == {f"{tmp_path}/.cache/x/1": b"x", "own": b"own", "z.zip/2": b"z"}
    failing = ["gone", "own/below", "n" * 300]
    after = contents(manifest(tmp_path / "lists", rows + "../y/1.jpg\n" + ".jpg\n".join([*failing, ""])))
    assert after == before | {f"{tmp_path}/y/1": b"y"} | dict.fromkeys(failing)


def test_other_files_find_images_by_any_end_of_their_paths(tmp_path):
    write(tmp_path, {"0.tar": tar_of({"cam3/1.jpg": b"", "cam3/1.png": b"", "4.jpg": b""})})
    images = list_images(manifest(tmp_path, "/data/cam1/1.jpg\n/data/cam2/1.jpg\n/data/cam2/2.jpg\n0.tar"))
    lookup = ImageLookup(images)
    for spelling, path in {
        "cam1/1.jpg": "/data/cam1/1.jpg", "data\\CAM2\\1": "/data/cam2/1.jpg", "2.jpg": "/data/cam2/2.jpg",
        "../cam1/1.jpg": "/data/cam1/1.jpg", "/data/cam2/1.png": "/data/cam2/1.jpg",
        "cam3/1.png": "0.tar/cam3/1.png", "D:\\set\\cam3\\1.jpg": "0.tar/cam3/1.jpg",
        "/set/4.jpg": "0.tar/4.jpg",
    }.items():  # fmt: skip
        assert images.paths[:][lookup.find_all([spelling], "file")[0]] == path
        assert lookup.find(spelling) >= 0
    assert lookup.find("cam1/2.jpg") == lookup.find("1.tar/4.jpg") == lookup.find("old/cam1/1.jpg") == -1
    with pytest.raises(InputError, match="several"):
        lookup.find_all(["1.jpg"], "file")


def test_repeated_rows_give_one_stamp_in_any_order(tmp_path):
    rows = ["a.jpg,5,old", "a.jpg,5,old", "a.jpg,6,new"]
    one, repeated, both, turned = (
        list_images(manifest(tmp_path, "\n".join(["path,size,etag", *some]))).stamps[:]
        for some in (rows[:1], rows[:2], rows, rows[::-1])
    )
    assert one == repeated == ["old"] != both == turned


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path\na.jpg\nhttp://me:SECRET@127.0.0.1/a.jpg", "line 3: the URL holds a password"),
        ("HTTP://SECRET@127.0.0.1/a.jpg", "password"), ("http://127.0.0.1/a.jpg?sig=SECRET", "signature"),
        ("http://127.0.0.1/a.jpg?sig=1,SECRET", "signature"), ("zip://a.jpg::b.zip", "plain URL"),
        ("a.jpg,cat\nb.jpg,dog", "column named `path`"), ("a.jpg\nb.jpg,c.jpg", "line 2: more than one cell"),
        ("path,size\na,b.jpg,5", "line 2: more cells"), ('path,size\n"a.jpg,5\nb.jpg,6\n', "quote"),
        ("C:\\photos\\a.jpg", "on Windows"), ("a.jpg".encode("utf-16"), "UTF-8"), (b"caf\xe9.jpg", "UTF-8"),
        ("a" * 5000 + ".jpg", "limit of 4,096"), ("absent.tar", "absent.tar: no such file"),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_what_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        list_images(manifest(tmp_path, text))
    assert "SECRET" not in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"a": ["x"], "b": ["y"]}, "column named `path`"), ({"image": [1]}, "int64, not paths")],
)
def test_a_parquet_file_without_paths(tmp_path, table, cause):
    pd.DataFrame(table).to_parquet(tmp_path / "m.parquet")
    with pytest.raises(InputError, match=cause):
        list_images(str(tmp_path / "m.parquet"))


@pytest.mark.parametrize("name", ["m.csv", "m.parquet"])
def test_a_large_manifest_is_shared_among_steps(tmp_path, monkeypatch, name):
    monkeypatch.setattr(manifest_csv, "STEP_BYTES", 500)
    monkeypatch.setattr(manifest_parquet, "STEP_ROWS", 20)
    paths, times = [f"é{n}.jpg" for n in range(100)], pd.date_range("2024-01-01", periods=100)
    table = pd.DataFrame(
        {"note": 'a "b"\nc.jpg\n', "path": paths, "bytes": range(100), "last_modified": times}
    )

    def listed():
        path = tmp_path / name
        table.to_csv(path) if name == "m.csv" else table.to_parquet(path, row_group_size=7)
        return in_rounds(str(path))

    batches, rounds = listed()
    found = FileBatch.join(batches)
    assert (found.paths, found.sizes.tolist(), len(set(found.stamps))) == (paths, list(range(100)), 100)
    assert rounds[1] >= 5
    table.loc[89, "path"] = "C:\\a.jpg"
    with pytest.raises(InputError, match="line 271:" if name == "m.csv" else "row 90:"):
        listed()


def test_stamps_save_the_request_for_each_image_on_s3(bucket, tmp_path):
    bucket.write({f"photos/{n}.jpg": b"%d" % n for n in range(20)})
    urls = [f"{bucket.url}/photos/{n}.jpg" for n in range(21)]
    stamped = manifest(tmp_path, "url,etag\n" + "".join(f"{url},1\n" for url in urls))
    with bucket.counting() as requests:
        assert len(list_images(stamped)) == 21
    assert not requests
    assert contents(stamped) == {url[:-4]: b"%d" % n if n < 20 else None for n, url in enumerate(urls)}
    bucket.write({"m.csv": "\n".join(urls[:20]).encode()})
    with bucket.counting() as requests:
        images = list_images(f"{bucket.url}/m.csv")
    assert 20 <= len(requests) <= 30
    assert (images.names, images.stamps[:]) == ((plain := list_images(bucket.url)).names, plain.stamps[:])


def test_urls_on_web_servers(tmp_path, monkeypatch):
    monkeypatch.setattr("ctxdask.core.storage_errors._ATTEMPTS", 1)
    write(
        tmp_path,
        {"a.jpg": b"1", "m.csv": b"a.jpg\ngone.jpg", "0.tar": tar_of({"b.jpg": b"2", "c.jpg": b"3"})},
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host, closed = f"http://127.0.0.1:{server.server_port}", f"http://127.0.0.1:{free_port()}"
        assert contents(f"{host}/m.csv?sig=1") == {"a": b"1", "gone": None}
        mixed = contents(manifest(tmp_path / "lists", f"{host}/a.jpg\n{closed}/a.jpg"))
        assert mixed == {f"{host}/a": b"1", f"{closed}/a": None}
        assert contents(f"{host}/0.tar?sig=1") == {"0.tar/b": b"2", "0.tar/c": b"3"}
        server.shutdown()
