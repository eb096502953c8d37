"""The checkpoints of Meta's own Segment Anything, such as sam_vit_h_4b8939.pth."""

from pathlib import Path
from typing import Any

from .layouts import Layout, Renames, Tensors, count

_RENAMES: Renames = {
    r"image_encoder\.": [
        ("image_encoder", "vision_encoder"),
        (r"\.patch_embed\.proj\.", ".patch_embed.projection."),
        (r"\.blocks\.", ".layers."),
        (r"\.norm(\d)\.", r".layer_norm\1."),
        *(
            (rf"\.neck\.{index}\.", f".neck.{name}.")
            for index, name in enumerate(["conv1", "layer_norm1", "conv2", "layer_norm2"])
        ),
    ],
    r"prompt_encoder\.": [
        (
            r"prompt_encoder\.pe_layer\.positional_encoding_gaussian_matrix",
            "shared_image_embedding.positional_embedding",
        ),
        (r"\.point_embeddings\.", ".point_embed."),
        *(
            (rf"\.mask_downscaling\.{index}\.", f".mask_embed.{name}.")
            for index, name in {0: "conv1", 1: "layer_norm1", 3: "conv2", 4: "layer_norm2", 6: "conv3"}.items()
        ),
    ],
    r"mask_decoder\.(output_hypernetworks_mlps|iou_prediction_head)\.": [
        (r"\.layers\.0\.", ".proj_in."),
        (r"\.layers\.1\.", ".layers.0."),
        (r"\.layers\.2\.", ".proj_out."),
    ],
    r"mask_decoder\.": [
        (r"\.norm", ".layer_norm"),
        (r"\.output_upscaling\.0\.", ".upscale_conv1."),
        (r"\.output_upscaling\.1\.", ".upscale_layer_norm."),
        (r"\.output_upscaling\.3\.", ".upscale_conv2."),
    ],
}


def _config(tensors: Tensors) -> Any:
    from transformers import SamConfig

    _, grid, _, width = tensors["image_encoder.pos_embed"].shape
    patch = tensors["image_encoder.patch_embed.proj.weight"].shape[-1]
    channels = len(tensors["image_encoder.neck.0.weight"])
    blocks = range(count(tensors, "image_encoder.blocks"))
    offsets = [
        tensors[f"image_encoder.blocks.{block}.attn.rel_pos_h"] for block in blocks
    ]  # [2 * side - 1, head width]
    sides = [(len(table) + 1) // 2 for table in offsets]
    sizes = {"image_size": grid * patch, "patch_size": patch}
    vision = {
        "hidden_size": width,
        "output_channels": channels,
        "num_pos_feats": channels // 2,
        "num_hidden_layers": len(blocks),
        "num_attention_heads": width // offsets[0].shape[1],
        "mlp_dim": len(tensors["image_encoder.blocks.0.mlp.lin1.weight"]),
        "window_size": next((side for side in sides if side != grid), grid),
        "global_attn_indexes": [block for block in blocks if sides[block] == grid],
    }
    decoder = {
        "hidden_size": channels,
        "mlp_dim": len(tensors["mask_decoder.transformer.layers.0.mlp.lin1.weight"]),
        "iou_head_hidden_dim": len(tensors["mask_decoder.iou_prediction_head.layers.0.weight"]),
        "layer_norm_eps": 1e-5,  # the original's; transformers has 1e-6
    }
    return SamConfig(
        vision_config=vision | sizes,
        prompt_encoder_config={"hidden_size": channels} | sizes,
        mask_decoder_config=decoder,
    )


def _processor(tensors: Tensors, _: Path) -> Any:
    from transformers import SamImageProcessorPil  # Pillow rounds pixels as the original does; torchvision does not

    side = _config(tensors).vision_config.image_size
    return SamImageProcessorPil(size={"longest_edge": side}, pad_size={"height": side, "width": side})


LAYOUT = Layout(
    title="SAM",
    role="segmenter",
    model_type="sam",
    model_class="SamModel",
    marker="image_encoder.blocks.0.attn.rel_pos_h",
    renames=_RENAMES,
    config=_config,
    processor=_processor,
)
