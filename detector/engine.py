"""A network at its fastest: fused, channels-last, perhaps compiled, and on a GPU replayed as CUDA graphs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..pipeline.hardware import Hardware
from .compiling import blames_compiler
from .cuda_graphs import Graphs
from .model.fusing import fuse
from .model.network import Network
from .model.records import Answers, PriorBatch

Answering = Callable[[Tensor, PriorBatch | None], Answers]


def ready_to_answer(network: Network, device: torch.device) -> Network:
    """A fused copy on that device."""
    return fuse(network).to(device, memory_format=torch.channels_last)  # pyright: ignore


class Engine:
    """`Network.answer` in `hardware.dtype`, for tensors on its device. Any thread may call it."""

    def __init__(self, network: Network, hardware: Hardware, compile: bool = False) -> None:
        self.network, self._hardware = ready_to_answer(network, hardware.device), hardware
        for module in (*self.network.backbone.modules(), *self.network.encoder.modules()):
            if isinstance(module, nn.Conv2d):
                module.to(hardware.dtype)  # or autocast would convert each kernel for each image
        self._compiled = torch.compile(self.network.answer, dynamic=False) if compile else None
        # An adaptive budget reads each image's scores to choose its shapes.
        has_graphs = hardware.device.type == "cuda" and not network.inference_budget.score
        self._run = Graphs(self._answer, hardware.device) if has_graphs else self._answer
        self._has_fixed_shapes = has_graphs or compile

    @torch.inference_mode()
    def __call__(self, images: Tensor, priors: PriorBatch | None = None) -> Answers:
        if priors is not None and self._has_fixed_shapes:
            priors = priors.padded(self.network.prior_count)
        return Answers(*self._run(images, *(priors or ())))

    def _answer(self, images: Tensor, *columns: Tensor) -> Answers:
        priors = PriorBatch(*columns) if columns else None
        with self._hardware.autocast():
            try:
                return (self._compiled or self.network.answer)(images, priors)
            except Exception as error:
                if not (self._compiled and blames_compiler(error)):
                    raise
            self._compiled = None
            return self.network.answer(images, priors)
