import json

import numpy as np
import pytest
import shapely
from dataset_files import HEIGHT, WIDTH, cityscapes_json, rectangle, write_cityscapes, write_image, write_text
from PIL import Image, ImageOps
from pycocotools import mask as rle

from damm.configs.errors import DatasetError
from damm.pipeline.datasets import open_dataset
from damm.pipeline.datasets.masks import read_masks

TRIANGLE = [10, 10, 50, 10, 10, 30]


def pixels_of(shape, size=(WIDTH, HEIGHT)):
    return shapely.contains_xy(shape, *np.meshgrid(*(np.arange(side) + 0.5 for side in size)))


def random_mask(seed):
    """Blobs with holes, which reach the edges, so that runs go on from one column into the next."""
    cells = np.random.default_rng(seed).integers(256, size=(5, 9), dtype=np.uint8)
    return np.asarray(Image.fromarray(cells).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)) > 110


def compressed(mask):
    encoded = rle.encode(np.asfortranarray(mask.astype(np.uint8)))
    return encoded | {"counts": encoded["counts"].decode()}


def coco_split(root, segmentations, category_ids=None, classes=None, **image_options):
    write_image(root / "val/1.jpg", **image_options)
    annotations = [
        {"image_id": 1, "category_id": category_id, "bbox": [10, 10, 40, 20], "segmentation": segmentation}
        for segmentation, category_id in zip(segmentations, category_ids or [1] * len(segmentations), strict=True)
    ]
    images = [{"id": 1, "file_name": "1.jpg", "width": WIDTH, "height": HEIGHT}]
    categories = [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}]
    write_text(root / "val.json", json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return open_dataset(root, classes=classes, masks=True).split("val")


def test_run_lengths_give_the_pixels_that_pycocotools_encoded(tmp_path):
    masks = [*map(random_mask, range(4)), np.ones((HEIGHT, WIDTH), bool)]
    edges = np.flatnonzero(np.diff(masks[0].T.ravel(), prepend=False))
    listed = {"size": [HEIGHT, WIDTH], "counts": np.diff(edges, prepend=0, append=masks[0].size).tolist()}
    assert (rle.decode(rle.frPyObjects(listed, HEIGHT, WIDTH)) == masks[0]).all()
    shapes = read_masks(coco_split(tmp_path, [*map(compressed, masks), listed]), 0)
    for shape, mask in zip(shapes, [*masks, masks[0]], strict=True):
        assert (pixels_of(shape) == mask).all() and shape.area == mask.sum()


def test_polygons_may_be_several_bare_or_tangled(tmp_path):
    parts, bow_tie = [TRIANGLE, [100, 20, 150, 20, 150, 70, 100, 70], [1, 1]], [0, 0, 20, 20, 20, 0, 0, 20]
    shapes = read_masks(coco_split(tmp_path, [parts, TRIANGLE, [bow_tie]]), 0)
    assert shapely.area(shapes).tolist() == [2900, 400, 200]
    drawn = rle.decode(rle.merge(rle.frPyObjects(parts[:2], HEIGHT, WIDTH))).astype(bool)
    assert (pixels_of(shapes[0]) != drawn).sum() < 20


def test_an_unusable_mask_is_none_and_its_box_stays(tmp_path):
    size = {"size": [HEIGHT, WIDTH]}
    faulty = [None, [], [[]], "mask", [[1, 2, 3, 4, 5, 6, 7]], [[0, 0, 5, 5, 9, 9]], [[0, 0, 1e300, 0, 5, 5]], [1, [2]]]
    faulty += [size | {"counts": counts} for counts in ([], [5, -2], [0, 10**9], [10**30], "o" * 99, "é")]
    faulty.append({"size": [7, 7], "counts": [1, 9]})
    assert read_masks(coco_split(tmp_path, faulty), 0).tolist() == [None] * len(faulty)


def test_masks_follow_their_labels_through_a_choice_of_classes_and_rows(tmp_path):
    squares = [[[0, 0, side, 0, side, side, 0, side]] for side in (1, 2, 3, 4)]
    split = coco_split(tmp_path, squares, [2, 1, 2, 2], ["bus"]).take(np.array([0, 0]))
    assert shapely.area(read_masks(split, 1)).tolist() == [1, 9, 16]
    assert shapely.area(read_masks(split, 1, np.array([2, 0]))).tolist() == [16, 1]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mask_on_the_stored_pixels_is_turned_with_its_image(tmp_path, orientation):
    exif, mask = Image.Exif(), random_mask(0)
    exif[274] = orientation
    Image.fromarray(mask).save(tmp_path / "mask.png", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "mask.png")))
    (shape,) = read_masks(coco_split(tmp_path / "data", [compressed(mask)], exif=exif), 0)
    assert (pixels_of(shape, (HEIGHT, WIDTH)) == upright).all()


def test_yolo_polygons(tmp_path):
    write_image(tmp_path / "images/val/a.jpg")
    labels = write_text(tmp_path / "labels/val/a.txt", "0 .5 .5 .2 .2\n\nbad row\n0 .05 .1 .25 .1 .05 .3\n")
    split = open_dataset(tmp_path, masks=True).split("val")
    box, polygon = read_masks(split, 0)
    assert box is None and polygon.equals_exact(shapely.Polygon(np.reshape(TRIANGLE, (3, 2))), 1e-9)
    labels.write_text("")
    with pytest.raises(DatasetError, match="has changed"):
        read_masks(split, 0)


def test_cityscapes_instances_are_their_visible_pixels(tmp_path):
    labels = write_cityscapes(tmp_path)
    labels.write_text(cityscapes_json([rectangle("car", (10, 10, 40, 20)), rectangle("pole", (20, 0, 5, 50))]))
    ids = np.where(random_mask(1), 26001, np.where(random_mask(2), 24000, 7)).astype(np.uint16)
    Image.fromarray(ids).save(tmp_path / "gtFine/val/townv/townv_000001_000019_gtFine_instanceIds.png")
    dataset = open_dataset(tmp_path, masks=True)
    (car,) = read_masks(dataset.split("train"), 0)
    assert car.equals(shapely.box(10, 10, 50, 30) - shapely.box(20, 0, 25, 50))
    for shape, instance in zip(read_masks(dataset.split("val"), 0), (24000, 26001), strict=True):
        assert (pixels_of(shape) == (ids == instance)).all()


def test_nothing_is_kept_for_masks_unless_they_are_asked_for(tmp_path):
    coco_split(tmp_path, [[TRIANGLE]])
    split = open_dataset(tmp_path).split("val")
    assert (split.mask_files, split.labels.origins, read_masks(split, 0).tolist()) == (None, None, [None])
