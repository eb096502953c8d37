"""A network at its fastest: fused, channels-last, perhaps compiled, and on a GPU replayed as CUDA graphs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..pipeline.hardware import Hardware
from .compiling import is_compiler_failure
from .model.fusing import fuse
from .model.network import Network
from .model.records import Answers, PriorBatch

_WARM_UP_RUNS = 3  # libraries choose kernels and make workspaces on first use, which a capture forbids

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
        # An adaptive budget reads each image's scores to choose its shapes.
        self._has_graphs = hardware.device.type == "cuda" and not network.inference_budget.score
        self._compiled = torch.compile(self.network.answer, dynamic=False) if compile else None
        self._graphs, self._lock = dict[tuple[torch.Size, bool], _Graph](), threading.Lock()

    @torch.inference_mode()
    def __call__(self, images: Tensor, priors: PriorBatch | None = None) -> Answers:
        if priors is not None and (self._has_graphs or self._compiled):
            priors = priors.padded(self.network.prior_count)
        if not self._has_graphs:
            return self._answer(images, priors)
        with self._lock, torch.cuda.device(images.device):
            if (key := (images.shape, priors is None)) not in self._graphs:
                pool = next((one.graph.pool() for one in self._graphs.values()), None)  # they never run at once
                self._graphs[key] = _Graph.capture(self._answer, images, priors, pool)
            return self._graphs[key].replay(images, priors)

    def _answer(self, images: Tensor, priors: PriorBatch | None) -> Answers:
        with self._hardware.autocast():
            try:
                return (self._compiled or self.network.answer)(images, priors)
            except RuntimeError as error:
                if not (self._compiled and is_compiler_failure(error)):
                    raise
            self._compiled = None
            return self.network.answer(images, priors)


@dataclass(frozen=True)
class _Graph:
    """It reads and writes the same memory on every replay."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Answers

    @classmethod
    def capture(cls, answer: Answering, images: Tensor, priors: PriorBatch | None, pool: Any) -> "_Graph":
        inputs = [tensor.clone() for tensor in (images, *(priors or ()))]
        arguments = inputs[0], None if priors is None else PriorBatch(*inputs[1:])
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                answer(*arguments)
        # Other threads may use the GPU meanwhile, for live priors.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            outputs = answer(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        return cls(graph, inputs, outputs)

    def replay(self, images: Tensor, priors: PriorBatch | None) -> Answers:
        for place, tensor in zip(self.inputs, (images, *(priors or ())), strict=True):
            place.copy_(tensor)
        self.graph.replay()
        return Answers(*(tensor.clone() for tensor in self.outputs))
