"""One optimiser step, and the state that it carries to the next. Only the matching reads from the device."""

import math
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...configs.errors import RunError
from ...configs.settings import TrainSettings
from ...pipeline.hardware import Hardware
from ..inputs.batches import Batch
from ..model.network import Network
from ..team import Team, copy_all
from .gradients import Backpropagation
from .losses import count_targets
from .optimiser import Optimiser

MAX_BAD_STEPS_IN_A_ROW = 25
_DECAY_FROM = 0.5  # share of the schedule at the full rate
_FINAL_RATE = 0.05


def schedule_share(step: int, steps: int, warmup: float) -> float:
    """Of the peak rate: a linear rise, a plateau, then a cosine decay, each a share of the schedule."""
    rise = min(1, (step + 1) / max(1, warmup * steps))
    decay = max(0, step / steps - _DECAY_FROM) / (1 - _DECAY_FROM)
    return rise * (_FINAL_RATE + (1 - _FINAL_RATE) * math.cos(decay * math.pi / 2) ** 2)


class Trainer:
    def __init__(
        self, network: Network, settings: TrainSettings, steps: int, hardware: Hardware, team: Team | None = None
    ) -> None:
        self.settings, self.steps, self.hardware, self.team = settings, steps, hardware, team or Team()
        torch.backends.cudnn.benchmark |= hardware.device.type == "cuda"  # a run has one canvas size
        network.denoising_queries.requires_grad_(settings.denoising > 0)
        self.network = network.to(hardware.device, memory_format=torch.channels_last).train()  # pyright: ignore
        self.network.encoder.train(not settings.freeze_norms)
        self.average: Network = deepcopy(self.network).eval().requires_grad_(False)
        self.optimiser = Optimiser(self.network, settings, hardware.dtype)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.backpropagate = Backpropagation(self.network, settings, hardware, self.scaler)
        self.step, self.seconds = 0, 0.0

        self._trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        norms = (one for one in self.network.modules() if isinstance(one, nn.BatchNorm2d) and one.training)
        self._statistics = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
        averages = dict(zip(_tensors(self.network), _tensors(self.average), strict=True))
        self._averages = [averages[tensor] for tensor in self._trained + self._statistics]
        self._update_average = get_ema_multi_avg_fn(1 - 1 / max(1, settings.ema_span * steps))
        self._skipped, self._bad_in_a_row = torch.zeros(2, device=hardware.device).unbind()

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate * schedule_share(self.step, self.steps, self.settings.warmup)

    def train_on(self, batch: Batch) -> dict[str, Tensor]:
        """`batch` is this rank's share of the step. The losses are the whole step's."""
        # For a backbone's own dropout, so that resuming needs no random state.
        torch.manual_seed((self.settings.seed * 10_000_019 + self.step) * self.team.count + self.team.own)
        batch = batch.to(self.hardware.device)
        self.team.add_up([counts := count_targets(batch.targets)])
        losses = self.backpropagate(batch, counts)

        gradients = [parameter.grad for parameter in self._trained if parameter.grad is not None]
        self.team.add_up([*gradients, *losses.values(), *self._statistics])
        self._settle_statistics()
        self._descend(gradients)
        self._update_average(self._averages, self._trained + self._statistics, None)
        self.step += 1
        return losses

    def _settle_statistics(self) -> None:
        """From their sum over the ranks to their mean. One that a bad pass has spoiled falls back on its average."""
        if self._statistics:
            means = torch.cat(self._statistics) / self.team.count
            averages = torch.cat(self._averages[len(self._trained) :])
            copy_all(self._statistics, torch.where(means.isfinite(), means, averages))

    def _descend(self, gradients: list[Tensor]) -> None:
        for part in self.optimiser.parts.values():
            self.scaler.unscale_(part)
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        is_bad = ~norm.isfinite()
        self.optimiser.descend(self.learning_rate, (norm / self.settings.max_gradient_norm).clamp(min=1), is_bad)
        self.scaler.update()
        for part in self.optimiser.parts.values():
            part.zero_grad()
        self._skipped = self._skipped + is_bad
        self._bad_in_a_row = (self._bad_in_a_row + 1) * is_bad

    def count_skipped(self) -> int:
        """The steps with NaN or infinite gradients so far. It waits for the device, and raises if they do not end."""
        if self._bad_in_a_row >= MAX_BAD_STEPS_IN_A_ROW:
            raise RunError(
                f"The gradients were NaN or infinite for {MAX_BAD_STEPS_IN_A_ROW} steps up to step {self.step}. Start "
                "a new run with a lower train.learning_rate, or with `--set machine.precision=float32`."
            )
        return int(self._skipped)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"step": self.step, "seconds": self.seconds, "skipped": int(self._skipped)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that began without float16 has no scaler state
                part.load_state_dict(state[name])
        self.step, self.seconds = state["step"], state["seconds"]
        self._skipped = torch.full_like(self._skipped, state["skipped"])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "ema": self.average, "scaler": self.scaler, **self.optimiser.parts}


def _tensors(network: Network) -> list[Tensor]:
    return list(chain(network.parameters(), network.buffers()))
