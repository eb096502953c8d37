"""transformers' RT-DETR with every weight random. As built, most of its signal vanishes, and wrong code would match."""

import torch
import transformers as hf

CLASSES = ("person", "blue", "motorbike", "red")
R18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
SHAPES = {
    "r18": (R18, {"hidden_expansion": 0.5, "decoder_layers": 3}),
    "r50": ({}, {}),
    "narrow": (
        R18,
        {"encoder_hidden_dim": 32, "encoder_ffn_dim": 48, "d_model": 64, "decoder_in_channels": [32] * 3}
        | {"decoder_ffn_dim": 32, "decoder_layers": 2, "decoder_attention_heads": 4, "num_queries": 20},
    ),
}


def random_images(count, height, width):
    """Blocks of colour under noise."""
    blocks = torch.randint(200, (count, 3, height // 16, width // 16)).repeat_interleave(16, 2).repeat_interleave(16, 3)
    return (blocks + torch.randint(56, blocks.shape)).byte()


def _calibrate(norm, inputs):
    """Once, so that the image, and not the biases, decides the output."""
    norm.running_var *= inputs[0].var((0, 2, 3)) + 0.01
    norm.running_mean += inputs[0].mean((0, 2, 3))
    norm._forward_pre_hooks.clear()


def save_rt_detr(folder, shape="narrow", family="RTDetr", classes=CLASSES, **changes):
    torch.manual_seed(0)
    backbone, sizes = SHAPES[shape]
    backbone = hf.RTDetrResNetConfig(**backbone, out_indices=[2, 3, 4])
    config = getattr(hf, f"{family}Config")(
        backbone_config=backbone,
        encoder_in_channels=backbone.hidden_sizes[1:],
        id2label=dict(enumerate(classes)),
        **sizes | changes,
    )
    model = getattr(hf, f"{family}ForObjectDetection")(config).eval()
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            # Boxes that leap across a random map would amplify rounding from layer to layer.
            tensor.normal_(std=tensor[0].numel() ** -0.5 * (0.02 if len(tensor) == 4 and "bbox" in name else 1))
        elif tensor.ndim == 1 and not name.endswith("n_points_scale"):
            tensor.uniform_(*((0.7, 1.3) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    for name, norm in model.named_modules():
        if hasattr(norm, "running_var"):
            norm.register_forward_pre_hook(_calibrate)
            if name.endswith(f"layer.{1 if backbone.layer_type == 'basic' else 2}.normalization"):
                norm.weight.data *= 0.3  # as in a trained ResNet; at full strength, its depth would amplify rounding
    with torch.no_grad():
        model(random_images(1, 256, 256) / 255)
    model.save_pretrained(folder)
    hf.RTDetrImageProcessor().save_pretrained(folder)
    return model
