"""One optimiser step, and the state that it carries to the next."""

import math
from typing import Any

import torch
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor

from ...configs.errors import RunError
from ...configs.settings import TrainSettings
from ...pipeline.hardware import Hardware
from ..inputs.batches import Batch
from ..model.network import Network
from .losses import compute_losses

MAX_BAD_STEPS_IN_A_ROW = 25
_DECAY_FROM = 0.5  # share of the schedule at the full rate
_FINAL_RATE = 0.05


class Trainer:
    def __init__(self, network: Network, settings: TrainSettings, steps: int, hardware: Hardware) -> None:
        self.settings, self.steps, self.hardware = settings, steps, hardware
        network.denoising_queries.requires_grad_(settings.denoising > 0)
        self.network = network.to(hardware.device, memory_format=torch.channels_last).train()  # pyright: ignore
        self.ema = ModelEmaV3(self.network, decay=1 - 1 / max(1, settings.ema_span * steps))
        self.optimizer = torch.optim.AdamW(_parameter_groups(self.network, settings), fused=True)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.step = self.skipped = self._bad_in_a_row = 0

    @property
    def learning_rate(self) -> float:
        """A linear rise, a plateau, then a cosine decay, each a share of however long the schedule is."""
        rise = min(1, (self.step + 1) / max(1, self.settings.warmup * self.steps))
        decay = max(0, self.step / self.steps - _DECAY_FROM) / (1 - _DECAY_FROM)
        return (
            self.settings.learning_rate * rise * (_FINAL_RATE + (1 - _FINAL_RATE) * math.cos(decay * math.pi / 2) ** 2)
        )

    def train_on(self, batch: Batch) -> dict[str, Tensor]:
        torch.manual_seed(self.settings.seed * 10_000_019 + self.step)  # so that resuming needs no random state
        images, priors, targets = batch.to(self.hardware.device)
        with self.hardware.autocast():
            outputs = self.network(images, priors, targets, self.settings.denoising)
        losses = compute_losses(outputs, targets, self.settings)
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.max_gradient_norm, foreach=True)

        if norm.isfinite():
            for group in self.optimizer.param_groups:
                group["lr"] = self.learning_rate * group["rate"]
            self.scaler.step(self.optimizer)
            self.ema.update(self.network)
            self._bad_in_a_row = 0
        else:
            self._skip()
        self.scaler.update()
        self.optimizer.zero_grad()
        self.step += 1
        return {name: loss.detach() for name, loss in losses.items()}

    def _skip(self) -> None:
        self.skipped += 1
        self._bad_in_a_row += 1
        if self._bad_in_a_row >= MAX_BAD_STEPS_IN_A_ROW:
            raise RunError(
                f"The gradients were NaN or infinite for {self._bad_in_a_row} steps up to step {self.step}. Start a "
                "new run with a lower train.learning_rate, or with `--set machine.precision=float32`."
            )
        # The bad forward pass may have reached the norms' running statistics.
        for buffer, average in zip(self.network.buffers(), self.ema.module.buffers(), strict=True):
            buffer.copy_(torch.where(buffer.isfinite(), buffer, average))

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"step": self.step, "skipped": self.skipped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that began without float16 has no scaler state
                part.load_state_dict(state[name])
        self.step, self.skipped = state["step"], state["skipped"]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "ema": self.ema.module, "optimizer": self.optimizer, "scaler": self.scaler}


def _parameter_groups(network: Network, settings: TrainSettings) -> list[dict[str, Any]]:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = settings.backbone_rate if name.startswith("backbone.") else 1.0
            decay = settings.weight_decay if name.endswith(".weight") and parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [{"params": parameters, "rate": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()]
