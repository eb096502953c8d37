"""One optimiser step of a rival: its own loss, under our schedule and weight average."""

from typing import Any

import torch
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor

from damm.configs.settings import TrainSettings
from damm.detector.inputs.batches import Batch
from damm.detector.training.optimiser import parameter_groups
from damm.detector.training.trainer import schedule_share
from damm.pipeline.hardware import Hardware

from .rival_models import Rival

_UNTIMED_STEPS = 1_000_000


class RivalTrainer:
    """Without `steps`, the schedule follows `seconds`, so that it ends on the minute however the pace varies."""

    def __init__(self, rival: Rival, settings: TrainSettings, steps: int | None, hardware: Hardware) -> None:
        self.settings, self.hardware, self._steps = settings, hardware, steps
        if hardware.device.type == "cpu":  # torch's fused attention is slower there, by a sixth of DETR's step
            rival.model.set_attn_implementation("eager")
        self.rival = rival.to(hardware.device, memory_format=torch.channels_last).train()  # pyright: ignore
        self.ema = ModelEmaV3(self.rival)
        trained = [(name, one) for name, one in self.rival.named_parameters() if one.requires_grad]
        self.optimizer = torch.optim.AdamW(parameter_groups(trained, settings), fused=True)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.step, self.seconds = 0, 0.0

    @property
    def progress(self) -> float:
        return self.step / self._steps if self._steps else self.seconds / (60 * (self.settings.minutes or 0))

    @property
    def expected_steps(self) -> int:
        return self._steps or (max(self.step + 1, round(self.step / self.progress)) if self.step else _UNTIMED_STEPS)

    def train_on(self, batch: Batch) -> Tensor:
        settings, device, targets = self.settings, self.hardware.device, batch.targets
        torch.manual_seed(settings.seed * 10_000_019 + self.step)  # so that resuming needs no random state
        labels = [
            {"boxes": boxes[valid].to(device), "class_labels": class_ids[valid].to(device)}
            for boxes, class_ids, valid in zip(targets.boxes, targets.class_ids, targets.valid, strict=True)
        ]
        with self.hardware.autocast():
            loss = self.rival.loss(batch.images.to(device, non_blocking=True), labels)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        if torch.nn.utils.clip_grad_norm_(self.rival.parameters(), settings.max_gradient_norm, foreach=True).isfinite():
            share = schedule_share(self.step, self.expected_steps, settings.warmup)
            for group in self.optimizer.param_groups:
                group["lr"] = settings.learning_rate * share * group["rate"]
            self.scaler.step(self.optimizer)
            self.ema.decay = 1 - 1 / max(1, settings.ema_span * self.expected_steps)
            self.ema.update(self.rival)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.step += 1
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self._parts()], "step": self.step, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, stored in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(stored)
        self.step, self.seconds = state["step"], state["seconds"]

    def _parts(self) -> list[Any]:
        return [self.rival, self.ema, self.optimizer, self.scaler]
