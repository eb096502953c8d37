"""Runs in the reference environment: saves one of the makers' models with random weights, and what their code answers.

    python run_originals.py MODEL FOLDER CLASS...

Reads the pictures in FOLDER, and writes `model.pth` and `answers.npz` there. It imports nothing of ours.
"""

import argparse
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

# The published configuration, and what is cut from it. `shallow` is cheap enough to run once for each mutation.
GROUNDING_DINOS = {
    "swin_t": ("GroundingDINO_SwinT_OGC.py", {}, 12),
    "swin_b": ("GroundingDINO_SwinB_cfg.py", {"enc_layers": 1, "dec_layers": 2}, 1),
    "shallow": ("GroundingDINO_SwinT_OGC.py", {"enc_layers": 1, "dec_layers": 2, "num_queries": 100}, 1),
}
SAM_INPUT_SIDES = {"vit_b": 1024, "vit_l": 160, "vit_h": 160}
TIE = 2e-4  # in logits


@torch.no_grad()
def randomise(model):
    """Leaves no parameter at a zero or one that would hide a fault, and keeps the signal's size in each layer."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            lookup = any(part in name for part in ("embeddings.", "_embed.weight", "token", "pos_embed", "level_embed"))
            is_table = "relative_position_bias" in name or (
                lookup and "token_to" not in name and "to_token" not in name
            )
            bound = 1 if is_table else (3 / parameter[0].numel()) ** 0.5
            parameter.uniform_(-bound, bound)
        elif name.endswith(("weight", "gamma_v", "gamma_l")):
            parameter.uniform_(0.7, 1.3)
        else:
            parameter.uniform_(-0.1, 0.1)
        # Full-size residual branches would make all tokens alike after a few layers.
        if name.endswith(("out_proj.weight", "attention.output.dense.weight", "gamma_v", "gamma_l")):
            parameter *= 0.3
    return model.eval()


def settle_ties(queries, _module, _inputs, logits):
    """Query N starts from the Nth best cell, and rounding may swap two cells that tie. Their queries are made equal."""
    best = logits[0].amax(1).topk(len(queries.weight) + 1).values
    ties = -best.diff() < TIE
    assert not ties[-1] and ties.float().mean() < 0.5, ties
    for rank in ties.nonzero().flatten():
        queries.weight[rank + 1] = queries.weight[rank]


def grounding_dino(name, folder, classes):
    import groundingdino
    from groundingdino.models import build_model
    from groundingdino.util import get_tokenlizer, inference, vl_utils
    from groundingdino.util.slconfig import SLConfig
    from huggingface_hub import snapshot_download
    from transformers import BertConfig, BertModel

    file, cuts, bert_layers = GROUNDING_DINOS[name]
    config = SLConfig.fromfile(str(Path(groundingdino.__file__).parent / "config" / file))
    config.merge_from_dict(cuts)
    tokenizer_files = ["config.json", "tokenizer*.json", "vocab.txt"]
    config.text_encoder_type = snapshot_download("google-bert/bert-base-uncased", allow_patterns=tokenizer_files)
    bert = BertModel(BertConfig(num_hidden_layers=bert_layers))
    with patch.object(get_tokenlizer, "get_pretrained_language_model", return_value=bert):
        model = randomise(build_model(config))
    model.transformer.decoder.norm.weight.data *= 0.1  # keeps the scores away from 0 and 1
    model.bbox_embed[0].layers[-1].weight.data *= 0.2  # and the boxes from the picture's edges

    seen = {}
    model.transformer.enc_out_class_embed.register_forward_hook(partial(settle_ties, model.transformer.tgt_embed))
    model.register_forward_hook(lambda _, __, outputs: seen.update(outputs))
    model.transformer.register_forward_hook(lambda _, __, outputs: seen.update(embeddings=outputs[0][-1]))
    caption, spans = vl_utils.build_captions_and_token_span(classes, force_lowercase=True)
    _, pixels = inference.load_image(str(folder / "scene.png"))
    boxes, _, _ = inference.predict(model, pixels, caption, box_threshold=0, text_threshold=1, device="cpu")
    tokenized = model.tokenizer(caption)
    token_scores = seen["pred_logits"][0].sigmoid()
    tokens_of_class = vl_utils.create_positive_map_from_span(tokenized, [spans[one.lower()] for one in classes])
    inputs = {path.stem: inference.load_image(str(path))[1] for path in folder.glob("shape-*.png")}

    # As the published files are, with what training left in them.
    leftovers = {"label_enc.weight": torch.randn(2001, 256), "bert.embeddings.position_ids": torch.arange(512)[None]}
    weights = {f"module.{key}": tensor for key, tensor in (model.state_dict() | leftovers).items()}
    torch.save({"model": weights, "args": argparse.Namespace(lr=1e-4)}, folder / "model.pth")
    return inputs | {
        "boxes": boxes,
        "scores": token_scores @ tokens_of_class.T,
        "embeddings": seen["embeddings"][0],
        "token_ids": tokenized["input_ids"],
        "token_scores": token_scores[:, : len(tokenized["input_ids"])],
    }


def sam(name, folder, _):
    import cv2
    from segment_anything import SamPredictor, sam_model_registry

    builder, side = import_module("segment_anything.build_sam"), SAM_INPUT_SIDES[name]
    encoder, prompts = builder.ImageEncoderViT, builder.PromptEncoder
    sizes = {"image_embedding_size": (side // 16,) * 2, "input_image_size": (side,) * 2}
    with (
        patch.object(builder, "ImageEncoderViT", lambda **options: encoder(**options | {"img_size": side})),
        patch.object(builder, "PromptEncoder", lambda **options: prompts(**options | sizes)),
    ):
        torch.manual_seed(0)  # the positional encoding is a random buffer
        model = sam_model_registry[name]()
    blocks = model.image_encoder.blocks
    for index in range(3, len(blocks)) if name != "vit_b" else []:  # repeating the big matrices saves gigabytes
        for layer in ("attn.qkv", "attn.proj", "mlp.lin1", "mlp.lin2"):
            blocks[index].get_submodule(layer).weight = blocks[index % 3].get_submodule(layer).weight
    randomise(model)
    quality = model.mask_decoder.iou_prediction_head.layers[-1]
    quality.weight.data *= 0.2
    quality.bias.data += 0.5  # within 0 to 1, as a trained model's is
    torch.save(model.state_dict(), folder / "model.pth")

    predictor = SamPredictor(model)
    predictor.set_image(cv2.imread(str(folder / "scene.png")), image_format="BGR")
    answers = [predictor.predict(box=box, multimask_output=False) for box in np.load(folder / "boxes.npy")]
    masks, qualities, logits = map(np.concatenate, zip(*answers, strict=True))
    return {"embedding": predictor.get_image_embedding()[0], "masks": masks, "qualities": qualities, "logits": logits}


if __name__ == "__main__":
    name, folder, *classes = sys.argv[1:]
    # Every weight is drawn afterwards, so drawing it now would only take time.
    with patch.object(torch.nn.Linear, "reset_parameters"), torch.no_grad():
        answers = (grounding_dino if name in GROUNDING_DINOS else sam)(name, Path(folder), classes)
    np.savez(Path(folder) / "answers.npz", **{key: np.asarray(value) for key, value in answers.items()})
