"""The whole detector, from pixels and priors to each decoder layer's predictions."""

import math

from torch import Tensor, nn

from ...configs.settings import ModelSettings
from ...configs.settings.budget import TRAINED, Budget
from .attention import KEY_WIDTH
from .backbone import Backbone
from .boxes import to_xyxy
from .decoder import Decoder
from .deformable_encoder import DeformableEncoder
from .denoising import DenoisingQueries
from .encoder import HybridEncoder
from .layers import Linear
from .queries import LearnedQueries, PriorQueries, Queries, SelectedQueries, share_places
from .records import Answers, Outputs, PriorBatch, QueryKind, Targets, TokenPredictions
from .tokens import Memory

_ENCODERS = {"hybrid": HybridEncoder, "deformable": DeformableEncoder}


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, classes: int, embedding_width: int) -> None:
        super().__init__()
        queries, decoder = settings.queries, settings.decoder
        self.prior_count, self._yielding = queries.prior_count, queries.yielding
        self._trained_budget, self.inference_budget = map(decoder.read_budget, (TRAINED, decoder.budget))
        self.backbone = Backbone(settings.backbone, settings.input.size)
        self.encoder = _ENCODERS[settings.encoder.kind](self.backbone.channels, decoder.width, settings.encoder)
        has_keys = decoder.dual_stream and decoder.attention == "sampled"
        self.semantic_keys = Linear(decoder.width, KEY_WIDTH, bias=False) if has_keys else None
        self.prior_queries = PriorQueries(classes, embedding_width, queries, decoder) if queries.use_priors else None
        self.selected_queries = SelectedQueries(classes, queries, decoder) if queries.selected_count else None
        self.learned_queries = LearnedQueries(classes, queries, decoder.width) if queries.learned else None
        self.denoising_queries = DenoisingQueries(classes, decoder.width)
        self.decoder = Decoder(classes, decoder, queries)

    @property
    def budget(self) -> Budget:
        return self._trained_budget if self.training else self.inference_budget

    def forward(
        self, images: Tensor, priors: PriorBatch | None = None, targets: Targets | None = None, denoising_pairs: int = 0
    ) -> Outputs:
        """`images` are [B, 3, H, W] RGB from 0 to 255. `targets` add training's outputs; no label reaches others."""
        return self.decode(self.encode(images), priors, targets, denoising_pairs)

    def answer(self, images: Tensor, priors: PriorBatch | None = None) -> Answers:
        """The last word of `forward`, which is all that prediction and export need."""
        outputs = self(images, priors)
        logits, boxes, kinds = outputs.final
        return Answers(
            to_xyxy(boxes).clamp(0, 1),
            logits.masked_fill((kinds == QueryKind.PADDING)[..., None], -math.inf),
            outputs.pool_rows[-1].masked_fill(kinds != QueryKind.PRIOR, -1),  # priors stand first in the pool
        )

    def encode(self, images: Tensor) -> Memory:
        return self.add_keys(self.encoder(self.backbone(images)))

    def add_keys(self, memory: Memory) -> Memory:
        keys = None if self.semantic_keys is None else self.semantic_keys(memory.features).float()
        # Built anew, here and in `decode`, as torch 2.11 cannot compile a function that returns a `_replace`d record.
        return Memory(memory.features if self.training else memory.features.float(), keys, memory.sizes, memory.anchors)

    def decode(
        self,
        memory: Memory,
        priors: PriorBatch | None = None,
        targets: Targets | None = None,
        denoising_pairs: int = 0,
        both_ways: bool = False,
    ) -> Outputs:
        """With `both_ways`, a network that takes priors also decodes without them."""
        own, tokens = self.own_queries(memory, targets)
        denoising = self.denoising_queries(targets, denoising_pairs) if targets and denoising_pairs else None
        found = self.decoder(self.pool(own, priors, targets), memory, self.budget, denoising)
        twice = both_ways and self.prior_queries is not None
        unaided = self.decoder(self.pool(own, None), memory, self.budget).layers if twice else []
        return Outputs(
            found.layers, found.denoised, found.denoising_targets, tokens, found.pool_rows, found.final, unaided
        )

    def own_queries(
        self, memory: Memory, targets: Targets | None = None
    ) -> tuple[list[Queries], TokenPredictions | None]:
        """Those that need no prior: the selected, then the learned."""
        groups, tokens = [], None
        if self.selected_queries is not None:
            selected, tokens = self.selected_queries(memory, self.budget.start, targets)
            groups.append(selected)
        if self.learned_queries is not None:
            groups.append(self.learned_queries(memory.features.shape[0]))
        return groups, tokens

    def pool(self, own: list[Queries], priors: PriorBatch | None, targets: Targets | None = None) -> Queries:
        """The first layer's queries (DAMM Eq. 4): the priors, which come best first, then the network's `own`."""
        if priors is None or self.prior_queries is None:
            return Queries.join(own)
        if (share := self.budget.start) < 1:
            priors = PriorBatch(*(column[:, : math.ceil(share * self.prior_count)] for column in priors))
        queries = self.prior_queries(priors, targets.seeds if targets else None)
        yielding = 0 if self.selected_queries is None else self._yielding
        return Queries.join([share_places(queries, own[0], yielding), *own[1:]])
