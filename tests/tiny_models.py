"""transformers' real architectures, a few thousand times smaller, with seeded random weights."""

import string

import torch
import transformers as hf

WORDS = ["car", "van", "bus", "person", "traffic", "light", "tri", "##cycle", "awning", "-", "st", "bernard", "red"]
WORDS += [f"w{number}" for number in range(40)]
_MARKS = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
VOCABULARY = [_MARKS.get(index, f"[unused{index}]") for index in range(1030)] + WORDS


def _save(folder, model, *processors):
    for part in (model, *processors):
        part.save_pretrained(folder)
    return folder


def _shake(model, scale=0.1):
    """Layers that start at zero would hide faults behind them."""
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=scale)
    return model


def _labels(names):
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


_TRANSFORMER = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 10,
}
_SIZE = {"shortest_edge": 128, "longest_edge": 256}


def detr(folder, seed=0, family="Detr"):
    torch.manual_seed(seed)
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
    config = getattr(hf, f"{family}Config")(
        backbone_config=backbone, **_TRANSFORMER, **_labels(["N/A", "red", "blue", "motorbike", "person"])
    )
    model = getattr(hf, f"{family}ForObjectDetection")(config)
    for name, buffer in model.named_buffers():  # the frozen norms' statistics
        if name.endswith(("running_mean", "running_var")):
            buffer += 0.4 * torch.rand_like(buffer) - 0.2
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    torch.nn.init.normal_(model.model.query_position_embeddings.weight, std=3)
    model.class_labels_classifier.weight.data *= 0.3  # every query then passes the usual threshold
    _shake(model)
    return _save(folder, model, getattr(hf, f"{family}ImageProcessor")(size=_SIZE))


def rt_detr(folder):
    torch.manual_seed(0)
    backbone = hf.RTDetrResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4])
    sizes = {"encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    config = hf.RTDetrConfig(backbone_config=backbone, **sizes, **_TRANSFORMER, **_labels(["red"]))
    model = hf.RTDetrForObjectDetection(config)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        elif name.endswith("weight"):
            tensor.fill_(1)
    return _save(folder, model, hf.RTDetrImageProcessor(size={"height": 128, "width": 128}))


def grounding_dino(folder, family="GroundingDino"):
    torch.manual_seed(0)
    config = getattr(hf, f"{family}Config")(
        backbone_config=hf.SwinConfig(
            embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4]
        ),
        text_config=hf.BertConfig(
            vocab_size=len(VOCABULARY), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
        ),
        max_text_len=32,
        init_std=0.2,
        **_TRANSFORMER,
    )
    model = _shake(getattr(hf, f"{family}ForObjectDetection")(config), 0.02)
    model.model.decoder.layer_norm.weight.data *= 0.2  # keeps the scores away from 0 and 1
    tokenizer = hf.BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)})
    return _save(folder, model, hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(size=_SIZE), tokenizer))


def owl(folder, family="OwlViT"):
    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(hf, f"{family}Config")(
        text_config=tower | {"vocab_size": len(vocabulary), "max_position_embeddings": 24},
        vision_config=tower | {"image_size": 64, "patch_size": 16},
        projection_dim=32,
    )
    model = getattr(hf, f"{family}ForObjectDetection")(config)
    for parameter in (*model.class_head.parameters(), *model.box_head.parameters()):
        torch.nn.init.normal_(parameter, std=0.1)
    images = getattr(hf, f"{family}ImageProcessor")(size={"height": 64, "width": 64})
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=24)
    return _save(folder, model, getattr(hf, f"{family}Processor")(images, tokenizer))


_PROMPTS = {"hidden_size": 32, "image_size": 256, "patch_size": 16}
_MASKS = {"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 32}


def _enliven(sam):
    for name, parameter in sam.named_parameters():
        if parameter.ndim > 1 and name.startswith(("mask_decoder", "prompt_encoder")) and "positional" not in name:
            torch.nn.init.normal_(parameter, std=0.2)
    sam.prompt_encoder.shared_embedding.positional_embedding.data.normal_()
    return sam


def sam(folder):
    torch.manual_seed(0)
    vision = hf.SamVisionConfig(
        hidden_size=16,
        output_channels=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=256,
        global_attn_indexes=[0],
        num_pos_feats=16,
        mlp_dim=32,
        initializer_range=0.02,
    )
    config = hf.SamConfig(vision_config=vision, prompt_encoder_config=_PROMPTS, mask_decoder_config=_MASKS)
    images = hf.SamImageProcessor(size={"longest_edge": 256}, pad_size={"height": 256, "width": 256})
    return _save(folder, _enliven(hf.SamModel(config)), hf.SamProcessor(images))


def sam2(folder):
    torch.manual_seed(0)
    hiera = hf.Sam2HieraDetConfig(
        hidden_size=8,
        image_size=[256, 256],
        blocks_per_stage=[1, 1, 1, 1],
        embed_dim_per_stage=[8, 16, 32, 64],
        num_attention_heads_per_stage=[1] * 4,
        window_size_per_stage=[8, 4, 4, 4],
        global_attention_blocks=[],
    )
    vision = hf.Sam2VisionConfig(
        backbone_config=hiera,
        backbone_channel_list=[64, 32, 16, 8],
        backbone_feature_sizes=[[64, 64], [32, 32], [16, 16]],
        fpn_hidden_size=32,
    )
    config = hf.Sam2Config(vision_config=vision, prompt_encoder_config=_PROMPTS, mask_decoder_config=_MASKS)
    images = hf.Sam2ImageProcessor(size={"height": 256, "width": 256})
    return _save(folder, _enliven(hf.Sam2Model(config)), hf.Sam2Processor(images))
