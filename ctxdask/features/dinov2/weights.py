"""Finding, identifying and reading a network's files."""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from ctxdask.core.errors import InputError

DEFAULT_NETWORK = "facebook/dinov2-small"
_FILES = ("config.json", "model.safetensors")
_Size = Annotated[int, msgspec.Meta(gt=0, le=2**16)]


class Config(msgspec.Struct, frozen=True):
    """The keys of config.json that decide the architecture, with the defaults of transformers."""

    model_type: Literal["dinov2", "dinov2_with_registers"]
    hidden_size: _Size = 768
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 12
    mlp_ratio: float = 4.0
    hidden_act: Literal["gelu"] = "gelu"
    layer_norm_eps: float = 1e-6
    image_size: _Size = 224
    patch_size: _Size = 14
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False
    num_register_tokens: int = 4

    @property
    def registers(self) -> int:
        """How many register tokens (Darcet et al. 2024) follow the class token."""
        return self.num_register_tokens if self.model_type == "dinov2_with_registers" else 0


@dataclass(frozen=True, eq=False)
class Weights:
    """A network's architecture, and its float32 tensors under the publisher's keys."""

    config: Config
    tensors: dict[str, np.ndarray]


def network_folder(network: str) -> Path:
    """The folder with the files of `network`, which is a folder or a name on the Hugging Face Hub.

    A name is downloaded once. After that no connection is made.
    """
    if os.path.isdir(network):
        for name in _FILES:
            if not os.path.isfile(os.path.join(network, name)):
                raise InputError(f"cannot load the network {network!r}: the folder has no {name}")
        return Path(network)
    if os.path.isabs(network) or network.startswith("."):
        raise InputError(f"cannot load the network {network!r}: there is no such folder")
    return _hub_folder(network)


def _hub_folder(network: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read at import
    import huggingface_hub as hub

    try:
        config, tensors = (hub.try_to_load_from_cache(network, name) for name in _FILES)
        if not (isinstance(config, str) and isinstance(tensors, str)):
            config = hub.hf_hub_download(network, _FILES[0])
            _read_config(Path(config), network)  # before the large download
            hub.hf_hub_download(network, _FILES[1], revision=Path(config).parent.name)
    except InputError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the network {network!r}: it is not a folder, and downloading it failed ({cause})\n"
            f"Either get the weights: run once with a connection, or set `network` to a folder that holds "
            f"its {' and '.join(_FILES)}.\n"
            'Or do without them: set features = "sift" in [search], and features = "none" in [rescore].'
        ) from error
    return Path(config).parent


def network_identity(network: str) -> str:
    """The SHA-256 of the architecture and the weights, whatever they are called and wherever they lie."""
    folder = network_folder(network)
    config, tensors = _read_config(folder / _FILES[0], network), folder / _FILES[1]
    try:
        stat = tensors.stat()
        digest = _file_digest(tensors, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    except OSError as error:
        raise InputError(f"cannot load the network {network!r}: {error}") from error
    return hashlib.sha256(msgspec.json.encode(config) + digest).hexdigest()


@lru_cache(maxsize=8)
def _file_digest(path: Path, version: tuple[int, ...]) -> bytes:
    """`version` is only the cache's key, so that a changed file is read again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _read_config(path: Path, network: str) -> Config:
    try:
        config = msgspec.json.decode(path.read_text("utf-8-sig"), type=Config)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"the network {network!r} is not a DINOv2: {path.name}: {error}") from error
    if config.hidden_size % config.num_attention_heads:
        raise InputError(f"the network {network!r} is not a DINOv2: its heads do not divide its hidden size")
    return config


def load_weights(network: str) -> Weights:
    """Read a network, and check every key and shape against its architecture."""
    import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    folder = network_folder(network)
    config = _read_config(folder / _FILES[0], network)
    try:
        stored = load_file(folder / _FILES[1])
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"cannot load the network {network!r}: {_FILES[1]}: {error}") from error
    # A fine-tuned classifier keeps the network under a prefix. Its head and the mask token are not used.
    tensors = {
        key.removeprefix(f"{config.model_type}."): value.astype(np.float32, copy=False)
        for key, value in stored.items()
        if not key.startswith("classifier.") and not key.endswith(".mask_token") and value.size
    }
    wanted = tensor_shapes(config)
    faults = [f"{key} is missing" for key in wanted if key not in tensors]
    for key, value in tensors.items():
        if key not in wanted:
            faults.append(f"{key} is unexpected")
        elif value.shape != wanted[key]:
            faults.append(f"{key} has the shape {value.shape}, not {wanted[key]}")
        elif not np.isfinite(value).all():
            faults.append(f"{key} is not finite")
    if faults:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        raise InputError(f"the weights of {network!r} do not match its {_FILES[0]}: {faults[0]}{more}")
    return Weights(config, tensors)


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """The key and shape of every tensor that the architecture uses."""
    width, patch = config.hidden_size, config.patch_size
    hidden = int(width * config.mlp_ratio)
    if config.use_swiglu_ffn:
        hidden = -(-int(hidden * 2 / 3) // 8) * 8
        mlp = {"mlp.weights_in": (2 * hidden, width), "mlp.weights_out": (width, hidden)}
    else:
        mlp = {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    block: dict[str, tuple[int, ...]] = {"norm1": (width,), "norm2": (width,), **mlp}
    for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
        block[f"attention.{name}"] = (width, width)
    modules = {"embeddings.patch_embeddings.projection": (width, 3, patch, patch), "layernorm": (width,)}
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + (config.image_size // patch) ** 2, width),
    }
    if config.registers:
        shapes["embeddings.register_tokens"] = (1, config.registers, width)
    for layer in range(config.num_hidden_layers):
        modules |= {f"encoder.layer.{layer}.{name}": shape for name, shape in block.items()}
        shapes |= {f"encoder.layer.{layer}.layer_scale{n}.lambda1": (width,) for n in (1, 2)}
    for name, shape in modules.items():
        shapes[f"{name}.weight"] = shape
        if config.qkv_bias or ".attention.attention." not in name:
            shapes[f"{name}.bias"] = shape[:1]
    return shapes
