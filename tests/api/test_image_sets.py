"""Whole jobs and commands on manifests and shards."""

import shutil

import pandas as pd
import pytest

import ctxdask
from ctxdask.api.export import export_data_set
from ctxdask.api.run import make_index
from ctxdask.pipeline.query import output_at
from ctxdask.report.show import draw_image
from ctxdask.review.collection import Collection
from ctxdask.store.images import failed_images
from tests.formats.listings import tar_of, write, zip_of


def as_manifest(root, paths):
    write(root, {"lists/m.csv": "\n".join(f"../{path.relative_to(root)}" for path in paths).encode()})
    return "lists/m.csv"


def as_shards(root, paths):
    """Against the order of the names, and without the files themselves."""
    files = [(path.name, path.read_bytes()) for path in reversed(paths)]
    write(root, {"s/0.tar": tar_of(dict(files[::2])), "s/1.zip": zip_of(dict(files[1::2]))})
    write(root, {"s/m.csv": b"0.tar\n1.zip"})
    shutil.rmtree(paths[0].parent)
    return "s/m.csv"


def by_file(table):
    table = table.drop(columns="image_path").assign(image=table.image.astype(str).str.rpartition("/")[2])
    return table.sort_values(["image", "score", "x0"], ignore_index=True)


@pytest.mark.parametrize("pack", [as_manifest, as_shards])
def test_a_job_gives_what_it_does_on_the_folder(finished, pack, tmp_path):
    paths = sorted(finished.folder.glob("apply/images/*"))
    expected, first = by_file(finished.table("rescored")), paths[0].read_bytes()
    images = pack(finished.folder, paths)
    finished.run(apply__images=images)
    pd.testing.assert_frame_equal(by_file(finished.table("rescored")), expected)
    assert not finished.rerun(apply__images=images)
    collection = Collection.open(str(finished.output))
    name = next(name for name in collection.names if name.endswith("/a00"))
    assert (collection.read(name), collection.size(name)) == (first, (160, 120))
    assert draw_image(output_at(finished.output), name, None).width >= 160
    truth, target = [finished.folder / "apply/truth.csv"], tmp_path / "exports/set"
    export_data_set(truth, finished.folder / images, "yolo", target, link=True)
    assert [path.name for path in target.parent.iterdir()] == ["set"]
    assert next(target.rglob("*__a00.jpg")).read_bytes() == first
    assert finished.command("query", "out", "rescored", "--format", "yolo", "--to", "labels").returncode == 0
    assert len(list(finished.folder.glob("labels/**/a*.txt"))) == expected.image.nunique()


def test_a_manifest_in_the_folder_decodes_nothing_again_and_a_missing_file_fails_alone(finished):
    names = [path.name for path in finished.folder.glob("apply/images/*")]
    (manifest := finished.folder / "apply/images/m.csv").write_text("\n".join(names))
    assert "apply/decoded" not in finished.rerun(apply__images=str(manifest))
    manifest.write_text("\n".join([*names, "0/gone.jpg"]))
    (finished.folder / "list.txt").write_text(manifest.read_text())
    finished.run(apply__images=str(manifest), apply__list="list.txt")
    assert list(dict(failed_images(output_at(finished.output).store("apply")))) == ["0/gone"]


def test_an_index_of_shards(indexed, tmp_path):
    files = {path.name: path.read_bytes() for path in sorted(indexed.folder.glob("images/a*"))}
    write(tmp_path, {"shards/0.tar": tar_of(files)})
    make_index(tmp_path / "shards/*.tar", tmp_path / "index", cells=4, client=indexed.client)
    index = ctxdask.open_index(tmp_path / "index")
    assert Collection.open(str(tmp_path / "index")).read("0.tar/a03") == files["a03.jpg"]
    for images in (None, tmp_path / "shards/*.tar"):
        examples = index.read_examples([indexed.folder / "apply-truth.csv"], images)
        assert index.find(examples[:1], top=3).table.image.str.startswith("0.tar/").sum() >= 3
        assert len(examples) > 5
