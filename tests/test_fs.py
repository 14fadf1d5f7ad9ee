import functools
import http.server
import os
import pickle
import threading
import zipfile

import pytest

from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.messages import redact
from ctxdask.formats.listing import list_images
from ctxdask.fs import Location


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("simplecache::ftp://me:PW@host/a", "simplecache::ftp://host/a"),
        ("ftp://me:P@W@host/a", "ftp://host/a"),
        ("https://PW@host/a", "https://host/a"),
        ("zip://a::https://host/a.zip?X-Amz-Signature=PW&b=1", "zip://a::https://host/a.zip"),
        ("403, url='https://host/a.csv?sig=PW' failed", "403, url='https://host/a.csv' failed"),
        ("https://host/a.csv?sig=PW: no such file", "https://host/a.csv: no such file"),
        ("abfs://container@account.dfs.core.windows.net/a", None),
        ("/data/who?@home:1.jpg", None),
    ],
)
def test_secrets_are_taken_out_of_text(text, shown):
    assert redact(text) == str(InputError(text)) == (shown or text)
    assert "PW" not in repr(Location(text))


@pytest.mark.parametrize(
    ("url", "names"),
    [("zip://::{}", ["set/bird"]), ("zip://set::{}", ["bird"]), ("simplecache::zip://set::{}", ["bird"])],
)
def test_a_zip_is_a_folder_whose_stamps_follow_the_content(tmp_path, url, names):
    stamps = set()
    for number, content in enumerate([b"one", b"two"]):
        with zipfile.ZipFile(path := tmp_path / f"{number}.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("set/bird.jpg"), content)
        images = list_images((folder := Location(url.format(path))).url)
        assert images.names == names
        assert folder.try_read(images.paths) == [content]
        assert pickle.loads(pickle.dumps(folder / images.paths[0])).read_bytes() == content
        stamps.add(images.stamps[0])
    assert len(stamps) == 2


@pytest.mark.parametrize("dated", [True, False])
def test_a_change_behind_http_changes_the_stamp(tmp_path, dated):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_header(self, keyword, value):
            if dated or keyword != "Last-Modified":
                super().send_header(keyword, value)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stamps = []
        for time, content in [(1000, b"one"), (1000, b"one"), (2000, b"two")]:
            (tmp_path / "a.jpg").write_bytes(content)
            os.utime(tmp_path / "a.jpg", (time, time))
            stamps += list_images(f"http://127.0.0.1:{server.server_port}").stamps
        with pytest.raises(InputError, match=r"absent\.csv: no such file") as error:
            Location(f"http://127.0.0.1:{server.server_port}/absent.csv?sig=PW").read_text()
        server.shutdown()
    assert stamps[0] == stamps[1] != stamps[2]
    assert "PW" not in str(error.value)


def test_what_is_opened_read_only_cannot_be_changed(tmp_path):
    folder = pickle.loads(pickle.dumps(Location(str(tmp_path), read_only=True) / "inner"))
    for change in (
        lambda: folder.write({"a": b""}),
        lambda: folder.create("a", b""),
        lambda: folder.delete(["a"]),
    ):
        with pytest.raises(StoreError, match="read-only"):
            change()
