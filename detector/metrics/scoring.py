"""Scores detections by a protocol given by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...configs.errors import SettingsError
from ...pipeline.datasets.records import Dataset, Split
from .coco import score_coco
from .detections import Detections
from .pooled import Pool, pool_split
from .scores import Scores
from .single_iou import score_crowdhuman, score_detrac, score_uavdt, score_voc, score_voc07
from .visdrone import score_visdrone

PROTOCOLS: dict[str, Callable[[Pool, int | None], Scores]] = {
    "coco": score_coco,
    "visdrone": score_visdrone,
    "uavdt": score_uavdt,
    "detrac": score_detrac,
    "crowdhuman": score_crowdhuman,
    "voc07": score_voc07,
    "voc": score_voc,
}

_CLASSLESS_NOTE = "The detections carry no class, so all classes are scored as one."
_AGREEMENT_NOTE = "The images are model-labelled, so these figures measure agreement with that model."


def protocol_name(dataset: Dataset, protocol: str | None) -> str:
    """The protocol to use: the one asked for, or else the dataset's own."""
    name = (protocol or dataset.protocol).strip().lower()
    if name not in PROTOCOLS:
        raise SettingsError(f"There is no protocol named {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    return name


def score(
    dataset: Dataset,
    split: Split,
    detections: Sequence[Detections],
    *,
    protocol: str | None = None,
    max_detections: int | None = None,
) -> Scores:
    """Score one Detections per image of the split, with COCO's figures beside those of any other protocol.

    `protocol` defaults to the dataset's own. `max_detections` defaults to the protocol's own cap, except that COCO's
    rises to fit the split's crowds.
    """
    name = protocol_name(dataset, protocol)
    if max_detections is not None and max_detections < 1:
        raise SettingsError(f"--max-detections is {max_detections}, but must be at least 1.")
    pool = pool_split(dataset, split, detections)
    scores = PROTOCOLS[name](pool, max_detections)
    coco = None if name == "coco" else score_coco(pool, max_detections)
    notes = [_CLASSLESS_NOTE] * (pool.classes != dataset.classes) + [_AGREEMENT_NOTE] * split.model_labelled

    def annotated(plain: Scores) -> Scores:
        title = f"Agreement with model-made labels. {plain.title}" if split.model_labelled else plain.title
        return replace(plain, title=title, notes=(*plain.notes, *notes), is_agreement=split.model_labelled)

    return replace(annotated(scores), coco=coco and annotated(coco))
