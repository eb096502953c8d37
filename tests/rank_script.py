"""What each of torchrun's ranks does in tests/detector/training/test_ranks.py."""

import sys
from pathlib import Path

import torch
from toy_networks import CROWD, gradients_of, scene, trainer_of

from damm.detector.inputs.batches import collate
from damm.detector.team import Team
from damm.pipeline.ranks import Ranks

CASES = {
    "pruned": {"train__freeze_norms": True},
    "unpruned": {"train__freeze_norms": True, "decoder__keep": (1, 1)},
    "live norms": {},
}


def share(rank, ranks):
    """The second of two ranks has one canvas, with neither priors nor labels."""
    bare = scene(1, objects=[])
    bare = bare._replace(priors=type(bare.priors)(*(column[:0] for column in bare.priors)))
    return collate([scene(0, false_priors=30), bare, scene(2, objects=CROWD[:40])][rank::ranks], range(3)[rank::ranks])


def outcomes(team):
    results, batch = {}, share(team.own, team.count)
    for name, changes in CASES.items():
        trainer = trainer_of(team, **changes)
        gradients = gradients_of(trainer, batch)
        losses = [trainer.train_on(batch) for _ in range(2)]
        results[name] = {"gradients": gradients, "losses": losses, "state": trainer.network.state_dict()}
    return results


if __name__ == "__main__":
    from damm.cli.main import main

    with Team(Ranks.launched()) as team:
        torch.save(outcomes(team), Path(sys.argv.pop(1), f"{team.own}.pt"))
    main()
