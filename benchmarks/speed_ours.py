"""damm's side of speed.py: the `base` preset, started from the peer's weights, through the product's own code."""

from contextlib import ExitStack
from functools import partial
from itertools import cycle

import torch
from speed_world import THRESHOLD, Call, Case, Contender

from damm.configs.loading import load_settings, parse_assignments
from damm.configs.settings import Settings
from damm.detector.checkpoint import Model, save_model
from damm.detector.cuda_graphs import Graphs
from damm.detector.engine import Engine
from damm.detector.export.graph import finished, trace
from damm.detector.export.interface import exported_card, metadata
from damm.detector.export.precision import to_int8
from damm.detector.export.runtime import OnnxModel, feed
from damm.detector.inference import Batches
from damm.detector.init import Init
from damm.detector.inputs.batches import Batch
from damm.detector.inputs.loading import load_ahead
from damm.detector.inputs.uncached import UncachedSplit
from damm.detector.model.fusing import fold_fixed_norms
from damm.detector.prediction import Detector
from damm.detector.team import Team
from damm.detector.training.augment import TrainingBatches
from damm.detector.training.plan import Plan, Request, make_plan, start_training
from damm.pipeline.cached_split import CachedSplit

STEPS = 100_000

loaders = ExitStack()  # they last as long as the contender


def _start(case: Case, priors: bool, compile: bool = False) -> tuple[Plan, Settings]:
    given = {"train.init": str(case.weights), "train.steps": STEPS, "train.batch_size": case.batch}
    given |= {"input.size": case.size, "queries.selected": 300, "queries.appearance": priors, "queries.polygon": priors}
    given |= {"machine.device": case.device, "machine.compile": compile}
    settings = load_settings("base", None, given, parse_assignments(list(case.assignments)))
    request, images = Request.of(settings, None), _images(case, "sparse", priors)
    return make_plan(request, settings, case.dataset("sparse"), images, Team()), settings


def _images(case: Case, crowd: str, priors: bool) -> CachedSplit:
    dataset = case.dataset(crowd)
    return CachedSplit(dataset, "train", case.cache(crowd)) if priors else UncachedSplit(dataset, "train")


def _plain_batch(case: Case, crowd: str, priors: bool, settings: Settings) -> Batch:
    """Without augmentation, so that it has the objects that the peer's has."""
    still = {"flip": 0, "zoom": (1, 1), "colour": 0, "mosaic": 0, "prior_dropout": 0}
    settings = settings.model_copy(update={"augment": settings.augment.model_copy(update=still)})
    return TrainingBatches(_images(case, crowd, priors), settings, case.size, STEPS)(0)


def training(case: Case, priors: bool = False, compile: bool = False) -> Contender:
    plan, settings = _start(case, priors, compile)
    trainer, _ = start_training(plan, settings, _images(case, "sparse", priors), Team(), pretrained=True)
    settings = settings.model_copy(update={"queries": plan.card.settings.queries})

    def contender(crowd: str, scope: str) -> Call:
        if scope == "model":
            batches = cycle([_plain_batch(case, crowd, priors, settings).to(trainer.hardware.device)])
        else:
            make = TrainingBatches(_images(case, crowd, priors), settings, case.size, STEPS)
            batches = loaders.enter_context(load_ahead(make, range(STEPS), trainer.hardware))
        return lambda: trainer.train_on(next(batches))

    return contender


def training_ceiling(case: Case, compile: bool = False) -> Contender:
    """Forwards and backwards through the backbone and the encoder alone, which both sides have."""
    (plan, settings), hardware = _start(case, False), case.hardware
    network = start_training(plan, settings, _images(case, "sparse", False), Team(), pretrained=True)[0].network
    encode, images = fold_fixed_norms(network).encode, _plain_batch(case, "sparse", False, settings).images
    encode, images = torch.compile(encode) if compile else encode, images.to(hardware.device)

    def step() -> None:
        with hardware.autocast():
            features = encode(images).features
        features.backward(features.detach())
        network.zero_grad()

    return lambda *_: step


def _model(case: Case, priors: bool) -> Model:
    card = _start(case, priors)[0].card
    return Model(card, Init.open(str(case.weights)).start(card)[0].eval())


def _batch(case: Case, model: Model, crowd: str) -> Batch:
    images = _images(case, crowd, model.card.priors is not None)
    batch = Batches(model.card, images.split, images, case.batch)(0)[1]
    assert batch is not None
    return batch


def _from_files(case: Case, file: str, crowd: str, priors: bool, **options: object) -> Call:
    source = {"priors": "cache", "cache": case.root(crowd) / "cache"} if priors else {"priors": "none"}
    detector = Detector(case.folder / file, threshold=THRESHOLD, device=case.device, **source, **options)
    return partial(detector, case.files(crowd))


def inference(case: Case, priors: bool = False, compile: bool = False) -> Contender:
    model, hardware, file = _model(case, priors), case.hardware, f"{priors}-{compile}.safetensors"
    save_model(model, case.folder / file)

    def contender(crowd: str, scope: str) -> Call:
        if scope == "files":
            return _from_files(case, file, crowd, priors, precision="auto", compile=compile)
        images, given, _ = _batch(case, model, crowd).to(hardware.device)
        return partial(Engine(model.network, hardware, compile), images, given if priors else None)

    return contender


def inference_ceiling(case: Case, compile: bool = False) -> Contender:
    model, hardware = _model(case, False), case.hardware
    encode = Engine(model.network, hardware).network.encode
    encode = hardware.autocast()(torch.compile(encode) if compile else encode)

    def run(images: torch.Tensor) -> list[torch.Tensor]:
        return [encode(images).features]

    run = torch.inference_mode()(Graphs(run, hardware.device).__call__ if hardware.device.type == "cuda" else run)
    return lambda *_: partial(run, _batch(case, model, "sparse").images.to(hardware.device))


def int8(case: Case, priors: bool = False) -> Contender:
    """As `damm export --precision int8`, without the checks, which random weights need not pass."""
    model, file = _model(case, priors), f"{priors}.onnx"
    card = exported_card(model.card, priors, None)
    feeds = iter([feed(card, _batch(case, model, "sparse").images, None)])
    graph = to_int8(trace(Model(card, model.network)), feeds, symmetric=False)
    (case.folder / file).write_bytes(finished(graph, metadata(card, "int8")))
    runtime = OnnxModel.open(case.folder / file)

    def contender(crowd: str, scope: str) -> Call:
        if scope == "files":
            return _from_files(case, file, crowd, priors)
        return partial(runtime.answer, *_batch(case, model, crowd)[:2])

    return contender
