"""Full-size models with random weights, for machines that can download none. They cost what the real ones do."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import transformers as hf
from numpy.typing import NDArray

_SPECIAL_TOKENS = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}


def write_models(folder: Path, phrases: Sequence[str]) -> tuple[str, str, str]:
    """The folders of Grounding DINO tiny, SAM 2.1 tiny and SAM ViT-B, which are transformers' default configs."""
    words = sorted({word for phrase in phrases for word in phrase.lower().replace("-", " - ").split()})
    tokens = [_SPECIAL_TOKENS.get(index, f"[unused{index}]") for index in range(1030)] + words
    tokenizer = hf.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    parts = {
        "grounding-dino": (
            hf.GroundingDinoForObjectDetection(hf.GroundingDinoConfig()),
            hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(), tokenizer),
        ),
        "sam2": (hf.Sam2Model(hf.Sam2Config()), hf.Sam2Processor(hf.Sam2ImageProcessor())),
        "sam": (hf.SamModel(hf.SamConfig()), hf.SamProcessor(hf.SamImageProcessor())),
    }
    for name, (model, processor) in parts.items():
        model.save_pretrained(folder / name)
        processor.save_pretrained(folder / name)
    return str(folder / "grounding-dino"), str(folder / "sam2"), str(folder / "sam")


def street_boxes(size: tuple[int, int], count: int = 50) -> NDArray[np.float32]:
    """[N, 4] xyxy, from 1% to 25% of the image across. A random proposer's own boxes would all be one size."""
    random = np.random.default_rng(0)
    sides = np.exp(random.uniform(np.log(0.01), np.log(0.25), (count, 1))) * random.uniform(0.6, 1.4, (count, 2))
    corners = random.uniform(0, 1 - sides)
    return (np.hstack([corners, corners + sides]) * np.tile(size, 2)).astype(np.float32)
