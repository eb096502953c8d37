"""A rival's trial, on our canvases and under our scorer."""

import logging
import math
from contextlib import nullcontext

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import pil_to_tensor

from damm.cache.files import published
from damm.detector.evaluation import suit_protocol
from damm.detector.inputs.loading import load_ahead
from damm.detector.inputs.uncached import UncachedSplit
from damm.detector.metrics import Detections, Scores, score
from damm.detector.training.augment import TrainingBatches
from damm.pipeline.hardware import find_hardware
from damm.pipeline.progress import track
from damm.pipeline.proposers.phrases import choose_phrases

from .rival_models import Rival, fine_tunable, new_rt_detr, own_canvas
from .rival_trainer import RivalTrainer
from .trials import STATE, Point, Result, Trial
from .watch import Watch

log = logging.getLogger("damm.compare")

_DETECTIONS = 500  # of an image, as for our detector
_NO_END = 10**9


def train_rival(trial: Trial, watch: Watch) -> Result:
    run, points = RivalRun(trial), trial.ground.points
    trainer = run.trainer
    while trainer.progress < 1:
        mark = (len(run.curve) + 1) / points
        if trainer.progress < mark:
            run.train_until(mark, watch)
        else:
            ap = run.score(final=False).figures["AP"] or 0
            run.curve.append(Point(step=trainer.step, seconds=trainer.seconds, ap=ap, ap_without_priors=ap))
            log.info("AP %.1f after %d steps", ap, trainer.step)
        run.save()
    scores = run.score(final=True)
    return Result.of(scores, scores, trainer.step, trainer.seconds, run.curve)


class RivalRun:
    """Starts the trial, or takes it up where it was last saved."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._settings, self._state = trial, trial.settings(), trial.folder / STATE
        self._images, self._held_out = (UncachedSplit(trial.ground.dataset, name) for name in ("train", "val"))
        rival, self._canvas = self._build()
        train = self._settings.train
        steps = train.steps or math.ceil(train.epochs * self._images.readable.sum() / train.batch_size)
        self.trainer = RivalTrainer(
            rival, train, None if train.minutes else steps, find_hardware(self._settings.machine)
        )
        self.curve: list[Point] = []
        if self._state.exists():
            state = torch.load(self._state, map_location="cpu", weights_only=True)
            self.trainer.load_state_dict(state["trainer"])
            self.curve = [Point(**point) for point in state["curve"]]

    def _build(self) -> tuple[Rival, tuple[int, int]]:
        entry, dataset, settings = self._trial.entry, self._trial.ground.dataset, self._settings
        canvas = settings.input.size
        assert canvas is not None
        torch.manual_seed(self._trial.seed)
        if entry.weights is None:
            return new_rt_detr(settings.backbone, dataset.classes, entry.arm.transformers), canvas
        if entry.arm.own_size:
            width, height = np.median(self._images.split.sizes, 0).astype(int).tolist()
            canvas = own_canvas(entry.weights, (width, height))
        phrases = choose_phrases(dataset.classes, dataset.prompts, settings.proposer.prompts)
        return fine_tunable(entry.weights, phrases, settings.backbone.frozen_stride, entry.arm.transformers), canvas

    def train_until(self, progress: float, watch: Watch) -> None:
        """Or until it is time to save. Starting the loader is not on the clock."""
        trainer, losses = self.trainer, []
        batches = TrainingBatches(self._images, self._settings, self._canvas, trainer.expected_steps)
        with load_ahead(batches, range(trainer.step, _NO_END), trainer.hardware) as loaded:
            before, started = trainer.seconds, watch.seconds()
            for batch in loaded:
                losses.append(trainer.train_on(batch))
                spent = watch.seconds() - started
                trainer.seconds = before + spent
                if trainer.progress >= progress or spent >= self._settings.machine.save_seconds:
                    break
        loss = torch.stack(losses).mean().item()
        log.info(
            "%.0f%% trained: %d steps in %.0f s, loss %.2f", 100 * trainer.progress, trainer.step, trainer.seconds, loss
        )

    def save(self) -> None:
        with published(self._state) as temporary:
            torch.save({"trainer": self.trainer.state_dict(), "curve": list(map(dict, self.curve))}, temporary)

    @torch.no_grad()
    def score(self, final: bool) -> Scores:
        """The weight average's. The final model runs in float32, as ours does."""
        ground, split = self._trial.ground, self._held_out.split
        cap = ground.max_detections if final else None  # our curves know only the protocol's own
        with nullcontext() if final else self.trainer.hardware.autocast():
            found = [
                self._detect(split[index].load(), max(_DETECTIONS, cap or 0)) if readable else Detections.empty()
                for index, readable in enumerate(track(self._held_out.readable, "Detecting in val", len(split)))
            ]
        return score(ground.dataset, split, suit_protocol(found, ground.dataset.protocol), max_detections=cap)

    def _detect(self, image: Image.Image, cap: int) -> Detections:
        rival, pixels = self.trainer.ema.module, pil_to_tensor(image.resize(self._canvas, Image.Resampling.BILINEAR))
        outputs = rival(pixels[None].to(self.trainer.hardware.device))
        scores = rival.class_scores(outputs.logits)[0]  # [Q, C]
        best = scores.flatten().topk(min(cap, scores.numel()))
        rows, class_ids = np.divmod(best.indices.numpy(), scores.shape[1])
        corners = box_convert(outputs.pred_boxes[0].float(), "cxcywh", "xyxy").clamp(0, 1).cpu().numpy()
        return Detections(corners[rows] * np.tile(image.size, 2), best.values.numpy(), class_ids)
