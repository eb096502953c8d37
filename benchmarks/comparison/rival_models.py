"""transformers' detectors, made ready to train as their authors would train them."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import timm
import torch
import transformers as hf
import yaml
from PIL import Image
from timm.models import FeatureListNet
from torch import Tensor, nn

from damm.configs.errors import ModelError, SettingsError
from damm.configs.settings import STRIDE, BackboneSettings
from damm.configs.spelling import find_class, suggest
from damm.pipeline.weights import Weights
from damm.pipeline.weights.backbones import backbone_file

log = logging.getLogger("damm.compare")

_R18 = {"hidden_expansion": 0.5, "decoder_layers": 3}  # where RT-DETR-R18 differs from transformers' defaults
_FIRST_SCORE = 0.01


class Rival(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, mean: Sequence[float], std: Sequence[float], frozen_stride: int) -> None:
        super().__init__()
        self.model = model
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1))
        for part in model.modules():
            if isinstance(part, FeatureListNet):
                _freeze(part, frozen_stride)
            elif isinstance(part, hf.ResNetBackbone):  # DETR freezes all of it, as it misspells the stages' names
                for index, stage in enumerate(part.encoder.stages):
                    stage.requires_grad_(4 * 2**index > frozen_stride)
        _use_native_norms(model)
        _keep_boxes_precise(model)

    def train(self, mode: bool = True) -> Self:
        """The backbone's norms keep their statistics, as ours do."""
        super().train(mode)
        for name, part in self.named_modules():
            if isinstance(part, nn.BatchNorm2d) and "backbone" in name:
                part.eval()
        return self

    def forward(self, images: Tensor, **options: Any) -> Any:
        """[B, 3, H, W] RGB from 0 to 255 -> the model's own outputs."""
        pixels = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.model(pixel_values=pixels, **options)

    def loss(self, images: Tensor, labels: list[dict[str, Tensor]]) -> Tensor:
        return self(images, labels=labels).loss

    def class_scores(self, logits: Tensor) -> Tensor:
        """[B, Q, C], without the softmax families' column for no object."""
        logits = logits.cpu().double()
        return logits.softmax(2)[..., :-1] if logits.shape[2] > self.model.config.num_labels else logits.sigmoid()


class _Detr(Rival):
    """Has its authors' loss on every layer.

    transformers' `auxiliary_loss` would also put the last norm between the layers, and so spoil trained weights.
    """

    def loss(self, images: Tensor, labels: list[dict[str, Tensor]]) -> Tensor:
        model, outputs, config = self.model, self(images, output_hidden_states=True), copy.copy(self.model.config)
        config.auxiliary_loss = True
        states = model.model.decoder.layernorm(torch.stack(outputs.decoder_hidden_states[-config.decoder_layers :]))
        layers = model.class_labels_classifier(states), model.bbox_predictor(states).sigmoid()  # the last is not read
        return model.loss_function(outputs.logits, labels, images.device, outputs.pred_boxes, config, *layers)[0]


def new_rt_detr(backbone: BackboneSettings, classes: Sequence[str], changes: Mapping[str, str]) -> Rival:
    """RT-DETR-R18, untrained but for a timm backbone."""
    file, stages = backbone_file(backbone), {"features_only": True, "out_indices": (-3, -2, -1)}
    overlay = {"file": file} if file else None
    source: Any = timm.create_model(backbone.name, backbone.pretrained, pretrained_cfg_overlay=overlay, **stages)
    config = hf.RTDetrConfig(
        backbone_config=hf.TimmBackboneConfig(backbone=backbone.name, **stages),
        encoder_in_channels=source.feature_info.channels(),
        freeze_backbone_batch_norms=False,
        **_R18,
    )
    model = hf.RTDetrForObjectDetection(_changed(config, classes, changes))
    _initialise_as_its_authors(model)
    model.model.backbone.model._backbone.load_state_dict(source.state_dict())
    return Rival(model, source.pretrained_cfg["mean"], source.pretrained_cfg["std"], backbone.frozen_stride)


def fine_tunable(
    weights: Weights, phrases: Mapping[str, Sequence[str]], frozen_stride: int, changes: Mapping[str, str]
) -> Rival:
    """A trained detector with new classes. Each keeps the row of a label that one of its phrases, or its name, fits."""
    if type(weights.load_processor(hf.AutoConfig)) not in hf.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        raise ModelError(f"{weights.name} has no fixed classes to fine-tune. Give the arm a DETR as its `model`.")
    source = weights.load_model(hf.AutoModelForObjectDetection)
    labels = [source.config.id2label[index] for index in range(source.config.num_labels)]
    found = ([find_class(text, labels) for text in (*texts, name)] for name, texts in phrases.items())
    rows = [next((row for row in some if row is not None), None) for some in found]
    if new := [name for name, row in zip(phrases, rows, strict=True) if row is None]:
        log.info("%s has no row for %s.", weights.name, ", ".join(new))

    config = _changed(copy.deepcopy(source.config), list(phrases), changes)
    model = hf.AutoModelForObjectDetection.from_config(config)
    model.load_state_dict(_with_class_rows(source, model, rows))
    processor = weights.load_processor(hf.AutoImageProcessor)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0] * 3, [1.0] * 3)
    return (_Detr if config.model_type == "detr" else Rival)(model, mean, std, frozen_stride)


def own_canvas(weights: Weights, image_size: tuple[int, int]) -> tuple[int, int]:
    """The width and height that the model's processor gives such an image."""
    processor = weights.load_processor(hf.AutoImageProcessor)
    height, width = processor(images=Image.new("RGB", image_size), return_tensors="pt")["pixel_values"].shape[2:]
    return round(width / STRIDE) * STRIDE, round(height / STRIDE) * STRIDE


def _changed(config: Any, classes: Sequence[str], changes: Mapping[str, str]) -> Any:
    config.id2label, config.label2id = dict(enumerate(classes)), {name: row for row, name in enumerate(classes)}
    for key, text in changes.items():
        if key not in config.to_dict():
            raise SettingsError(f"{type(config).__name__} has no {key!r}. {suggest(key, config.to_dict())}")
        is_float = isinstance(getattr(config, key), float)  # YAML would take 1e-4 for text
        setattr(config, key, float(text) if is_float else yaml.safe_load(text))
    return config


def _with_class_rows(source: Any, model: Any, rows: list[int | None]) -> dict[str, Tensor]:
    """The source's tensors, with `rows` of those that have one for each class. A new class starts as the average."""
    count, longer = source.config.num_labels, copy.deepcopy(source.config)
    longer.num_labels = count + 1  # whatever then changes shape has a row for each class
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in type(model)(longer).state_dict().items()}
    tensors = source.state_dict()
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name]:
            kept = [tensor[:count].mean(0) if row is None else tensor[row] for row in rows]
            tensors[name] = torch.stack([*kept, *tensor[count:]])  # the last stands for no object, or for padding
    return tensors


@torch.no_grad()
def _initialise_as_its_authors(model: Any) -> None:
    """transformers draws weights and even norm scales from N(0, 0.01), and the signal all but vanishes."""
    for name, part in model.named_modules():
        if "backbone" in name or "encoder_attn." in name:  # deformable attention does start as in the original
            continue
        if isinstance(part, nn.Conv2d | nn.BatchNorm2d | nn.Linear | nn.Embedding):
            part.reset_parameters()
        if name.endswith(("q_proj", "k_proj", "v_proj")):  # as a third of nn.MultiheadAttention's one matrix
            nn.init.xavier_uniform_(part.weight, gain=0.5**0.5)
        if name.endswith(("q_proj", "k_proj", "v_proj", "o_proj")):
            part.bias.zero_()
    core = model.model
    for layer in (core.enc_output[0], *core.decoder.query_pos_head.layers):
        nn.init.xavier_uniform_(layer.weight)
    for head in (core.enc_score_head, *core.decoder.class_embed):
        head.bias.fill_(math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)))
    for head in (core.enc_bbox_head, *core.decoder.bbox_embed):
        head.layers[-1].weight.zero_()
        head.layers[-1].bias.zero_()


def _use_native_norms(model: nn.Module) -> None:
    """transformers' frozen norms make two passes, and raise every map to float32."""
    for name, part in list(model.named_modules()):
        if type(part).__name__.endswith("FrozenBatchNorm2d"):
            native = nn.BatchNorm2d(len(part.get_buffer("weight"))).requires_grad_(False)
            native.load_state_dict(part.state_dict(), strict=False)
            model.set_submodule(name, native)


def _freeze(backbone: FeatureListNet, stride: int) -> None:
    """The layers that make maps up to this stride."""
    stages = [stage["module"].replace(".", "_") for stage in backbone.feature_info.info if stage["reduction"] <= stride]
    names = list(backbone)
    for name in names[: max((names.index(stage) + 1 for stage in stages if stage in names), default=0)]:
        backbone[name].requires_grad_(False)


def _keep_boxes_precise(model: nn.Module) -> None:
    """In bfloat16, boxes and anchors would move in steps of 1/256 of the image, and the losses would be as coarse."""
    for name, part in list(model.named_modules()):
        if name.endswith("bbox_predictor"):
            model.set_submodule(name, _InFloat32(part))
        is_head = isinstance(part, nn.Linear) and any(word in name for word in ("class_", "score_head", "bbox_embed"))
        if is_head or name.rpartition(".")[0].endswith("decoder_input_proj"):  # RT-DETR's anchors take the maps' type
            part.register_forward_hook(_raise_output)


def _raise_output(_part: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    return output.float()


class _InFloat32(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return self.inner(states.float())
