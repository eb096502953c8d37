"""IoU with a COCO file's masks of our polygons, preset by preset, and of the usual SAM ViT-B script's.

All are prompted with the true boxes.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from plain_recipe import PlainRecipe
from pycocotools import mask as rle
from pycocotools.coco import COCO

from damm.configs.loading import load_settings
from damm.pipeline.datasets import load_image
from damm.pipeline.hardware import Hardware, find_hardware
from damm.pipeline.prior_maker import PriorMaker
from damm.pipeline.progress import track


def main(
    annotations: Path,
    images: Path,
    limit: int = 50,
    proposer: str = "facebook/detr-resnet-50",
    usual_segmenter: str = "facebook/sam-vit-base",
    presets: str = "boxes,fast,base,fine",
) -> None:
    settings = {name: load_settings(name, overrides={"proposer.model": proposer}) for name in presets.split(",")}
    makers = {f"damm, {name}": PriorMaker(["person"], one) for name, one in settings.items()}
    device = find_hardware(load_settings().machine).device
    plain = PlainRecipe(proposer, usual_segmenter, Hardware(device, torch.float32))
    coco = COCO(annotations)
    ious, vertices = [], []
    entries = coco.loadImgs(sorted(coco.getImgIds())[:limit])
    for entry in track(entries, "Images", len(entries)):
        image = load_image(images / entry["file_name"])
        objects = coco.loadAnns(coco.getAnnIds(entry["id"], iscrowd=False))
        boxes = np.array([one["bbox"] for one in objects], dtype=np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        outlines = [maker.outline([image], [boxes])[0].rings() for maker in makers.values()]
        for one, contours, *polygons in zip(objects, plain.outline(image, boxes), *outlines, strict=True):
            flat = ([ring.flatten().tolist() for ring in rings] for rings in polygons)
            masks = [rle.merge(rle.frPyObjects(rings, image.height, image.width)) for rings in flat]
            # Contours are pixel indices, so they are filled as such, edge included.
            masks.append(rle.encode(np.asfortranarray(cv2.fillPoly(np.zeros(image.size[::-1], np.uint8), contours, 1))))
            ious.append(rle.iou(masks, [coco.annToRLE(one)], [False])[:, 0])
            vertices.append([sum(map(len, rings)) for rings in (*polygons, contours)])
    print(f"{len(ious)} objects in {len(entries)} images")
    for name, iou, count in zip([*makers, "plain"], np.mean(ious, 0), np.mean(vertices, 0), strict=True):
        print(f"{name:12} mean IoU {iou:.4f}, {count:.0f} vertices an object")


if __name__ == "__main__":
    typer.run(main)
