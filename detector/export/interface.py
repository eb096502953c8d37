"""What an exported file takes, gives and says about itself."""

import json

from ..checkpoint import ModelCard
from ..model.records import PriorBatch

IMAGES = "images"
PRIORS = tuple(f"prior_{name}" for name in PriorBatch._fields)
CARD_KEY = "damm"

_PREPROCESSING = {
    "orientation": "upright, by EXIF",
    "resize": "stretch to size",
    "interpolation": "bilinear, antialiased",
    "channels": "RGB",
    "layout": "NHWC",
    "dtype": "uint8",
    "normalisation": "inside the graph",
}


def input_shapes(card: ModelCard) -> dict[str, tuple[int, ...]]:
    """In the graph's order, without the batch axis."""
    (width, height), queries = card.canvas, card.settings.queries
    shapes: dict[str, tuple[int, ...]] = {IMAGES: (height, width, 3)}
    if card.priors is not None:
        rows = [(4,), (len(card.classes),), (card.embedding_width,), (queries.polygon_points, 2), (4,), (), ()]
        shapes |= {name: (queries.prior_count, *row) for name, row in zip(PRIORS, rows, strict=True)}
    return shapes


def output_names(card: ModelCard) -> list[str]:
    return ["boxes", "scores"] if card.priors is None else ["boxes", "scores", "prior_rows"]


def exported_card(card: ModelCard, with_priors: bool, budget: str | None) -> ModelCard:
    """The card of the file rather than of the run, without the paths that the run's weights came from."""
    settings = card.settings
    decoder = settings.decoder.model_copy(update={"budget": budget or settings.decoder.budget})
    settings = settings.model_copy(update={"backbone": settings.backbone.untrained(), "decoder": decoder})
    priors = card.priors.without_paths() if with_priors and card.priors else None
    thresholds = card.display_thresholds(with_priors=priors is not None)
    return card.model_copy(update={"settings": settings, "priors": priors, "thresholds": thresholds})


def metadata(card: ModelCard, precision: str) -> dict[str, str]:
    """Every value is JSON. damm itself reads only the card; the rest is for programs without damm."""
    fields = {
        "classes": card.classes,
        "category_ids": card.category_ids,
        "thresholds": card.thresholds,
        "size": card.canvas,
        "preprocessing": _PREPROCESSING,
        "box_format": "xyxy, as fractions of the image's width and height",
        "precision": precision,
        "budget": card.settings.decoder.budget,
        CARD_KEY: card.model_dump(mode="json"),
    }
    return {key: json.dumps(value) for key, value in fields.items()}
