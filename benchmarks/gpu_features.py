"""DINOv2 on a GPU, beside the CPU and transformers: python benchmarks/gpu_features.py DATA"""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from harness import parse_arguments, print_table
from PIL import Image
from transformers import Dinov2Model

from ctxdask.core.scene import grid_shape
from ctxdask.features import BACKBONES, DEFAULT_NETWORK, pretrained_vocabulary
from ctxdask.features.dinov2.architecture import Transformer
from ctxdask.features.dinov2.network import Network, load_network
from ctxdask.features.dinov2.onnx_runtime import OnnxRuntime
from ctxdask.features.dinov2.weights import load_weights
from ctxdask.features.grid import resized
from ctxdask.features.projection import STEP, project
from ctxdask.formats.images import decode_image

DEVICE, CELLS = "cuda:0", BACKBONES["dinov2"].cells
COMPARED, FEW, MANY = 16, 4_096, 16_384  # images
PEER_BATCH = 32


def agreement(files: Sequence[Path]) -> Iterator[Sequence[object]]:
    rgbs, fitted = [decode_image(file.read_bytes()) for file in files], pretrained_vocabulary()
    gpu = load_network(DEFAULT_NETWORK, device=DEVICE)
    float32 = Network(OnnxRuntime(Transformer(load_weights(DEFAULT_NETWORK)), quantized=False), exact=False)

    def features(network: Network, cells: int) -> np.ndarray:
        return np.vstack([row for embedding in network.embed(rgbs, cells) for row in embedding.patches])

    for cells in (CELLS, 64):
        ours, reference, eight = (features(n, cells) for n in (gpu, float32, load_network(DEFAULT_NETWORK)))
        for name, first, second in [
            ("GPU, and CPU in float32", ours, reference),
            ("CPU in 8 bits, and in float32", eight, reference),
            ("GPU, and CPU in 8 bits", ours, eight),
        ]:
            a, b = first.astype(float), second.astype(float)
            cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
            steps = np.abs(project(fitted, first).astype(int) - project(fitted, second)) // STEP
            yield (
                name,
                cells,
                f"{cosines.mean():.6f}",
                f"{cosines.min():.6f}",
                f"{100 * (steps > 0).mean():.4f}",
                steps.max(),
            )


def index_seconds(files: Sequence[Path], count: int, workers: int, work: Path, **environment: str) -> float:
    """The wall time of the whole command, on the files repeated under `count` names."""
    with TemporaryDirectory(dir=work) as folder:
        (images := Path(folder, "images")).mkdir()
        for number, file in enumerate(islice(cycle(files), count)):
            (images / f"{number:06}.jpg").symlink_to(file)
        command = [sys.executable, "-c", "from ctxdask.cli.main import main; raise SystemExit(main())"]
        command += ["index", str(images), f"{folder}/index", f"--workers={workers}"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | environment)
        return time.perf_counter() - start


def pixels_of(files: Sequence[Path]) -> torch.Tensor:
    rgbs = (decode_image(file.read_bytes()) for file in files)
    return torch.from_numpy(np.stack([resized(rgb, grid_shape(*rgb.shape[:2], CELLS), 14) for rgb in rgbs]))


@torch.inference_mode()
def transformers_rate(
    files: Sequence[Path], count: int, dtype: torch.dtype, batch: int, loaders: int
) -> float:
    """Images a second from files to features in the host's memory, in batches of one shape, once warm."""
    network = Dinov2Model.from_pretrained(DEFAULT_NETWORK).to(DEVICE, dtype).eval()
    repeated, shapes = list(islice(cycle(files), count)), {}
    for file in files:
        with Image.open(file) as image:
            shapes[file] = grid_shape(image.height, image.width, CELLS)
    alike = defaultdict(list)
    for number, file in enumerate(repeated):
        alike[shapes[file]].append(number)
    batches = [some[i : i + batch] for some in alike.values() for i in range(0, len(some), batch)]
    loader = torch.utils.data.DataLoader(
        repeated,
        batch_sampler=batches,
        collate_fn=pixels_of,
        num_workers=loaders,
        persistent_workers=loaders > 0,
    )
    for _ in range(2):
        start = time.perf_counter()
        for pixels in loader:
            state = network(pixels.to(DEVICE).permute(0, 3, 1, 2).to(dtype) / 255).last_hidden_state
            state.to("cpu", non_blocking=True)
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def speed(files: Sequence[Path], workers: int, work: Path) -> Iterator[Sequence[str]]:
    index_seconds(files, 1, 1, work)  # compiles the kernels
    for name, count, few, many, environment in [
        (f"`ctxdask index`, {workers} workers", workers, FEW, MANY, {}),
        ("`ctxdask index`, 1 worker", 1, FEW // 16, MANY // 16, {}),
        (
            f"`ctxdask index`, {workers} workers, no GPU",
            workers,
            FEW // 16,
            MANY // 16,
            {"CUDA_VISIBLE_DEVICES": ""},
        ),
    ]:
        short, long = (index_seconds(files, n, count, work, **environment) for n in (few, many))
        yield name, f"{(many - few) / (long - short):.0f}", f"{many:,} images in {long:.1f} s"
    for name, *settings in [
        ("transformers, float32, a plain loop", FEW // 8, torch.float32, 1, 0),
        (f"transformers, float32, batches, {workers} loaders", FEW, torch.float32, PEER_BATCH, workers),
        (f"transformers, float16, batches, {workers} loaders", 2 * FEW, torch.float16, PEER_BATCH, workers),
    ]:
        yield name, f"{transformers_rate(files, *settings):.0f}", ""


def main() -> None:
    arguments = parse_arguments(__doc__, ["agreement", "speed"])
    files = sorted((arguments.data / "voc2007/JPEGImages").iterdir())[:256]
    cv2.setNumThreads(1)
    print(torch.cuda.get_device_name(DEVICE), "with PyTorch", torch.__version__)
    if "agreement" in arguments.only:
        header = ["", "Cells", "Mean cosine", "Least", "Stored values that differ, %", "Most steps"]
        print_table("Patch features", header, agreement(files[:COMPARED]))
    if "speed" in arguments.only:
        rows = speed(files, arguments.workers or os.cpu_count(), arguments.work)
        print_table("VOC images at the default grid", ["", "Images a second", "The whole command"], rows)


if __name__ == "__main__":
    main()
