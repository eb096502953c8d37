"""A function of tensors, recorded once for each set of shapes and then replayed without Python."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_WARM_UP_RUNS = 3  # libraries choose kernels and make workspaces on first use, which a recording forbids


class _Recording(NamedTuple):
    """It reads and writes the same memory on every replay."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Sequence[Tensor]


class Graphs:
    """The function must neither read from the device nor copy to it."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._device, self._lock = function, device, threading.Lock()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        # They never run at once, so they can share memory, for which they must also share a stream.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        with self._lock, torch.cuda.device(self._device):
            if (shapes := tuple(one.shape for one in inputs)) not in self._recordings:
                self._recordings[shapes] = self._record([one.clone() for one in inputs])
            graph, places, outputs = self._recordings[shapes]
            for place, tensor in zip(places, inputs, strict=True):
                place.copy_(tensor)
            graph.replay()
            return [one.clone() for one in outputs]

    def _record(self, inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_RUNS):
                self._function(*inputs)
        # Other threads may use the GPU meanwhile, for live priors.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return _Recording(graph, inputs, outputs)
