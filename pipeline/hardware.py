"""The device, and the fastest precision that it has natively."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ..configs.errors import DammError, SettingsError
from ..configs.settings import MachineSettings


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    workers: int = 0
    images_in_batch: int = 1  # for the proposer and the segmenter
    batches_at_once: int = 1  # each in a thread, which holds a model's activations on a CPU
    pass_size: int | None = None  # most canvases in a forward pass

    @property
    def preset(self) -> str:
        return "small" if self.device.type == "cpu" else "base"

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        lowered = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if lowered else None, enabled=lowered)


def find_hardware(settings: MachineSettings) -> Hardware:
    """With the first of this process's devices."""
    device = torch.device(find_devices(settings)[0])
    dtype = _native_dtype(device) if settings.precision == "auto" else getattr(torch, settings.precision)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    # On a CPU the model wants the cores itself, and one image keeps a core as busy as many.
    is_gpu = device.type == "cuda"
    workers, batch, threads = (min(cores - 1, 15), 8, 6) if is_gpu else (cores // 8, 1, min(torch.get_num_threads(), 4))
    workers = workers if settings.workers is None else settings.workers
    batch, threads = settings.prior_batch or batch, settings.prior_threads or threads
    return Hardware(device, dtype, workers, batch, threads, settings.pass_size)


def find_devices(settings: MachineSettings) -> list[str]:
    """Those asked for, or else every GPU. Processes that torchrun started on one machine share them out."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    meanings = {"auto": gpus or ["cpu"], "cpu": ["cpu"], **({"cuda": gpus} if gpus else {})}
    meanings |= {gpu: [gpu] for gpu in gpus}
    devices = []
    for name in map(str.strip, settings.device.split(",")):
        if name not in meanings:
            present = ", ".join(list(meanings)[1:])
            raise SettingsError(f"There is no device {name!r} on this machine. Choose from: {present}.")
        devices += meanings[name]
    return devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices) :: int(os.environ.get("LOCAL_WORLD_SIZE", 1))]


def is_out_of_memory(error: Exception) -> bool:
    """The CPU's allocator and CUDA's libraries have no error type for it."""
    signs = ("DefaultCPUAllocator", "out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise DammError(f"The device ran out of memory. Check that nothing else is using it. {advice}") from error


def _native_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bfloat16 is hundreds of times slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32
