"""What goes into the network and what comes out. Boxes are cxcywh fractions of the canvas unless named otherwise."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class PriorBatch(NamedTuple):
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N, C]
    embeddings: Tensor  # [B, N, E]
    outlines: Tensor  # [B, N, K, 2] the polygon as K points, in fractions of the canvas
    extents: Tensor  # [B, N, 4] the polygon's xyxy bounds, which K points could miss
    qualities: Tensor  # [B, N] zero for a fallback polygon
    valid: Tensor  # [B, N] false for padding

    def padded(self, rows: int) -> Self:
        """With exactly so many rows, for a graph whose shapes are fixed. The filling repeats the first row."""
        places = torch.arange(rows, device=self.valid.device)
        is_own = places < self.valid.shape[1]
        *columns, valid = (column.index_select(1, places * is_own) for column in self)
        return self._make([*columns, valid & is_own])


class Targets(NamedTuple):
    boxes: Tensor  # [B, M, 4]
    class_ids: Tensor  # [B, M]
    valid: Tensor  # [B, M] false for padding, which comes last
    ignored_xyxy: Tensor  # [B, I, 4] areas that are neither object nor background
    ignored_classes: Tensor  # [B, I, C] the classes that each area excuses; none for padding
    seeds: Tensor  # [B] decide all that is random in training on each canvas


class QueryKind:
    """Plain numbers, as torch.compile takes the comparison of a tensor with an enum for a constant."""

    PADDING = 0
    PRIOR = 1
    SELECTED = 2
    LEARNED = 3
    DENOISING = 4


class Predictions(NamedTuple):
    logits: Tensor  # [B, Q, C]
    boxes: Tensor  # [B, Q, 4]
    kinds: Tensor  # [B, Q] QueryKind

    @classmethod
    def join(cls, groups: list[Self]) -> Self:
        return cls(*(torch.cat(columns, 1) for columns in zip(*groups, strict=True)))


class TokenPredictions(NamedTuple):
    """The encoder's own guesses, for training."""

    logits: Tensor  # [B, T, C] for every token
    centres: Tensor  # [T, 2] where the tokens lie
    owners: Tensor  # [B, M] the token that answers for each target
    boxes: Tensor  # [B, M, 4] those tokens' boxes
    selected: Predictions  # of the tokens that became queries


class Outputs(NamedTuple):
    layers: list[Predictions]  # one per decoder layer that ran, each with the queries that reached it
    denoised: list[Predictions]  # likewise, and only in training
    denoising_targets: Tensor | None  # [B, 2 * pairs] the target that each should find, or -1
    tokens: TokenPredictions | None
    pool_rows: list[Tensor]  # [B, Q] for each layer: where its queries stood in the first layer
    final: Predictions  # the detections: the last layer's, with those that a drop after it removes as padding
    unaided: list[Predictions]  # in training: the `layers` of a second pass, without the priors


class Answers(NamedTuple):
    xyxy: Tensor  # [B, Q, 4] fractions of the canvas
    logits: Tensor  # [B, Q, C] minus infinity for padding
    prior_rows: Tensor  # [B, Q] the row of the PriorBatch that each query began as, or -1
