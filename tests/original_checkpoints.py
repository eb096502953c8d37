"""Tiny checkpoints with the names and shapes that the makers' own modules give their tensors."""

import torch


class Tensors(dict):
    def add(self, name, *shape):
        self[name] = torch.randn(shape) * (0.5 / max(1, torch.Size(shape[1:]).numel()) ** 0.5)

    def layer(self, name, *shape):
        """A linear layer, a convolution or a norm."""
        self.add(f"{name}.weight", *shape)
        self.add(f"{name}.bias", shape[0])

    def layers(self, parent, names, *shape):
        for name in names.split():
            self.layer(f"{parent}.{name}", *shape)

    def mlp(self, name, *widths):
        for index in range(len(widths) - 1):
            self.layer(f"{name}.layers.{index}", widths[index + 1], widths[index])

    def attention(self, name, width):
        self.add(f"{name}.in_proj_weight", 3 * width, width)
        self.add(f"{name}.in_proj_bias", 3 * width)
        self.layer(f"{name}.out_proj", width, width)

    def deformable(self, name, width, heads):
        self.layer(f"{name}.sampling_offsets", heads * 32, width)
        self.layer(f"{name}.attention_weights", heads * 16, width)
        self.layers(name, "value_proj output_proj", width, width)


def grounding_dino(words, window=3):
    torch.manual_seed(0)
    tensors, width, text = Tensors(), 32, 64
    tensors.layer("backbone.0.patch_embed.proj", 4, 3, 4, 4)
    tensors.layer("backbone.0.patch_embed.norm", 4)
    for stage, channels in enumerate([4, 8, 16, 32]):
        for index in range(1 + (stage == 2)):
            block = f"backbone.0.layers.{stage}.blocks.{index}"
            tensors.layers(block, "norm1 norm2", channels)
            tensors.layer(f"{block}.attn.qkv", 3 * channels, channels)
            tensors.layer(f"{block}.attn.proj", channels, channels)
            tensors.add(f"{block}.attn.relative_position_bias_table", (2 * window - 1) ** 2, channels // 4)
            tensors[f"{block}.attn.relative_position_index"] = torch.zeros(window**2, window**2, dtype=torch.long)
            tensors.layer(f"{block}.mlp.fc1", 4 * channels, channels)
            tensors.layer(f"{block}.mlp.fc2", channels, 4 * channels)
        if stage < 3:
            tensors.add(f"backbone.0.layers.{stage}.downsample.reduction.weight", 2 * channels, 4 * channels)
            tensors.layer(f"backbone.0.layers.{stage}.downsample.norm", 4 * channels)
        if stage > 0:
            tensors.layer(f"backbone.0.norm{stage}", channels)
    for level, shape in enumerate([(8, 1, 1), (16, 1, 1), (32, 1, 1), (32, 3, 3)]):
        tensors.layer(f"input_proj.{level}.0", width, *shape)
        tensors.layer(f"input_proj.{level}.1", width)

    for table, rows in {"word": words, "position": 512, "token_type": 2}.items():
        tensors.add(f"bert.embeddings.{table}_embeddings.weight", rows, text)
    tensors["bert.embeddings.position_ids"] = torch.arange(512)[None]
    tensors.layers("bert", "embeddings.LayerNorm", text)
    tensors.layers("bert", "pooler.dense", text, text)
    tensors.layers("bert.encoder.layer.0", "attention.output.LayerNorm output.LayerNorm", text)
    tensors.layers("bert.encoder.layer.0", "intermediate.dense output.dense", text, text)
    tensors.layers("bert.encoder.layer.0.attention", "self.query self.key self.value output.dense", text, text)
    tensors.layer("feat_map", width, text)
    tensors.add("label_enc.weight", 2001, width)

    image, words, fusion = (f"transformer.encoder.{kind}layers.0" for kind in ("", "text_", "fusion_"))
    tensors.deformable(f"{image}.self_attn", width, 2)
    tensors.attention(f"{words}.self_attn", width)
    for layer, hidden in ((image, 48), (words, 24)):
        tensors.layers(layer, "norm1 norm2", width)
        tensors.layer(f"{layer}.linear1", hidden, width)
        tensors.layer(f"{layer}.linear2", width, hidden)
    tensors.layers(fusion, "layer_norm_v layer_norm_l", width)
    tensors.layers(f"{fusion}.attn", "v_proj l_proj values_v_proj values_l_proj", 24, width)
    tensors.layers(f"{fusion}.attn", "out_v_proj out_l_proj", width, 24)
    for side in "vl":
        tensors.add(f"{fusion}.gamma_{side}", width)

    box_head = Tensors()
    box_head.mlp("", width, width, width, 4)
    for index in range(2):
        layer = f"transformer.decoder.layers.{index}"
        tensors.deformable(f"{layer}.cross_attn", width, 2)
        tensors.attention(f"{layer}.ca_text", width)
        tensors.attention(f"{layer}.self_attn", width)
        tensors.layers(layer, "norm1 norm2 norm3 catext_norm", width)
        tensors.layers(layer, "linear1 linear2", width, width)
        for owner in ("", "transformer.decoder."):
            tensors |= {f"{owner}bbox_embed.{index}{name}": tensor for name, tensor in box_head.items()}
    tensors.mlp("transformer.decoder.ref_point_head", 2 * width, width, width)
    tensors.mlp("transformer.enc_out_bbox_embed", width, width, width, 4)
    tensors.layers("transformer", "decoder.norm enc_output_norm", width)
    tensors.layer("transformer.enc_output", width, width)
    tensors.add("transformer.level_embed", 4, width)
    tensors.add("transformer.tgt_embed.weight", 12, width)
    return dict(tensors)


def sam():
    torch.manual_seed(0)
    tensors, width, channels = Tensors(), 24, 32
    tensors.add("image_encoder.pos_embed", 1, 8, 8, width)
    tensors.layer("image_encoder.patch_embed.proj", width, 3, 16, 16)
    for index, side in enumerate([3, 8, 3]):
        block = f"image_encoder.blocks.{index}"
        tensors.layers(block, "norm1 norm2", width)
        tensors.layers(block, "attn.proj mlp.lin1 mlp.lin2", width, width)
        tensors.layer(f"{block}.attn.qkv", 3 * width, width)
        for axis in "hw":
            tensors.add(f"{block}.attn.rel_pos_{axis}", 2 * side - 1, width // 3)
    tensors.add("image_encoder.neck.0.weight", channels, width, 1, 1)
    tensors.add("image_encoder.neck.2.weight", channels, channels, 3, 3)
    tensors.layers("image_encoder.neck", "1 3", channels)

    tensors.add("prompt_encoder.pe_layer.positional_encoding_gaussian_matrix", 2, channels // 2)
    for name in ("not_a_point_embed", "no_mask_embed", *(f"point_embeddings.{index}" for index in range(4))):
        tensors.add(f"prompt_encoder.{name}.weight", 1, channels)
    for index, shape in {0: (4, 1, 2, 2), 1: (4,), 3: (16, 4, 2, 2), 4: (16,), 6: (channels, 16, 1, 1)}.items():
        tensors.layer(f"prompt_encoder.mask_downscaling.{index}", *shape)

    def attention(name, inner):
        tensors.layers(name, "q_proj k_proj v_proj", inner, channels)
        tensors.layer(f"{name}.out_proj", channels, inner)

    for layer in ("mask_decoder.transformer.layers.0", "mask_decoder.transformer.layers.1"):
        attention(f"{layer}.self_attn", channels)
        attention(f"{layer}.cross_attn_token_to_image", channels // 2)
        attention(f"{layer}.cross_attn_image_to_token", channels // 2)
        tensors.layers(layer, "norm1 norm2 norm3 norm4", channels)
        tensors.layers(layer, "mlp.lin1 mlp.lin2", channels, channels)
    attention("mask_decoder.transformer.final_attn_token_to_image", channels // 2)
    tensors.layer("mask_decoder.transformer.norm_final_attn", channels)
    tensors.add("mask_decoder.iou_token.weight", 1, channels)
    tensors.add("mask_decoder.mask_tokens.weight", 4, channels)
    for index, (inputs, outputs) in {0: (channels, 8), 3: (8, 4)}.items():
        tensors.add(f"mask_decoder.output_upscaling.{index}.weight", inputs, outputs, 2, 2)
        tensors.add(f"mask_decoder.output_upscaling.{index}.bias", outputs)
    tensors.layer("mask_decoder.output_upscaling.1", 8)
    for index in range(4):
        tensors.mlp(f"mask_decoder.output_hypernetworks_mlps.{index}", channels, channels, channels, 4)
    tensors.mlp("mask_decoder.iou_prediction_head", channels, 16, 16, 4)
    return dict(tensors)
