"""A timm network that turns pixels into maps at strides 8, 16 and 32."""

from typing import Any, Self

import timm
import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn import functional

from ...configs.errors import ModelError, SettingsError, first_line
from ...configs.settings import BackboneSettings
from ...configs.spelling import suggest
from ...pipeline.weights.backbones import backbone_file
from ...pipeline.weights.unsafe import why_unsafe
from .tokens import STRIDES

_TRIAL_SIZE = (256, 224)


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings, canvas: tuple[int, int] | None = None) -> None:
        """`canvas` is the width and height for a network that takes one size only, as most transformers do."""
        super().__init__()
        self.canvas = canvas or _TRIAL_SIZE
        self.network = _create(settings, self.canvas)
        if settings.first_shortcut:
            _add_first_shortcut(self.network)
        info = self.network.feature_info
        self._strides: list[int] = info.reduction()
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
    def check(self, size: tuple[int, int] | None = None) -> None:
        """Some of timm's networks cannot be made to take a canvas."""
        width, height = size or self.canvas
        try:
            self.eval()(self.mean.new_zeros(1, 3, height, width))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise SettingsError(
                f"backbone.name: it cannot take {width}x{height} pixels ({first_line(error)}). "
                "Give another size or another backbone."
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
        maps = [one.permute(0, 3, 1, 2) for one in maps] if self._channels_come_last else maps
        return [_restride(*level, images.shape[2:]) for level in zip(maps, self._strides, STRIDES, strict=True)]


def _restride(feature_map: Tensor, stride: int, wanted: int, canvas: torch.Size) -> Tensor:
    """Resamples a map of another stride, such as a plain ViT's. Its patches may stop short of the canvas's edge."""
    if stride != wanted:
        size = [round(side * stride / wanted) for side in feature_map.shape[2:]]
        feature_map = functional.interpolate(feature_map, size, mode="bilinear")
    below, right = (side // wanted - has for side, has in zip(canvas, feature_map.shape[2:], strict=True))
    return functional.pad(feature_map, (0, right, 0, below)) if below or right else feature_map


def _add_first_shortcut(network: Any) -> None:
    """It starts as the identity that it replaces."""
    block = network.layer1[0] if hasattr(network, "layer1") else None
    if isinstance(block, BasicBlock) and block.downsample is None:
        width = block.conv1.in_channels
        projection = nn.Conv2d(width, width, 1, bias=False)
        nn.init.dirac_(projection.weight)
        block.downsample = nn.Sequential(nn.Identity(), projection, nn.BatchNorm2d(width))  # as timm's others


def _create(settings: BackboneSettings, canvas: tuple[int, int]) -> Any:
    # Registered names only: a checkpoint names its backbone, and must not send us to a hub or a folder.
    if ":" in settings.name or not timm.is_model(settings.name):
        raise SettingsError(
            f"backbone.name: timm has no {settings.name!r}. {suggest(settings.name, timm.list_models())}"
        )
    sizing: dict[str, Any] = {}
    if settings.name.startswith(("swin_", "swinv2_")):
        sizing = {"strict_img_size": False}
    elif timm.get_pretrained_cfg_value(settings.name.partition(".")[0], "fixed_input_size"):
        sizing = {"img_size": canvas[::-1]}
    try:
        file = backbone_file(settings)
        return timm.create_model(
            settings.name,
            pretrained=settings.pretrained,
            pretrained_cfg_overlay={"file": file} if file else None,
            features_only=True,
            out_indices=(-3, -2, -1),
            **sizing,
        )
    except Exception as error:  # timm passes on the errors of the hub client and of each file format
        cause = why_unsafe(error) or first_line(error)
        raise ModelError(
            f"Cannot load the backbone {settings.name} ({cause}).\nGive a local copy with "
            "`--set backbone.weights=FILE`, or another model with `--set backbone.name=resnet18.a1_in1k`."
        ) from error
