"""The checkpoints of IDEA Research's own Grounding DINO, such as groundingdino_swint_ogc.pth."""

from math import isqrt
from pathlib import Path
from typing import Any

from .layouts import Layout, Renames, Tensors, count

VOCABULARY = "vocab.txt"

# No shape tells these, and all published models share them.
_POINTS_PER_LEVEL = 4
_BERT_HEAD_WIDTH = 64

_SWIN = "model.backbone.conv_encoder.model"
_FEEDFORWARD = (r"\.linear(\d)\.", r".fc\1.")
_PROJECTIONS = (r"\.in_proj_", ".{query,key,value}.")
_RENAMES: Renames = {
    r"backbone\.0\.patch_embed\.": [
        (r"backbone\.0\.patch_embed", f"{_SWIN}.swin.embeddings"),
        (r"\.proj\.", ".patch_embeddings.projection."),
    ],
    r"backbone\.0\.layers\.": [
        (r"backbone\.0", f"{_SWIN}.swin.encoder"),
        (r"\.norm1\.", ".layernorm_before."),
        (r"\.norm2\.", ".layernorm_after."),
        (r"\.attn\.qkv\.", ".attention.{q,k,v}_proj."),
        (r"\.attn\.proj\.", ".attention.o_proj."),
        (r"\.attn\.", ".attention.relative_position_bias."),
    ],
    r"backbone\.0\.norm": [
        (rf"backbone\.0\.norm{stage}", f"{_SWIN}.hidden_states_norms.stage{stage + 1}") for stage in range(4)
    ],
    r"bert\.": [("bert", "model.text_backbone")],
    r"feat_map\.": [("feat_map", "model.text_projection")],
    r"input_proj\.": [("input_proj", "model.input_proj_vision")],
    r"transformer\.encoder\.layers\.": [
        (r"transformer\.encoder\.layers\.(\d+)", r"model.encoder.layers.\1.deformable_layer"),
        (r"\.norm1\.", ".self_attn_layer_norm."),
        (r"\.norm2\.", ".final_layer_norm."),
        _FEEDFORWARD,
    ],
    r"transformer\.encoder\.text_layers\.": [
        (r"transformer\.encoder\.text_layers\.(\d+)", r"model.encoder.layers.\1.text_enhancer_layer"),
        (r"\.norm1\.", ".layer_norm_before."),
        (r"\.norm2\.", ".layer_norm_after."),
        _FEEDFORWARD,
        _PROJECTIONS,
    ],
    r"transformer\.encoder\.fusion_layers\.": [
        (r"transformer\.encoder\.fusion_layers\.(\d+)", r"model.encoder.layers.\1.fusion_layer"),
        (r"(?<=[._])v(?=[._]|$)", "vision"),
        (r"(?<=[._])l(?=[._]|$)", "text"),
        (r"gamma_(\w+)", r"\1_param"),
    ],
    r"transformer\.decoder\.layers\.": [
        ("transformer", "model"),
        (r"\.cross_attn\.", ".encoder_attn."),
        (r"\.norm1\.", ".encoder_attn_layer_norm."),
        (r"\.ca_text\.", ".encoder_attn_text."),
        (r"\.catext_norm\.", ".encoder_attn_text_layer_norm."),
        (r"\.norm2\.", ".self_attn_layer_norm."),
        (r"\.norm3\.", ".final_layer_norm."),
        _FEEDFORWARD,
        _PROJECTIONS,
    ],
    r"transformer\.": [
        ("transformer", "model"),
        (r"\.tgt_embed\.", ".query_position_embeddings."),
        (r"\.enc_out_bbox_embed\.", ".encoder_output_bbox_embed."),
        (r"\.decoder\.norm\.", ".decoder.layer_norm."),
        (r"\.ref_point_head\.", ".reference_points_head."),
    ],
}


def _config(tensors: Tensors) -> Any:
    from transformers import BertConfig, GroundingDinoConfig, SwinConfig

    stages = [f"backbone.0.layers.{stage}.blocks" for stage in range(count(tensors, "backbone.0.layers"))]
    biases = [tensors[f"{stage}.0.attn.relative_position_bias_table"] for stage in stages]  # [offsets, heads] each
    swin = SwinConfig(
        embed_dim=len(tensors["backbone.0.patch_embed.proj.weight"]),
        depths=[count(tensors, stage) for stage in stages],
        num_heads=[table.shape[1] for table in biases],
        window_size=(isqrt(len(biases[0])) + 1) // 2,
    )
    swin.out_indices = [stage + 1 for stage in range(len(stages)) if f"backbone.0.norm{stage}.weight" in tensors]
    words, text_width = tensors["bert.embeddings.word_embeddings.weight"].shape
    bert = BertConfig(
        vocab_size=words,
        hidden_size=text_width,
        num_hidden_layers=count(tensors, "bert.encoder.layer"),
        num_attention_heads=text_width // _BERT_HEAD_WIDTH,
        intermediate_size=len(tensors["bert.encoder.layer.0.intermediate.dense.weight"]),
    )
    queries, width = tensors["transformer.tgt_embed.weight"].shape
    levels = len(tensors["transformer.level_embed"])
    samples = len(tensors["transformer.encoder.layers.0.self_attn.attention_weights.weight"])
    heads = samples // (levels * _POINTS_PER_LEVEL)
    box_heads = [tensors[f"bbox_embed.{layer}.layers.0.weight"] for layer in range(count(tensors, "bbox_embed"))]
    return GroundingDinoConfig(
        backbone_config=swin,
        text_config=bert,
        num_queries=queries,
        d_model=width,
        num_feature_levels=levels,
        encoder_layers=count(tensors, "transformer.encoder.layers"),
        encoder_ffn_dim=len(tensors["transformer.encoder.layers.0.linear1.weight"]),
        encoder_attention_heads=heads,
        decoder_layers=count(tensors, "transformer.decoder.layers"),
        decoder_ffn_dim=len(tensors["transformer.decoder.layers.0.linear1.weight"]),
        decoder_attention_heads=heads,
        decoder_bbox_embed_share=all(head.equal(box_heads[0]) for head in box_heads),
    )


def _processor(tensors: Tensors, tokenizer_folder: Path) -> Any:
    from transformers import BertTokenizer, GroundingDinoImageProcessor, GroundingDinoProcessor

    tokens = (tokenizer_folder / VOCABULARY).read_bytes().splitlines()
    if len(tokens) != (words := len(tensors["bert.embeddings.word_embeddings.weight"])):
        raise ValueError(f"its text encoder knows {words:,} tokens, and {LAYOUT.tokenizer} has {len(tokens):,}")
    tokenizer = BertTokenizer(vocab={token.decode(): index for index, token in enumerate(tokens)})
    return GroundingDinoProcessor(GroundingDinoImageProcessor(), tokenizer)


LAYOUT = Layout(
    title="Grounding DINO",
    role="proposer",
    model_type="grounding-dino",
    model_class="GroundingDinoForObjectDetection",
    marker="transformer.encoder.fusion_layers.0.gamma_v",
    # Labels for denoising in training, a summary of the text that nothing reads, and two tables of indices.
    unused=r"label_enc\.weight|bert\.pooler\..*|bert\.embeddings\.position_ids|.*\.attn\.relative_position_index",
    renames=_RENAMES,
    config=_config,
    processor=_processor,
    tokenizer="google-bert/bert-base-uncased",
)
