"""Our priors against the makers' own code, from a picture file and class names. `make test-reference` runs this."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torchvision.ops import box_convert
from transformers.image_transforms import get_size_with_aspect_ratio

from damm.configs.loading import load_settings
from damm.pipeline import segmenter
from damm.pipeline.datasets.images import load_image
from damm.pipeline.polygons import MaskWindow
from damm.pipeline.prior_maker import PriorMaker
from damm.pipeline.proposers import grounding_dino

CLASSES = ["car", "Traffic Light", "awning-tricycle", "e-scooter rider", "bus"]
SIZE = (1242, 307)  # wide, to be cheap; and transformers would round it to another input size than the original does
SHAPES = [(640, 480), (333, 500), (800, 800), (1920, 1080), (2048, 1024), (765, 1360)]
BOXES = np.array([[30.5, 20, 400, 290], [700, 100, 760, 140.25], [900, 0, 1242, 307], [600, 200, 612, 230]], np.float32)


def draw(size, path):
    random = np.random.default_rng(0)
    image = Image.fromarray(random.integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)).resize(size)
    for corner in random.uniform(0, size, (30, 2)):
        box = [*corner, *(corner + random.uniform(10, 150, 2))]
        ImageDraw.Draw(image).ellipse(box, fill=tuple(random.integers(0, 256, 3)))
    image.save(path, compress_level=0)


class Original:
    """One of the makers' models: its checkpoint, and its answers."""

    def __init__(self, name, folder):
        draw(SIZE, folder / "scene.png")
        np.save(folder / "boxes.npy", BOXES)
        for width, height in SHAPES if name == "shallow" else []:
            draw((width, height), folder / f"shape-{width}x{height}.png")
        script = Path(__file__).with_name("run_originals.py")
        subprocess.run([os.environ["REFERENCE_PYTHON"], script, name, folder, *CLASSES], check=True)
        self.folder, self.checkpoint = folder, str(folder / "model.pth")
        self.answers = dict(np.load(folder / "answers.npz"))
        self.image = load_image(folder / "scene.png")


@pytest.fixture
def original(request, tmp_path):
    yield Original(request.param, tmp_path)
    shutil.rmtree(tmp_path)  # hundreds of megabytes


@pytest.fixture(scope="module")
def shallow(tmp_path_factory):
    found = Original("shallow", tmp_path_factory.mktemp("shallow"))
    yield found
    shutil.rmtree(found.folder)


def prior_maker(proposer, sam="none"):
    models = {"proposer.model": proposer, "segmenter.model": sam}
    everything = {"proposer.threshold": 0, "proposer.max_priors": 900, "tiling.mode": "never"}
    exact = {"segmenter.min_window": 64, "machine.device": "cpu", "machine.precision": "float32"}
    return PriorMaker(CLASSES, load_settings(overrides=models | everything | exact))


class Disagreement(AssertionError):
    """Only a comparison raises this, so a mutation cannot pass by breaking something else."""


def assert_close(what, errors, tolerance):
    print(f"{what}: {np.max(errors):.1e} (allowed {tolerance:.0e})")
    if not np.max(errors) <= tolerance:
        raise Disagreement(f"{what} differ by {np.max(errors):.2g}, over {tolerance}")


def compare_proposals(maker, original):
    theirs, outputs = original.answers, {}
    maker.proposer._model.register_forward_hook(lambda _, __, found: outputs.update(found))
    with torch.inference_mode():
        ours = maker([original.image])[0].proposals
    boxes = (box_convert(torch.tensor(theirs["boxes"]), "cxcywh", "xyxy").numpy() * (SIZE * 2)).clip(0, SIZE * 2)
    assert len(ours) == len(boxes)
    assert theirs["scores"].std(0).min() > 0.02 and theirs["scores"].std(1).mean() > 0.02
    assert 0.01 < theirs["scores"].min() < theirs["scores"].max() < 0.99

    rows = linear_sum_assignment(cdist(ours.boxes, boxes))[1]
    assert_close("class scores", np.abs(ours.scores - theirs["scores"][rows]), 1e-4)
    assert_close("boxes, in pixels", np.abs(ours.boxes - boxes[rows]), 0.02)
    assert_close("embeddings", np.abs(ours.embeddings - theirs["embeddings"][rows]), 1e-3)  # stored as float16
    rows = linear_sum_assignment(cdist(outputs["pred_boxes"][0], theirs["boxes"]))[1]
    token_scores = outputs["logits"][0, :, : len(theirs["token_ids"])].sigmoid().numpy()
    assert_close("token scores", np.abs(token_scores - theirs["token_scores"][rows]), 1e-4)


def compare_masks(maker, original):
    theirs = original.answers
    with torch.inference_mode():
        embeddings = maker.segmenter.embed([original.image])
        passes = maker.segmenter.masks(embeddings, BOXES, np.zeros(len(BOXES), np.int64))
        windows = [window for _, window in sorted(item for one in passes for item in one.items())]
    assert len(windows) == len(BOXES)
    assert all(0.02 < mask.mean() < 0.98 for mask in theirs["masks"])

    def relative(ours, theirs):
        return np.abs(ours - theirs).mean() / theirs.std()

    assert_close(
        "image embeddings", relative(embeddings.maps[-1][0].permute(2, 0, 1).numpy(), theirs["embedding"]), 1e-4
    )
    assert_close("mask logits", relative(np.stack([one.logits for one in windows]), theirs["logits"]), 1e-4)
    assert_close("mask qualities", np.abs([one.quality for one in windows] - theirs["qualities"]), 1e-4)
    # The original interpolates twice and we do it once, which moves the edge of a mask that is all speckle.
    placed = np.stack([in_image(window) for window in windows])
    clear = np.abs(placed) > placed.std((1, 2), keepdims=True) / 2
    assert clear.mean() > 0.5
    assert_close("share of mask pixels", ((placed > 0) != theirs["masks"])[clear].mean(), 1e-3)


def in_image(window):
    """[H, W] the logits where the window's origin and cell size put it."""
    x, y = np.meshgrid(*((np.arange(SIZE[axis]) + 0.5 - window.origin[axis]) / window.cell[axis] for axis in (0, 1)))
    places = (np.stack([x, y], -1) - 0.5).astype(np.float32)
    return cv2.remap(window.logits, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize("original", ["swin_t", "swin_b"], indirect=True)
def test_grounding_dino_gives_the_originals_boxes_scores_and_embeddings(original):
    compare_proposals(prior_maker(original.checkpoint), original)


def test_pictures_of_any_shape_become_the_originals_input(shallow):
    proposer = prior_maker(shallow.checkpoint).proposer
    for width, height in SHAPES:
        name = f"shape-{width}x{height}"
        pixels = proposer._preprocess(load_image(shallow.folder / f"{name}.png"))
        np.testing.assert_allclose(pixels, shallow.answers[name], atol=1e-5)


def test_the_model_that_is_mutated_agrees_without_a_mutation(shallow):
    compare_proposals(prior_maker(shallow.checkpoint), shallow)


def change_prompt(**changes):
    def mutate(proposer, _):
        (prompt,) = proposer._prompts
        proposer._prompts = [replace(prompt, **{key: change(vars(prompt)[key]) for key, change in changes.items()})]

    return mutate


def change_positions(part, change):
    def before_bert(_, args):
        return *args[:3], change(args[3], args[0])

    def before_encoder(_, args, options):
        return args, options | {"text_position_ids": change(options["text_position_ids"], None)}

    def mutate(proposer, _):
        if part == "bert":
            proposer._model.model.text_backbone.register_forward_pre_hook(before_bert)
        else:
            proposer._model.model.encoder.register_forward_pre_hook(before_encoder, with_kwargs=True)

    return mutate


def round_as_transformers(_, monkeypatch):
    def input_size(size, shortest, longest):
        return get_size_with_aspect_ratio(size[::-1], shortest, longest)[::-1]

    monkeypatch.setattr(grounding_dino, "input_size", input_size)


DOT, COMMA = 1012, 1010
MUTATIONS = {
    "commas between classes": change_prompt(token_ids=lambda ids: ids.where(ids != DOT, COMMA)),
    "no final dot": change_prompt(
        token_ids=lambda ids: torch.cat([ids[:-2], ids[-1:]]), phrase_weights=lambda weights: weights[:-1]
    ),
    "spans one token late": change_prompt(phrase_weights=lambda weights: weights.roll(1, 0)),
    "spans of one token": change_prompt(phrase_weights=lambda weights: torch.eye(len(weights))[weights.argmax(0)].T),
    "dots at position 0": change_positions("bert", lambda positions, ids: positions * (ids != DOT)),
    "no positions in the encoder": change_positions("encoder", lambda positions, _: positions * 0),
    "transformers' input size": round_as_transformers,
    "bicubic resizing": lambda _, patch: patch.setattr(grounding_dino, "_FILTER", Image.Resampling.BICUBIC),
    "another mean": lambda proposer, patch: patch.setattr(proposer.processor, "image_mean", (0.48, 0.46, 0.41)),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_wrong_prompt_span_or_preprocessing_is_caught(shallow, mutation, monkeypatch):
    maker = prior_maker(shallow.checkpoint)
    MUTATIONS[mutation](maker.proposer, monkeypatch)
    with pytest.raises(Disagreement):
        compare_proposals(maker, shallow)


@pytest.mark.parametrize("original", ["vit_b", "vit_h"], indirect=True)
def test_sam_gives_the_originals_embeddings_and_masks(original, shallow):
    compare_masks(prior_maker(shallow.checkpoint, original.checkpoint), original)


@pytest.mark.parametrize("original", ["vit_l"], indirect=True)
def test_sam_agrees_until_its_preprocessing_boxes_or_placing_are_wrong(original, shallow, monkeypatch):
    maker = prior_maker(shallow.checkpoint, original.checkpoint)
    compare_masks(maker, original)
    masks = maker.segmenter.masks
    for owner, name, wrong in [
        (maker.segmenter._processor, "resample", Image.Resampling.BICUBIC),
        (maker.segmenter, "masks", lambda embeddings, boxes, owners: masks(embeddings, boxes + 2, owners)),
        (segmenter, "MaskWindow", lambda logits, origin, cell, *rest: MaskWindow(logits, origin + cell, cell, *rest)),
    ]:
        with monkeypatch.context() as patch, pytest.raises(Disagreement):
            patch.setattr(owner, name, wrong)
            compare_masks(maker, original)
