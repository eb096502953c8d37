"""A timm network that turns pixels into maps at strides 8, 16 and 32."""

from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from ...configs.errors import ModelError, SettingsError, first_line
from ...configs.settings import BackboneSettings
from ...configs.spelling import suggest
from ...pipeline.weights.backbones import backbone_file


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.network = _create(settings)
        info = self.network.feature_info
        if info.reduction() != [8, 16, 32]:
            raise SettingsError(f"backbone.name: {settings.name} has strides {info.reduction()}, not 8, 16 and 32.")
        self.channels: list[int] = info.channels()
        self._channels_come_last = getattr(self.network, "output_fmt", None) == "NHWC"
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        self._freeze(settings.frozen_stride)

    def _freeze(self, stride: int) -> None:
        stages = [stage["module"] for stage in self.network.feature_info.info if stage["reduction"] <= stride]
        if not stages:
            return
        modules = list(self.network.named_modules())
        last_stage = stages[-1].replace(".", "_") + "_"  # timm flattens nested names with underscores
        inside = [
            index for index, (name, _) in enumerate(modules) if (name.replace(".", "_") + "_").startswith(last_stage)
        ]
        for _, module in modules[1 : max(inside, default=0) + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    @torch.no_grad()
    def check(self) -> None:
        """Some of timm's transformers take only the size that they were trained at."""
        try:
            self.eval()(torch.zeros(1, 3, 64, 96))
        except (AssertionError, RuntimeError) as error:
            raise SettingsError(
                f"backbone.name: it cannot take any size ({first_line(error)}). Give another."
            ) from None

    def train(self, mode: bool = True) -> Self:
        """The norms keep ImageNet's statistics, which a detector's small batches would only blur."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, 3, H, W] RGB from 0 to 255 -> three maps [B, C, H / stride, W / stride]."""
        maps = self.network((images - self.mean) / self.std)
        return [one.permute(0, 3, 1, 2) for one in maps] if self._channels_come_last else maps


def _create(settings: BackboneSettings) -> Any:
    # Registered names only: a checkpoint names its backbone, and must not send us to a hub or a folder.
    if ":" in settings.name or not timm.is_model(settings.name):
        raise SettingsError(
            f"backbone.name: timm has no {settings.name!r}. {suggest(settings.name, timm.list_models())}"
        )
    any_size: dict[str, Any] = {"strict_img_size": False} if settings.name.startswith("swin") else {}
    try:
        file = backbone_file(settings)
        return timm.create_model(
            settings.name,
            pretrained=settings.pretrained,
            pretrained_cfg_overlay={"file": file} if file else None,
            features_only=True,
            out_indices=(-3, -2, -1),
            **any_size,
        )
    except Exception as error:  # timm passes on the errors of the hub client and of each file format
        raise ModelError(
            f"Cannot load the backbone {settings.name} ({first_line(error)}).\nGive a local copy with "
            "`--set backbone.weights=FILE`, or another model with `--set backbone.name=resnet18.a1_in1k`."
        ) from error
