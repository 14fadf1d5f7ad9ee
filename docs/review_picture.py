"""Draw review.png from the demo, with its truth in place of a person: python docs/review_picture.py"""

import io
import runpy
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pandas as pd
from PIL import Image

from ctxdask.api.run import make_index
from ctxdask.cli.demo import write_demo
from ctxdask.core.boxes import CORNERS, areas

LABEL = "person"


def main() -> None:
    driver = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/review/driver.py")))
    with TemporaryDirectory() as scratch, driver.chromium() as browser:
        folder = write_demo(Path(scratch)).parent
        make_index(folder / "apply/images", folder / "collection", cells=24, workers=1)
        truth = pd.read_csv(folder / "apply/truth.csv").query("label == @LABEL").set_index("image")[CORNERS]
        first = truth.iloc[areas(truth.to_numpy()).argmax()]
        with driver.review_command("collection", cwd=folder) as (_, address):
            tab = driver.Tab(browser, address, 1280, 760)
            tab.open_image(first.name)
            tab.drag((320, 240), *first.to_numpy().reshape(2, 2))
            tab.name_label(LABEL)
            for number in count(1):  # until a round has a wrong find to show
                tab.until_round(number)
                if tab.reject_wrong(LABEL, lambda name, box: driver.matches(box, truth[truth.index == name])):
                    break
                tab.press("Enter")
            tab.page.wait_for_timeout(1000)
            screenshot = Image.open(io.BytesIO(tab.page.screenshot())).convert("RGB")
    screenshot.quantize(256, Image.Quantize.FASTOCTREE).save(
        Path(__file__).with_name("review.png"), optimize=True
    )


if __name__ == "__main__":
    main()
