from collections import ChainMap

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_world import draw_image

from damm.configs.errors import ModelError
from damm.configs.settings import SegmenterSettings
from damm.pipeline.acceleration import _attend
from damm.pipeline.hardware import Hardware
from damm.pipeline.segmenter import Segmenter, _smallest_good_window, place_windows
from damm.pipeline.weights import find_weights

BOXES = np.array([[5, 5, 120, 70], [90, 50, 100, 62], [0, 0, 9, 7], [118, 70, 128, 80]], np.float32)
FAMILIES = [("sam", "Sam"), ("sam2", "Sam2")]


def our_masks(folder, image, min_window, prepare=lambda model: None, **options):
    hardware = Hardware(torch.device("cpu"), torch.float32)
    segmenter = Segmenter(
        find_weights(folder, "segmenter"), SegmenterSettings(min_window=min_window, **options), hardware
    )
    prepare(segmenter._model)
    embeddings = segmenter.embed([image.rotate(90, expand=True), image])
    masks = ChainMap(*segmenter.masks(embeddings, BOXES, np.ones(len(BOXES), dtype=int)))
    return [masks[row] for row in range(len(BOXES))]


def their_masks(folder, family, image, prepare=lambda model: None):
    model = getattr(transformers, f"{family}Model").from_pretrained(folder)
    prepare(model)
    processor = getattr(transformers, f"{family}Processor").from_pretrained(folder)
    inputs = processor(images=image, input_boxes=[BOXES.tolist()], return_tensors="pt")
    with torch.no_grad():
        outputs = model(inputs["pixel_values"], input_boxes=inputs["input_boxes"].float(), multimask_output=False)
    return outputs.pred_masks[0, :, 0].numpy(), outputs.iou_scores.flatten().clamp(0, 1).numpy()


@pytest.fixture
def image():
    return draw_image(np.random.default_rng(0), (128, 80))[0]


@pytest.mark.parametrize(("name", "family"), FAMILIES)
def test_full_windows_give_transformers_masks(tiny, image, name, family):
    masks, (logits, qualities) = our_masks(tiny(name), image, 64), their_masks(tiny(name), family, image)
    assert np.abs(logits[0] - logits[1]).max() > 0.01
    np.testing.assert_allclose([mask.logits for mask in masks], logits, atol=1e-4)
    np.testing.assert_allclose([mask.quality for mask in masks], qualities, atol=1e-4)
    np.testing.assert_allclose(masks[0].cell, (2, 2) if name == "sam" else (2, 1.25))


@pytest.mark.parametrize(("name", "family"), FAMILIES)
def test_a_window_is_the_right_crop_of_the_whole_mask(tiny, image, name, family):
    def deafen(model):
        """Once the prompt cannot read the image, each cell's logit depends on that cell alone."""
        model.mask_decoder.dynamic_multimask_via_stability = False
        for path, parameter in model.mask_decoder.named_parameters():
            if "token_to_image.v_proj" in path:
                parameter.data.zero_()

    masks, (logits, _) = our_masks(tiny(name), image, 8, deafen), their_masks(tiny(name), family, image, deafen)
    assert [len(mask.logits) for mask in masks] == [64, 32, 32, 32]
    for mask, whole in zip(masks, logits, strict=True):
        (x, y), side = (mask.origin / mask.cell).round().astype(int), len(mask.logits)
        np.testing.assert_allclose(mask.logits, whole[y : y + side, x : x + side], atol=1e-4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 64), min_size=4, max_size=4))
def test_a_window_holds_its_box_and_stays_on_the_grid(values):
    box = np.sort(np.reshape(values, (2, 2)), axis=0)
    (side,), (corner,) = place_windows(box.reshape(1, 4), 64, 8)
    assert side in (8, 16, 32, 64)
    assert (corner >= 0).all() and (corner + side <= 64).all()
    assert (corner <= box[0]).all() and (box[1] <= corner + side).all()


def test_a_smaller_input_gives_the_masks_of_a_model_built_for_it(tiny, image, tmp_path):
    config = transformers.Sam2Config.from_pretrained(tiny("sam2"))
    config.prompt_encoder_config.image_size = 128
    config.vision_config.backbone_feature_sizes = [[32, 32], [16, 16], [8, 8]]
    transformers.Sam2Model.from_pretrained(tiny("sam2"), config=config).save_pretrained(tmp_path)
    transformers.Sam2Processor(transformers.Sam2ImageProcessor(size={"height": 128, "width": 128})).save_pretrained(
        tmp_path
    )
    masks = our_masks(tiny("sam2"), image, 64, size=128)
    np.testing.assert_allclose([mask.logits for mask in masks], their_masks(tmp_path, "Sam2", image)[0], atol=1e-4)
    np.testing.assert_allclose(masks[0].cell, (4, 2.5))
    with pytest.raises(ModelError, match="only SAM 2"):
        our_masks(tiny("sam"), image, 64, size=128)


def test_attention_in_plain_products_is_torchs():
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 2, 2, 600, 16).bfloat16()
    expected = torch.nn.functional.scaled_dot_product_attention(2 * queries.float(), keys.float(), values.float())
    torch.testing.assert_close(_attend(2 * queries, keys, values).float(), expected, atol=0.06, rtol=0)


def test_only_the_smallest_sam_2_gets_small_windows():
    large = transformers.Sam2Config(
        vision_config={"backbone_config": transformers.Sam2HieraDetConfig(blocks_per_stage=[2, 6, 36, 4])}
    )
    configs = transformers.Sam2Config(), large, transformers.SamConfig()
    assert list(map(_smallest_good_window, configs)) == [8, 32, 32]
