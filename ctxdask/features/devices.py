"""Which worker uses which GPU."""

from functools import cache
from importlib import metadata

from ctxdask.core.errors import CtxdaskError


class DeviceError(CtxdaskError):
    """A GPU cannot run the network. It ends the job, since no image is at fault."""


def is_out_of_memory(error: Exception) -> bool:
    """Whether PyTorch found a GPU full. Only its own allocator raises OutOfMemoryError."""
    signs = "CUDA error: out of memory", "_STATUS_ALLOC_FAILED"
    return type(error).__name__ == "OutOfMemoryError" or any(sign in str(error) for sign in signs)


@cache
def gpu_count() -> int:
    """How many CUDA devices this process can use. It is 0 without PyTorch."""
    try:
        if metadata.version("torch").endswith("+cpu"):
            return 0  # without the seconds that importing it takes
        import torch
    except ImportError:
        return 0
    return torch.cuda.device_count()


def worker_device(worker: int, gpus: int) -> str | None:
    """The device of a machine's worker number `worker`: its GPUs in turn, or None if it has none."""
    return f"cuda:{worker % gpus}" if gpus else None
