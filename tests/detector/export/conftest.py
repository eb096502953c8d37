"""A few tiny exports that all the tests share, as tracing takes seconds."""

from types import SimpleNamespace

import commands
import onnx_ir as ir
import pytest
import torch
from toy_networks import SIZE, scene, shaken_network
from toy_world import CLASSES, EMBEDDING_WIDTH, fill_cache, tiny_settings, write_dataset

from damm.cache.variants import Source
from damm.configs.settings import ModelSettings
from damm.detector.checkpoint import Model, ModelCard, save_model
from damm.detector.export import exporting
from damm.detector.export.origin import Origin
from damm.detector.inputs.batches import collate

SHAPE = {"input__size": SIZE, "decoder__layers": 2, "queries__priors": 20, "queries__selected": 22}
PAPERS = {  # what the papers' presets switch, in one network
    "encoder__kind": "deformable",
    "encoder__layers": 1,
    "decoder__attention": "dense",
    "decoder__layers": 1,
    "decoder__box_update": "logit",
    "queries__skip_border": True,
    "queries__polygon": False,
}
EXPORTS = {
    "fp32": ("run",),
    "fp16": ("run", "--precision", "fp16"),
    "int8": ("run", "--precision", "int8"),
    "int8-symmetric": ("run", "--precision", "int8-symmetric"),
    "priors": ("run", "--with-priors", "--budget", "drop=9/3,score=0.01"),
    "papers": ("papers", "--with-priors"),
}


def write_run(folder, cache, **changes):
    """Its card names local weights and a local proposer, as a run's may."""
    network = shaken_network(**SHAPE | changes)
    for norm in (one for one in network.modules() if isinstance(one, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.8, 2)
    settings = tiny_settings(**SHAPE | changes, backbone__weights=str(folder / "backbone.pth"))
    proposer = cache.variant.proposer.model_copy(update={"model": str(folder / "my-detr")})
    middling = network.answer(collate([scene(0)]).images).logits.amax(-1).sigmoid().mean().item()
    card = ModelCard(
        settings=ModelSettings(**settings.model_dump(include=set(ModelSettings.model_fields))),
        classes=CLASSES,
        category_ids=(7, 90),
        priors=cache.variant.model_copy(
            update={"proposer": proposer, "proposer_source": Source(digest="a", revision=1)}
        ),
        embedding_width=EMBEDDING_WIDTH,
        thresholds=(0.3, 0.4),
        thresholds_without_priors=(middling, middling),
    )
    folder.mkdir()
    save_model(Model(card, network), folder / "model.safetensors")
    (folder / "run.json").touch()
    Origin(dataset=folder.parent / "toys", cache=cache.folder).save(folder)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    root = write_dataset(folder / "toys")
    cache = fill_cache(folder / "cache", root)
    write_run(folder / "run", cache)
    write_run(folder / "papers", cache, **PAPERS)
    return SimpleNamespace(folder=folder, root=root, cache=cache, run=folder / "run", graphs={}, summaries={})


@pytest.fixture(autouse=True)
def trace_each_card_once(world, monkeypatch, tmp_path):
    trace = exporting.trace

    def remembered(model):
        key = model.card.model_dump_json()
        if key not in world.graphs:
            world.graphs[key] = ir.to_proto(trace(model))
        return ir.from_proto(world.graphs[key])

    monkeypatch.setattr(exporting, "trace", remembered)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def damm():
    return lambda *arguments: commands.damm(*arguments, "--device", "cpu")


@pytest.fixture
def exported(world, damm):
    """`exported("int8")` is what that `damm export --json` printed."""

    def summary(name):
        if name not in world.summaries:
            run, *options = EXPORTS[name]
            world.summaries[name] = damm("export", world.folder / run, *options, "--json")
        return world.summaries[name]

    return summary


@pytest.fixture(params=EXPORTS)
def any_file(request, exported):
    return exported(request.param)["file"]
