import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from damm.cache import Proposals
from damm.configs.settings import ProposerSettings, TilingSettings
from damm.pipeline.hardware import Hardware
from damm.pipeline.proposers.base import Candidates, Proposer
from damm.pipeline.tiling import merge, place_tiles, propose


class BlobProposer(Proposer):
    """Finds white blobs, but only as many as it has queries, and only those large enough at its input size."""

    def __init__(self, queries=20, side=256, largest=1.0, **options):
        super().__init__({"blob": ["blob"]}, ProposerSettings(**options), Hardware(torch.device("cpu"), torch.float32))
        self.queries, self.largest, self.passes = queries, largest, 0
        self.processor = lambda images, **_: {
            "pixel_values": torch.tensor(np.array(images.resize((side, side)))).permute(2, 0, 1)[None]
        }

    def candidates(self, pixels):
        self.passes += 1
        stats = cv2.connectedComponentsWithStats((pixels[0, 0].numpy() > 127).view(np.uint8))[2][1:]
        xywh = torch.tensor(stats[stats[:, 2:4].min(1) >= 5][: self.queries, :4]) / pixels.shape[-1]
        boxes, scores = torch.zeros(self.queries, 4), torch.zeros(self.queries, 1)
        boxes[: len(xywh)], scores[: len(xywh)] = torch.cat([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:]], 1), 0.9
        return [Candidates(boxes, scores, boxes, scores[:, 0])]


def scene(size, boxes):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    return Image.fromarray(pixels)


def assert_same_boxes(found, expected, tolerance):
    distances = np.abs(found[:, None] - np.array(expected)).max(2)
    assert len(found) == len(expected)
    assert sorted(distances.argmin(1)) == list(range(len(expected))) and distances.min(1).max() <= tolerance


def test_a_large_image_gives_one_box_for_each_object_in_whole_image_pixels():
    tiles = place_tiles((900, 600), 256, TilingSettings())
    seam = int(tiles[0, 2])
    boxes = [
        (seam - 90, 40, seam + 40, 48),  # across a seam, longer than the overlap, and too thin for the whole image
        (seam - 12, 100, seam - 2, 110),  # two neighbours at the seam
        (seam + 2, 100, seam + 12, 110),
        (100, 260, 800, 560),  # larger than a tile
        (890, 590, 900, 600),  # at the image's own edge, which is no seam
    ]
    image = scene((900, 600), boxes)
    assert len(propose(BlobProposer(), [image], TilingSettings(mode="never"))[0]) == 1
    (found,) = propose(BlobProposer(), [image], TilingSettings())
    assert_same_boxes(found.boxes, boxes, 3)
    assert sorted(found.scores[:, 0]) == pytest.approx([0.45, 0.9, 0.9, 0.9, 0.9])


def test_pieces_are_joined_across_several_seams():
    boxes = [(20, 50, 880, 58), (30, 100, 38, 590)]
    assert_same_boxes(propose(BlobProposer(), [scene((900, 600), boxes)], TilingSettings())[0].boxes, boxes, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_crowd_that_takes_every_query_is_tiled_and_found_whole(seed):
    corners = np.random.default_rng(seed).integers(0, 20, (36, 2)) + 42 * np.indices((6, 6)).reshape(2, -1).T
    boxes = np.hstack([corners, corners + 18])
    (found,) = propose(BlobProposer(), [scene((256, 256), boxes)], TilingSettings())
    assert_same_boxes(found.boxes, boxes, 1)
    assert len(propose(BlobProposer(max_priors=25), [scene((256, 256), boxes)], TilingSettings())[0]) == 25


@pytest.mark.parametrize(("mode", "passes"), [("auto", 1), ("never", 1), ("always", 5)])
def test_a_small_sparse_image_takes_one_pass_unless_told_otherwise(mode, passes):
    proposer, boxes = BlobProposer(), [(10, 10, 60, 60)]
    assert_same_boxes(propose(proposer, [scene((300, 300), boxes)], TilingSettings(mode=mode))[0].boxes, boxes, 1)
    assert proposer.passes == passes


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 600)])
def test_an_empty_image_of_any_shape_has_no_proposals(size):
    (found,) = propose(BlobProposer(), [scene(size, [])], TilingSettings(mode="always"))
    assert (found.boxes.shape, found.scores.shape, found.scores.dtype) == ((0, 4), (0, 1), np.float32)


def test_a_rider_and_a_bicycle_in_one_box_both_survive_with_their_own_embeddings():
    def seen(shift):
        boxes = np.array([[10, 10, 40, 60]] * 2, np.float32) + shift
        return Proposals(boxes, np.array([[0.9, 0.1], [0, 0.8]], np.float32), np.array([[1], [2]], np.float16))

    found = merge(seen(0), [seen(1), seen(0)[:0]], np.array([[0, 0, 120, 100], [80, 0, 200, 100]]), ProposerSettings())
    assert found.embeddings.tolist() == [[1], [2]]
    assert found.boxes.tolist() == [[11, 11, 41, 61]] * 2  # the closer look's


def test_a_box_that_a_closer_look_does_not_find_ranks_lower():
    boxes = np.array([[10, 10, 40, 60], [10, 10, 190, 90], [50, 10, 60, 20]], np.float32)  # the second fits in no tile
    whole = Proposals(boxes, np.array([[0.9], [0.6], [0.08]], np.float32), np.zeros((3, 1), np.float16))
    found = merge(whole, [whole[:0]] * 2, np.array([[0, 0, 120, 100], [80, 0, 200, 100]]), ProposerSettings())
    assert found.scores[:, 0] == pytest.approx([0.6, 0.45])
    assert found.boxes.tolist() == boxes[[1, 0]].tolist()


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 9000), st.integers(1, 9000), st.floats(0.05, 0.5), st.integers(2, 100))
def test_tiles_cover_the_image_with_their_overlap(width, height, overlap, most):
    tiles = place_tiles((width, height), 800, TilingSettings(overlap=overlap, max_tiles=most))
    assert len(tiles) <= most and len(np.unique(tiles[:, 2:] - tiles[:, :2], axis=0)) == 1
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(tiles[:, axis::2], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends[:-1] - starts[1:] >= max(0, overlap * (ends[0] - starts[0]) - 1)).all()
