"""The whole detector, from pixels and priors to each decoder layer's predictions."""

import torch
from torch import Tensor, nn

from ...configs.settings import ModelSettings
from .attention import KEY_WIDTH, Memory
from .backbone import Backbone
from .decoder import Decoder
from .denoising import DenoisingQueries
from .encoder import HybridEncoder
from .queries import ANCHOR_SIDE, LearnedQueries, PriorQueries, Queries, SelectedQueries
from .records import Outputs, PriorBatch, Targets


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, classes: int, embedding_width: int) -> None:
        super().__init__()
        queries, decoder = settings.queries, settings.decoder
        self.backbone = Backbone(settings.backbone)
        self.encoder = HybridEncoder(self.backbone.channels, decoder.width, settings.encoder)
        self.semantic_keys = nn.Linear(decoder.width, KEY_WIDTH, bias=False) if decoder.dual_stream else None
        self.prior_queries = PriorQueries(classes, embedding_width, queries, decoder)
        self.selected_queries = SelectedQueries(classes, queries.selected_count, decoder)
        self.learned_queries = LearnedQueries(classes, queries.learned, decoder.width) if queries.learned else None
        self.denoising_queries = DenoisingQueries(classes, decoder.width)
        self.decoder = Decoder(classes, decoder)

    def forward(
        self, images: Tensor, priors: PriorBatch | None = None, targets: Targets | None = None, denoising_pairs: int = 0
    ) -> Outputs:
        """`images` are [B, 3, H, W] RGB from 0 to 255. `targets` add training's extra outputs, and alter no other."""
        return self.decode(self.encode(images), priors, targets, denoising_pairs)

    def encode(self, images: Tensor) -> Memory:
        maps = self.encoder(self.backbone(images))
        features = torch.cat([one.flatten(2).transpose(1, 2) for one in maps], 1)
        keys = None if self.semantic_keys is None else self.semantic_keys(features).float()
        sizes = [(one.shape[3], one.shape[2]) for one in maps]
        anchors = torch.cat([_anchors(*size, level, images.device) for level, size in enumerate(sizes)])
        return Memory(features.float(), keys, torch.tensor(sizes).to(images.device, non_blocking=True), anchors)

    def decode(
        self, memory: Memory, priors: PriorBatch | None = None, targets: Targets | None = None, denoising_pairs: int = 0
    ) -> Outputs:
        selected, tokens = self.selected_queries(memory, targets)
        groups = [selected] if priors is None else [self.prior_queries(priors), selected]
        if self.learned_queries is not None:
            groups.append(self.learned_queries(memory.features.shape[0]))
        denoising = self.denoising_queries(targets, denoising_pairs) if targets and denoising_pairs else None
        layers, denoised, pool_rows = self.decoder(Queries.join(groups), memory, denoising)
        return Outputs(layers, denoised, None if denoising is None else denoising.targets, tokens, pool_rows)


def _anchors(width: int, height: int, level: int, device: torch.device) -> Tensor:
    """[H * W, 4] a cxcywh box on each cell of one map."""
    y, x = torch.meshgrid(
        *((torch.arange(side, device=device) + 0.5) / side for side in (height, width)), indexing="ij"
    )
    sides = torch.full_like(x, ANCHOR_SIDE * 2**level)
    return torch.stack([x, y, sides, sides], -1).flatten(0, 1)
