"""From gradients to new weights: AdamW, and Muon for the hidden matrices of the encoder and the decoder."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...configs.settings import TrainSettings
from ..model.network import Network
from .muon import Muon

_NARROWEST_HIDDEN = 32
_BY_CLASS = ("class", "scores", "prior_correction")  # in the names of layers that have a row or column for each class


class Optimiser:
    def __init__(self, network: Network, settings: TrainSettings, dtype: torch.dtype) -> None:
        self._settings = settings
        trained = {name: one for name, one in network.named_parameters() if one.requires_grad}
        hidden = [trained.pop(name) for name in list(trained) if settings.muon_rate and is_hidden(name, trained[name])]
        self.adamw = torch.optim.AdamW(parameter_groups(trained.items(), settings), fused=True)
        self.muon = Muon(hidden, settings.weight_decay, dtype) if hidden else None

    @property
    def parts(self) -> Mapping[str, torch.optim.Optimizer]:
        return {"optimizer": self.adamw} | ({} if self.muon is None else {"muon": self.muon})

    def descend(self, rate: float, clipping: Tensor, is_bad: Tensor) -> None:
        """Gradients are divided by `clipping`. If `is_bad`, nothing changes; neither is read from the device."""
        for group in self.adamw.param_groups:
            group["lr"] = rate * group["rate"]
        # The fused kernel clips and skips by itself, given the two tensors that a GradScaler would hand it.
        vars(self.adamw).update(grad_scale=clipping, found_inf=is_bad.float())
        self.adamw.step()
        if self.muon is not None:
            self.muon.descend(rate * self._settings.muon_rate, clipping, is_bad)


def is_hidden(name: str, weight: Tensor) -> bool:
    """The backbone's kernels are left out: on a processor they would add half to a step."""
    if name.startswith("backbone.") or not name.endswith(".weight") or any(word in name for word in _BY_CLASS):
        return False
    return min(len(weight), weight[0].numel()) >= _NARROWEST_HIDDEN


def parameter_groups(named: Iterable[tuple[str, Tensor]], settings: TrainSettings) -> list[dict[str, Any]]:
    """AdamW's groups, each with its share of the learning rate as `rate`."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in named:
        rate = settings.backbone_rate if "backbone" in name.split(".") else 1.0
        decay = settings.weight_decay if name.endswith(".weight") and parameter.ndim > 1 else 0.0
        groups.setdefault((rate, decay), []).append(parameter)
    return [{"params": parameters, "rate": rate, "weight_decay": decay} for (rate, decay), parameters in groups.items()]
