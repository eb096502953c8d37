"""What a network costs: parameters, FLOPs and time for each part, and the live queries in each layer."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms.functional import pil_to_tensor

from ..configs.settings import MachineSettings
from ..pipeline.hardware import explaining_memory, find_hardware
from .checkpoint import Model
from .engine import ready_to_answer
from .model.boxes import to_xyxy
from .model.network import Network
from .model.records import Outputs, PriorBatch, QueryKind

_WARM_UP_RUNS = 2

# PyTorch counts convolutions and matrix products. Each formula gets the arguments' shapes.
_FORMULAS: dict[Any, Callable[..., int]] = {
    torch.ops.aten._embedding_bag: (_bags := lambda table, rows, *_, **__: 2 * math.prod(rows) * table[1]),
    torch.ops.aten._embedding_bag_forward_only: _bags,
    # Four cells make a sample, which is then weighted.
    torch.ops.aten.grid_sampler_2d: lambda *_, out_shape, **__: 2 * (4 + 1) * math.prod(out_shape),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda query, key, value, *_, **__: 2 * math.prod(query[:3]) * key[2] * (query[3] + value[3])
    ),
}


@dataclass(frozen=True)
class Cost:
    parameters: int
    gflops: float  # for one image
    latency_ms: float  # for the whole batch


@dataclass(frozen=True)
class Profile:
    total: Cost
    parts: dict[str, Cost]
    live_queries: list[int]  # in each decoder layer
    device: str

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields.pop("total") | fields


def flop_counter() -> FlopCounterMode:
    """Two FLOPs for each multiply-add of convolutions, matrix products, attention and sampling."""
    return FlopCounterMode(display=False, custom_mapping=_FORMULAS)


def clock(device: torch.device) -> float:
    """Milliseconds, once the device has done its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return 1000 * time.perf_counter()


@torch.no_grad()
def profile(
    model: Model,
    size: tuple[int, int] = (640, 640),
    batch: int = 1,
    priors: int = 0,
    image: Image | None = None,
    runs: int = 5,
    machine: MachineSettings | None = None,
) -> Profile:
    """On `image` or on noise, with `priors` made-up priors. Times are medians, fused and in float32 as in `detect`."""
    device = find_hardware(machine or MachineSettings()).device
    network = model.network.to(device, memory_format=torch.channels_last).eval()  # pyright: ignore
    fused = ready_to_answer(network, device)
    random = torch.Generator().manual_seed(0)
    noise = torch.randint(256, (3, size[1], size[0]), dtype=torch.uint8, generator=random)
    pixels = (noise if image is None else pil_to_tensor(image.resize(size))).expand(batch, -1, -1, -1)
    pixels = pixels.to(device, memory_format=torch.channels_last)
    given = made_up_priors(model, batch, priors, random, device) if priors else None

    flops: dict[str, float] = {}
    times: list[list[float]] = []
    with explaining_memory("Lower --batch or --size."):
        network.backbone.check(size)
        with flop_counter() as counter:
            results = {}
            for name, results[name] in _run_parts(network, pixels, given):
                flops[name] = counter.get_total_flops() - sum(flops.values())
        for _ in range(_WARM_UP_RUNS + runs):
            times.append([clock(device), *(clock(device) for _ in _run_parts(fused, pixels, given))])

    spans = torch.tensor(times[_WARM_UP_RUNS:], dtype=torch.float64).diff().T.tolist()
    parts = {
        name: Cost(_parameters(modules), flops[name] / batch / 1e9, statistics.median(span))
        for (name, modules), span in zip(_modules(network).items(), spans, strict=True)
    }
    total = Cost(*map(sum, zip(*(vars(part).values() for part in parts.values()), strict=True)))
    outputs: Outputs = results["decoder"]
    live = [int((layer.kinds[0] != QueryKind.PADDING).sum()) for layer in outputs.layers]
    return Profile(total, parts, live, str(device))


def _run_parts(network: Network, pixels: Tensor, priors: PriorBatch | None) -> Iterator[tuple[str, Any]]:
    """`Network.forward`, with a pause after each part."""
    yield "backbone", (maps := network.backbone(pixels))
    yield "encoder", (memory := network.add_keys(network.encoder(maps)))
    yield "queries", (queries := network.pool(network.own_queries(memory)[0], priors))
    yield "decoder", network.decoder(queries, memory, network.budget)


def _modules(network: Network) -> dict[str, list[nn.Module | None]]:
    return {
        "backbone": [network.backbone],
        "encoder": [network.encoder, network.semantic_keys],
        "queries": [module for name, module in network.named_children() if name.endswith("_queries")],
        "decoder": [network.decoder],
    }


def _parameters(modules: list[nn.Module | None]) -> int:
    return sum(parameter.numel() for module in modules if module is not None for parameter in module.parameters())


def made_up_priors(model: Model, batch: int, count: int, random: torch.Generator, device: torch.device) -> PriorBatch:
    card, queries = model.card, model.card.settings.queries
    count = min(count, queries.prior_count)

    def draw(*shape: int) -> Tensor:
        return torch.rand(count, *shape, generator=random).to(device).expand(batch, count, *shape)

    boxes = torch.cat([0.1 + 0.8 * draw(2), 0.02 + 0.18 * draw(2)], -1)
    outlines = boxes[:, :, None, :2] + (draw(queries.polygon_points, 2) - 0.5) * boxes[:, :, None, 2:]
    scores, embeddings = draw(len(card.classes)), draw(card.embedding_width)
    return PriorBatch(boxes, scores, embeddings, outlines, to_xyxy(boxes), draw(), draw() >= 0)
