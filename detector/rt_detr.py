"""An RT-DETR in transformers' format, read as our settings and under our names."""

import json
import re
from collections.abc import Iterable
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from ..configs.errors import first_line
from ..configs.json_depth import load_json
from ..configs.settings import ModelSettings
from ..pipeline.weights import Weights

_MODEL_TYPES = ("rt_detr", "rt_detr_v2")
_BACKBONES = {
    ("basic", 2, 2, 2, 2): "resnet18d",
    ("basic", 3, 4, 6, 3): "resnet34d",
    ("bottleneck", 3, 4, 6, 3): "resnet50d",
    ("bottleneck", 3, 4, 23, 3): "resnet101d",
}
# What our network takes for granted, and every published RT-DETR has.
_FIXED = {
    "encoder_layers": 1,
    "encode_proj_layers": [2],
    "positional_encoding_temperature": 10000,
    "encoder_activation_function": "gelu",
    "activation_function": "silu",
    "decoder_activation_function": "relu",
    "normalize_before": False,
    "num_feature_levels": 3,
    "learn_initial_query": False,
    "layer_norm_eps": 1e-5,
    "batch_norm_eps": 1e-5,
    "decoder_method": "default",
    "decoder_offset_scale": 0.5,
}
_FIXED_IN_BACKBONE = {
    "embedding_size": 64,
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}

# From our names to those of a loaded model, applied in order. Its saved files use older ones.
_BACKBONE_RENAMES: list[tuple[str, Any]] = [
    (r"network\.conv1\.(\d)", lambda at: f"network.stem.{int(at[1]) // 3}.{_part(int(at[1]) % 3)}"),
    (r"network\.bn1", "network.stem.2.normalization"),
    (r"network\.stem", "model.embedder.embedder"),
    (r"(layer1\.0)\.downsample", r"\1.shortcut"),
    ("downsample", "shortcut.1"),
    (r"(shortcut(?:\.1)?)\.([12])\.", lambda at: f"{at[1]}.{_part(int(at[2]) - 1)}."),
    (r"(conv|bn)(\d)", lambda at: f"layer.{int(at[2]) - 1}.{_part(at[1] == 'bn')}"),
    (r"network\.layer(\d)", lambda at: f"model.encoder.stages.{int(at[1]) - 1}.layers"),
]
_RENAMES: list[tuple[str, Any]] = [
    (r"^encoder\.inputs", "encoder_input_proj"),
    (r"^encoder\.outputs", "decoder_input_proj"),
    (r"^encoder\.attention\.", "encoder.aifi.0.layers.0."),
    (r"(laterals\.\d|downsamples\.\d|deep|shallow|wide|pointwise|output)\.0", r"\1.conv"),
    (r"(laterals\.\d|downsamples\.\d|deep|shallow|wide|pointwise|output)\.1", r"\1.norm"),
    ("laterals", "lateral_convs"),
    ("downsamples", "downsample_convs"),
    (r"\.blocks", ".bottlenecks"),
    ("top_down", "fpn_blocks"),
    ("bottom_up", "pan_blocks"),
    ("deep|wide", "conv1"),
    ("shallow|pointwise", "conv2"),
    (r"(blocks\.\d)\.output", r"\1.conv3"),
    (r"\.(?:self_)?attention\.([qkvo])\w+", r".self_attn.\1_proj"),
    ("attention_norm|self_norm", "self_attn_layer_norm"),
    ("cross_norm", "encoder_attn_layer_norm"),
    ("feedforward_norm", "final_layer_norm"),
    (r"feedforward\.(\d)", lambda at: f"mlp.fc{int(at[1]) // 2 + 1}"),
    (r"cross_attention\.offsets", "encoder_attn.sampling_offsets"),
    (r"cross_attention\.weights", "encoder_attn.attention_weights"),
    (r"cross_attention\.(\w+)", r"encoder_attn.\1_proj"),
    (r"(box_head|box_position|boxes)\.(\d)", lambda at: f"{at[1]}.layers.{int(at[2]) // 2}"),
    (r"selected_queries\.project", "enc_output"),
    (r"selected_queries\.class_head", "enc_score_head"),
    (r"selected_queries\.box_head", "enc_bbox_head"),
    (r"denoising_queries\.class_embedding", "denoising_class_embed"),
    ("box_position", "query_pos_head"),
    (r"heads\.(\d+)\.classes", r"class_embed.\1"),
    (r"heads\.(\d+)\.boxes", r"bbox_embed.\1"),
]


def _part(is_norm: int) -> str:
    return "normalization" if is_norm else "convolution"


def describe(weights: Weights) -> tuple[ModelSettings, tuple[str, ...]]:
    """The settings that make our network this RT-DETR, and its classes."""
    if weights.model_type not in _MODEL_TYPES:
        raise weights.unusable(f"it is a {weights.model_type}, not an RT-DETR")
    from transformers import AutoConfig  # which takes seconds

    config = weights.load_processor(AutoConfig)
    backbone = config.backbone_config
    name = _BACKBONES.get((getattr(backbone, "layer_type", ""), *getattr(backbone, "depths", ())))
    is_basic = name is not None and backbone.layer_type == "basic"
    if name is None or list(backbone.hidden_sizes) != [(64 if is_basic else 256) * 2**stage for stage in range(4)]:
        raise weights.unusable("its backbone is not a ResNet-18, -34, -50 or -101")
    for fields, fixed in ((config.to_dict(), _FIXED), (backbone.to_dict(), _FIXED_IN_BACKBONE)):
        for key, wanted in fixed.items():
            if json.dumps(fields.get(key, wanted)) != json.dumps(wanted):
                raise weights.unusable(f"its {key} is {fields[key]}, not {wanted}")
    sections = {
        "backbone": {"name": name, "first_shortcut": is_basic},
        "encoder": {
            "width": config.encoder_hidden_dim,
            "heads": config.encoder_attention_heads,
            "feedforward": config.encoder_ffn_dim,
            "expansion": config.hidden_expansion,
        },
        "queries": {"min_selected": config.num_queries, "skip_border": True, "learned": 0},
        "decoder": {
            "width": config.d_model,
            "layers": config.decoder_layers,
            "heads": config.decoder_attention_heads,
            "feedforward": config.decoder_ffn_dim,
            "points": config.decoder_n_points,
            "box_update": "logit",
        },
    }
    try:
        settings = ModelSettings.model_validate(sections)
    except ValidationError as error:
        raise weights.unusable(f"its shape is beyond our settings ({error.errors()[0]['msg']})") from None
    return settings, tuple(config.id2label.get(index, "") for index in range(config.num_labels))


def read_tensors(weights: Weights, names: Iterable[str]) -> dict[str, Tensor]:
    """Those of our `names` that it has."""
    from transformers import AutoModelForObjectDetection

    theirs = weights.load_model(AutoModelForObjectDetection).model.state_dict() | _pixel_statistics(weights)
    renamed = {name: _their_name(name) for name in names}
    return {name: theirs[their_name] for name, their_name in renamed.items() if their_name in theirs}


def _their_name(name: str) -> str:
    for pattern, replacement in _BACKBONE_RENAMES if name.startswith("backbone.") else _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _pixel_statistics(weights: Weights) -> dict[str, Tensor]:
    """Its processor only scales pixels to 0..1, unless a fine-tuned copy says otherwise."""
    path, mean, std = weights.folder / "preprocessor_config.json", 0.0, 1.0
    try:
        fields = load_json(path.read_bytes()) if path.exists() else {}
        if fields.get("do_normalize"):
            mean, std = fields["image_mean"], fields["image_std"]
        mean, std = (255 * torch.tensor(one).expand(3).reshape(3, 1, 1) for one in (mean, std))
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise weights.unusable(f"its {path.name} is damaged ({first_line(error)})") from None
    return {"backbone.mean": mean, "backbone.std": std}
