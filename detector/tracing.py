"""From the network's outputs to the traces that the viewer shows."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..pipeline.cached_split import CachedSplit, image_keys
from ..pipeline.datasets import Split
from .model.boxes import to_xyxy
from .model.records import Outputs, Predictions, QueryKind
from .team import Team
from .traces import QUERY_KINDS, WITH_PRIORS, WITHOUT_PRIORS, Trace, write_traces

log = logging.getLogger(__name__)


class Recorder:
    """Gathers a split's traces while `detect` runs."""

    def __init__(self, images: CachedSplit | Split) -> None:
        is_cached = isinstance(images, CachedSplit)
        self._keys = images.keys.astype(str).tolist() if is_cached else image_keys(images.paths, images.name)
        self._traces: dict[str, dict[str, Trace]] = defaultdict(dict)

    def add(self, indices: Sequence[int], outputs: Outputs, cap: int, with_priors: bool) -> None:
        keys = (self._keys[index] for index in indices)
        self._traces[WITH_PRIORS if with_priors else WITHOUT_PRIORS].update(zip(keys, trace(outputs, cap), strict=True))

    def pool(self, team: Team) -> None:
        """Leaves all ranks' traces with the first, which alone stores them."""
        shares, self._traces = team.collect(self._traces), defaultdict(dict)
        for share in shares if team.is_first else ():
            for mode, traces in share.items():
                self._traces[mode] |= traces

    def store(self, run: Path) -> None:
        """The scores are worth having even if the run's folder is read-only."""
        try:
            for mode, traces in self._traces.items():
                write_traces(run, mode, traces)
        except OSError as error:
            log.warning("Nothing was stored for `damm inspect --model`, as %s cannot be written (%s).", run, error)


def best_pairs(predictions: Predictions, cap: int) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    """[B, N] the scores, rows and classes of each image's `cap` best pairs of query and class. Padding scores 0."""
    logits, _, kinds = predictions
    best = logits.masked_fill((kinds == QueryKind.PADDING)[..., None], -torch.inf).flatten(1)
    best = best.topk(min(cap, best.shape[1]), dim=1)
    rows, class_ids = np.divmod(best.indices.cpu().numpy(), logits.shape[2])
    # float64 keeps confident scores apart, which a float32 sigmoid would round together.
    return best.values.cpu().double().sigmoid().numpy(), rows, class_ids


def trace(outputs: Outputs, cap: int) -> list[Trace]:
    """One for each image of the batch."""
    widths = [layer.kinds.shape[1] for layer in outputs.layers]
    logits, boxes, kinds = Predictions.join(outputs.layers)  # [B, S, ...]
    best = logits.max(-1)
    columns = (kinds, torch.cat(outputs.pool_rows, 1), to_xyxy(boxes).clamp(0, 1), best.values.sigmoid(), best.indices)
    layer_of, last_start = np.repeat(np.arange(len(widths)), widths), sum(widths[:-1])
    kind_numbers = np.zeros(QueryKind.DENOISING, np.uint8)
    kind_numbers[[getattr(QueryKind, name.upper()) for name in QUERY_KINDS]] = range(len(QUERY_KINDS))

    traces = []
    batch = (*(column.cpu().numpy() for column in columns), *best_pairs(outputs.final, cap))
    for kinds, pool_rows, boxes, scores, class_ids, found_scores, found_rows, found_classes in zip(*batch, strict=True):
        live, is_found = kinds != QueryKind.PADDING, found_scores > 0
        numbers = live.cumsum(dtype=np.int32) - 1  # among the live steps, whose first are the queries themselves
        traces.append(
            Trace(
                kinds=kind_numbers[kinds[live & (layer_of == 0)]],
                layer_sizes=np.bincount(layer_of[live], minlength=len(widths)).astype(np.int32),
                step_queries=numbers[pool_rows[live]],
                step_boxes=boxes[live],
                step_scores=scores[live].astype(np.float16),
                step_classes=class_ids[live].astype(np.int16),
                found_steps=numbers[last_start + found_rows[is_found]],
                found_scores=found_scores[is_found],
                found_classes=found_classes[is_found].astype(np.int16),
            )
        )
    return traces
