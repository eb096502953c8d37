"""Scenes of the toy world, and tiny networks to run on them."""

from unittest.mock import patch

import numpy as np
import torch
from toy_world import EMBEDDING_WIDTH, colour_priors, draw_image, tiny_settings

from damm.detector.inference import decode
from damm.detector.inputs.scenes import Shot, compose
from damm.detector.inputs.views import View
from damm.detector.model.network import Network
from damm.detector.training.losses import compute_losses, count_targets
from damm.detector.training.matching import match, matching_costs
from damm.detector.training.trainer import Trainer
from damm.pipeline.datasets import Kind, Labels
from damm.pipeline.hardware import find_hardware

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


def trainer_of(team=None, **changes):
    settings = tiny_settings(**changes)
    return Trainer(shaken_network(**changes), settings.train, 4, find_hardware(settings.machine), team)


def gradients_of(trainer, batch):
    """Those of one step, before clipping. The weights stay as they were."""
    gradients = {}

    def note(*_):
        gradients.update((name, parameter.grad) for name, parameter in trainer.network.named_parameters())

    with patch.object(trainer.optimiser, "descend", note):
        trainer.train_on(batch)
    return gradients


def losses_of(outputs, targets):
    settings = tiny_settings().train
    assigned = match(matching_costs(outputs.layers, targets), outputs.layers)
    return compute_losses(outputs, assigned, targets, count_targets(targets), settings)


def detections_of(network, images, priors, index=0):
    with torch.no_grad():
        return decode(network(images, priors).final, [SIZE] * len(images), 300)[index]


def assert_same(first, second):
    for name, values in vars(first).items():
        np.testing.assert_allclose(values, getattr(second, name), atol=2e-3 if name == "boxes" else 1e-5)


def live_rows(answers, image):
    """[Q, 4 + C + 1] the boxes, scores and prior rows of the live queries, in an order of their own."""
    boxes, logits, rows = (column[image].detach().cpu() for column in answers)
    table = torch.cat([boxes, logits.sigmoid(), rows[:, None]], 1)[logits.isfinite().any(1)]
    return table[table.sum(1).argsort()]


def assert_same_answers(found, expected, tolerance=2e-4):
    for image in range(len(expected.xyxy)):
        torch.testing.assert_close(live_rows(found, image), live_rows(expected, image), atol=tolerance, rtol=0)
