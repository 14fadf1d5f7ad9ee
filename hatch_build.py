"""Chooses the OpenCV package that this build depends on.

PyPI's four OpenCV packages all write the same `cv2` files, so installing a second one replaces the first:
a headless one takes away its windows, and any other stops it importing on a server without libGL. A
requirement cannot say "any of these". So `pip install .` keeps the one that the environment already has.
"""

import site
from importlib.metadata import distributions

from hatchling.metadata.plugin.interface import MetadataHookInterface

DEFAULT = "opencv-contrib-python-headless"  # needs no libGL, and has HOG
PACKAGES = ("opencv-contrib-python", "opencv-python", DEFAULT, "opencv-python-headless")


class KeepInstalledOpenCV(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        # pip hides the environment from a build's imports, but builds with its interpreter.
        folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
        present = (name for name in PACKAGES if any(distributions(name=name, path=folders)))
        chosen = next(present, DEFAULT)
        metadata["dependencies"] = [line.replace(DEFAULT, chosen) for line in self.config["dependencies"]]
