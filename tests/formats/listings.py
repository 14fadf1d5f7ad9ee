"""Writing collections of images, and listing them as workers do."""

import io
import pickle
import tarfile
import zipfile

from ctxdask.formats.listing import FileBatch, first_step
from ctxdask.pipeline.extract.read import ImageFile


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def tar_of(files, format=tarfile.PAX_FORMAT, mode="w"):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode, format=format) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                entry.type, entry.linkname = content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return out.getvalue()


def in_rounds(images):
    """The batches, and the number of steps in each round."""
    steps, batches, rounds = [first_step(images)], [], []
    while steps:
        rounds.append(len(steps))
        found = pickle.loads(pickle.dumps([each for step in steps for each in step.run()]))
        batches += [each for each in found if isinstance(each, FileBatch)]
        steps = [each for each in found if not isinstance(each, FileBatch)]
    return batches, rounds


def image_files(images, rows):
    return [ImageFile(images.names[n], images.paths[n], images.sizes[n], images.stamps[n]) for n in rows]
