"""Scenes of the toy world, and tiny networks to run on them."""

import numpy as np
import torch
from toy_world import EMBEDDING_WIDTH, colour_priors, draw_image, tiny_settings

from damm.detector.inference import decode
from damm.detector.inputs.scenes import Shot, compose
from damm.detector.inputs.views import View
from damm.detector.model.network import Network
from damm.pipeline.datasets import Kind, Labels

SIZE = (128, 96)
CROWD = [(0, (x, y, 6, 6), Kind.OBJECT) for x in range(0, 120, 6) for y in range(0, 90, 6)]


def scene(seed, false_priors=2, objects=None):
    image, drawn = draw_image(np.random.default_rng(seed))
    objects = [(class_id, box, Kind.OBJECT) for class_id, box in drawn] if objects is None else objects
    boxes = np.array([[x, y, x + w, y + h] for _, (x, y, w, h), _ in objects], float).reshape(-1, 4)
    class_ids, kinds = (np.array([one[column] for one in objects], int) for column in (0, 2))
    labels = Labels(boxes, class_ids, kinds, boxes[:, 0], kinds)
    shot = Shot(image, colour_priors(image, 3, false_priors), labels, View.whole(SIZE, SIZE))
    return compose([shot], SIZE, tiny_settings().queries)


def shaken_network(**changes):
    """Random everywhere, as layers that start at zero would hide what lies behind them."""
    torch.manual_seed(0)
    network = Network(tiny_settings(**changes), 2, EMBEDDING_WIDTH)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network.eval()


def detections_of(network, images, priors, index=0):
    with torch.no_grad():
        return decode(network(images, priors).final, [SIZE] * len(images), 300)[index]


def assert_same(first, second):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), atol=2e-3 if name == "boxes" else 1e-5)
