from copy import deepcopy

import pytest
import torch
from toy_networks import scene, trainer_of
from toy_world import EMBEDDING_WIDTH, tiny_settings

from damm.detector.inputs.batches import collate
from damm.detector.model.network import Network
from damm.detector.training.muon import Muon
from damm.detector.training.optimiser import is_hidden

GOOD, BAD = torch.tensor(False), torch.tensor(True)


def weights_of(*shapes):
    torch.manual_seed(0)
    weights = [torch.randn(shape) for shape in shapes]
    return [one.to(memory_format=torch.channels_last) if one.ndim == 4 else one for one in weights]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_its_steps_are_those_of_torchs_muon(dtype):
    weights = weights_of((8, 20), (8, 20), (20, 8), (8, 4, 3, 3), (8, 20, 1, 1))
    matrices, before = ([one.flatten(1).clone() for one in weights] for _ in range(2))
    ours = Muon(weights, 0.3, dtype)
    theirs = torch.optim.Muon(matrices, lr=0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")
    for clipping in (1.0, 7.0, 2.0):
        for weight, matrix in zip(weights, matrices, strict=True):
            weight.grad = torch.randn_like(weight)
            matrix.grad = weight.grad.flatten(1) / clipping
        ours.descend(0.1, torch.tensor(clipping), GOOD)
        theirs.step()
    for weight, matrix, first in zip(weights, matrices, before, strict=True):
        assert (weight.flatten(1) - matrix).norm() < 0.02 * (matrix - first).norm()  # theirs rounds to bfloat16


def test_a_bad_step_leaves_no_trace():
    (weight,), (twin,) = weights_of((8, 20)), weights_of((8, 20))
    disturbed, calm = Muon([weight], 0.3, torch.float32), Muon([twin], 0.3, torch.float32)
    for _ in range(2):
        weight.grad = torch.full_like(weight, torch.nan)
        disturbed.descend(0.1, torch.tensor(torch.nan), BAD)
        weight.grad = twin.grad = torch.randn_like(weight)
        for muon in (disturbed, calm):
            muon.descend(0.1, torch.tensor(1.0), GOOD)
    assert torch.equal(weight, twin)


def test_the_number_of_classes_does_not_decide_what_is_hidden():
    def hidden(classes):
        named = Network(tiny_settings(), classes, EMBEDDING_WIDTH).named_parameters()
        return {name: one.shape for name, one in named if is_hidden(name, one)}

    assert hidden(2) == hidden(80) and "decoder.layers.0.feedforward.0.weight" in hidden(2)


def test_each_weight_has_one_optimiser_which_moves_it():
    trainer = trainer_of(train__weight_decay=0)
    before = deepcopy(trainer.network)
    trainer.train_on(collate([scene(0), scene(1)]))
    parts = trainer.optimiser.parts
    adamw, muon = ([id(one) for group in part.param_groups for one in group["params"]] for part in parts.values())
    assert sorted(adamw + muon) == sorted(map(id, trainer.network.parameters()))
    pairs = zip(trainer.network.parameters(), before.parameters(), strict=True)
    assert muon and not any(torch.equal(one, old) for one, old in pairs if id(one) in muon)
