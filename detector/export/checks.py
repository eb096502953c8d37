"""Whether an exported graph answers as PyTorch does."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from skimage import data
from torch import Tensor, nn

from ...configs.errors import ModelError
from ...pipeline.datasets import Dataset, Kind, Labels, Split
from ..checkpoint import Model
from ..metrics import Detections, score
from ..model.network import Network
from ..model.records import Answers
from ..profiling import made_up_priors
from .precision import FLOAT16_MAX
from .runtime import OnnxModel

_SHARE_OF_QUERIES = 0.75  # must match; rounding can swap a few that tie at the edge of a top-k


class Trial:
    """Three photographs in one batch, with many priors, one and none, and then a white image alone."""

    @torch.no_grad()
    def __init__(self, model: Model) -> None:
        card, photographs = model.card, (data.astronaut(), data.coffee(), data.chelsea())
        pixels = np.stack([np.asarray(Image.fromarray(one).resize(card.canvas)) for one in photographs])
        self._images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        self._white, self._priors = torch.full_like(self._images[:1], 255), None
        if card.priors is not None:
            count = card.settings.queries.prior_count
            priors = made_up_priors(model, len(pixels), count, torch.Generator().manual_seed(0), self._images.device)
            self._priors = priors._replace(valid=torch.arange(count) < torch.tensor([[count], [1], [0]]))
        self._expected = model.network.answer(self._images, self._priors)

    def check(self, exported: OnnxModel, tolerance: float) -> float:
        """The worst image's `difference` from PyTorch. Raises a ModelError if that is above `tolerance`."""
        found, on_white = exported.answer(self._images, self._priors), exported.answer(self._white)
        if not all(one.xyxy.isfinite().all() and not one.logits.isnan().any() for one in (found, on_white)):
            raise ModelError(f"Nothing was written: {exported.name} gives NaN. Check the model with `damm eval`.")
        worst = max(difference(self._expected, found, image) for image in range(len(self._images)))
        if worst > tolerance:
            raise ModelError(
                f"Nothing was written: {exported.name} differs from PyTorch by {worst:.2g}, and may by {tolerance:g}. "
                "Give a higher --precision, or if it is fp32 already, upgrade torch, onnxscript and onnxruntime."
            )
        return worst

    @torch.no_grad()
    def check_float16_range(self, fused: Network) -> None:
        """`check` would not show an overflow, as onnxruntime on a processor widens most float16 operators."""
        peaks: list[float] = []
        layers = [one for one in fused.modules() if isinstance(one, nn.Conv2d | nn.Linear)]
        hooks = [one.register_forward_hook(lambda _, __, maps: peaks.append(maps.abs().max().item())) for one in layers]
        fused.encode(torch.cat([self._images, self._white]))
        for hook in hooks:
            hook.remove()
        if max(peaks) > FLOAT16_MAX / 2:  # leaves room for a residual sum
            raise ModelError(f"This model's features reach {max(peaks):.0f}, too much for fp16. Give --precision fp32.")


def difference(first: Answers, second: Answers, image: int) -> float:
    """How far apart the corners and scores of most queries are, whatever their order."""

    def live_queries(answers: Answers) -> Tensor:
        logits = answers.logits[image]
        return torch.cat([answers.xyxy[image], logits.sigmoid()], 1)[logits.amax(1) > -math.inf]

    distances = torch.cdist(live_queries(first), live_queries(second), p=math.inf)
    if not distances.numel():
        return math.inf
    return max(distances.amin(axis).quantile(_SHARE_OF_QUERIES, interpolation="lower").item() for axis in (0, 1))


def agreement(
    dataset: Dataset,
    split: Split,
    reference: Sequence[Detections],
    found: list[Detections],
    thresholds: Sequence[float],
) -> float | None:
    """COCO's AP of `found`, with the `reference` detections that reach their thresholds in place of labels."""
    shown = [one[one.scores >= np.take(thresholds, one.class_ids)] for one in reference]
    boxes, class_ids = np.concatenate([one.boxes for one in shown]), np.concatenate([one.class_ids for one in shown])
    labels = Labels.of(boxes, class_ids, [Kind.OBJECT] * len(boxes))
    labelled = replace(split, labels=labels, offsets=np.cumsum([0, *map(len, shown)]), labelled=True)
    return score(dataset, labelled, found, protocol="coco").figures["AP"]
