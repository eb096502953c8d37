"""That these files give the makers' own numbers is shown by `make test-reference`."""

import argparse
import os

import numpy as np
import original_checkpoints
import pytest
import torch
from tiny_models import VOCABULARY
from toy_world import draw_image

from damm.configs.errors import ModelError
from damm.configs.loading import load_settings
from damm.pipeline.prior_maker import PriorMaker
from damm.pipeline.weights import find_weights

TENSORS = {"proposer": original_checkpoints.grounding_dino(len(VOCABULARY)), "segmenter": original_checkpoints.sam()}
BERT = "google-bert/bert-base-uncased"


@pytest.fixture
def save(hub, tmp_path):
    hub.publish(BERT, {"vocab.txt": "\n".join(VOCABULARY).encode(), "model.safetensors": b"not needed"})

    def save(content, name="model.pth", **options):
        torch.save(content, tmp_path / name, **options)
        return str(tmp_path / name)

    return save


def load(path, role):
    return find_weights(path, role).load_model(None)


def test_original_checkpoints_give_priors_whatever_their_names(save, hub):
    published = {f"module.{name}": tensor for name, tensor in TENSORS["proposer"].items()}
    training = {"args": argparse.Namespace(lr=1e-4), "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}}
    models = {
        "proposer.model": save({"model": published, **training}, "sam_vit_h_4b8939.pth"),
        "segmenter.model": save(TENSORS["segmenter"], "swint"),
    }
    maker = PriorMaker(["car", "traffic light"], load_settings(overrides=models | {"tiling.mode": "never"}))
    (priors,) = maker([draw_image(np.random.default_rng(0), (400, 64))[0]])
    assert priors.proposals.scores.shape == (12, 2) and priors.proposals.embeddings.shape == (12, 32)
    assert not priors.polygons.fallbacks.all()
    assert not any("safetensors" in request for request in hub.requests)


@pytest.mark.parametrize("role", TENSORS)
def test_every_weight_arrives_and_none_is_made_up(save, role):
    def values(tensors, left_out):
        kept = [one.flatten() for name, one in tensors.items() if not any(part in name for part in left_out)]
        return torch.cat(kept).unique()

    theirs = values(TENSORS[role], ["label_enc", "pooler", "position_ids", "position_index"])
    ours = values(load(save(TENSORS[role]), role).state_dict(), ["swin.layernorm"])  # whose output nothing reads
    assert ours.equal(theirs)


def test_the_architecture_follows_from_the_shapes(save):
    dino = load(save(original_checkpoints.grounding_dino(len(VOCABULARY), window=12)), "proposer").config
    swin = dino.backbone_config
    assert (swin.window_size, list(swin.depths), list(swin.num_heads)) == (12, [1, 1, 2, 1], [1, 2, 4, 8])
    assert (dino.encoder_attention_heads, dino.decoder_layers) == (2, 2)
    vit = load(save(TENSORS["segmenter"], "sam.pth"), "segmenter").config.vision_config
    assert (vit.image_size, vit.window_size, list(vit.global_attn_indexes), vit.num_attention_heads) == (128, 3, [1], 3)


def test_box_heads_that_were_trained_apart_stay_apart(save):
    own = torch.randn(32, 32)
    tensors = TENSORS["proposer"] | {f"{at}bbox_embed.1.layers.0.weight": own for at in ("", "transformer.decoder.")}
    model = load(save(tensors), "proposer")
    for heads in (model.bbox_embed, model.model.decoder.bbox_embed):
        assert [head.layers[0].weight.equal(own) for head in heads] == [False, True]


@pytest.mark.parametrize(
    ("role", "name", "shape", "message"),
    [
        ("proposer", "transformer.decoder.layers.1.ca_text.in_proj_bias", None, "lacks 3 weights"),
        ("proposer", "transformer.tgt_embed.weight", None, "lacks the weight transformer.tgt_embed.weight"),
        ("proposer", "feat_map.lora_A", (4,), "1 of its weights do not fit Grounding DINO.*lora_A"),
        ("proposer", "mask_head.weight", (4,), "do not fit Grounding DINO, such as mask_head.weight"),
        ("segmenter", "image_encoder.neck.3.bias", None, "lacks 1 weights"),
        ("segmenter", "mask_decoder.hf_token.weight", (1, 32), "do not fit SAM.*hf_token"),
        ("segmenter", "mask_decoder.iou_token.weight", (2, 32), "do not fit SAM.*iou_token"),
    ],
)
def test_a_missing_stray_or_misshapen_weight_is_named(save, role, name, shape, message):
    tensors = {key: one for key, one in TENSORS[role].items() if key != name}
    with pytest.raises(ModelError, match=message):
        load(save(tensors | ({name: torch.ones(shape)} if shape else {})), role)


@pytest.mark.parametrize(
    ("zipped", "cause"), [(True, r"holds Python code \(\w+.mkdir\).*never run"), (False, "before 1.6.*save it anew")]
)
def test_code_in_a_checkpoint_is_refused_and_never_runs(save, tmp_path, zipped, cause):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = save({"model": TENSORS["segmenter"], "extra": Code()}, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match=cause):
        find_weights(path, "segmenter")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "role", "message"),
    [
        (TENSORS["segmenter"], "proposer", "holds SAM, which goes with --segmenter"),
        ({"model": TENSORS["proposer"]}, "segmenter", "holds Grounding DINO, which goes with --proposer"),
        ({"model": {"image_encoder.trunk.pos_embed": torch.ones(1)}}, "segmenter", "SAM 2.*facebook/sam2.1-hiera-tiny"),
        ({"model": torch.nn.Linear(1, 1), "epoch": -1}, "proposer", "holds Python code"),  # as YOLO is saved
        ({"conv1.weight": torch.ones(1), 3: None}, "proposer", "not an original checkpoint of Grounding DINO or SAM"),
        (torch.ones(1), "proposer", "not an original checkpoint"),
    ],
)
def test_another_models_file_gets_one_message(save, content, role, message):
    with pytest.raises(ModelError, match=rf"^Cannot use \S+model.pth as the {role}: [^\n]*{message}[^\n]*$"):
        find_weights(save(content), role)


def test_a_failed_download_is_called_that(save, tmp_path):
    path = save(TENSORS["segmenter"])
    whole = (tmp_path / "model.pth").read_bytes()
    for content in (b"", whole[:3], whole[: len(whole) // 2], whole[:-30], b"<!DOCTYPE html>", b"version https://git"):
        (tmp_path / "model.pth").write_bytes(content)
        with pytest.raises(ModelError, match=r"cut short.*download it again"):
            find_weights(path, "segmenter")


def test_the_digest_follows_the_content_and_the_tokenizer(save, hub, tmp_path):
    first = find_weights(save(TENSORS["proposer"]), "proposer").digest
    moved = str((tmp_path / "model.pth").rename(tmp_path / "moved.pth"))
    assert find_weights(moved, "proposer").digest == first
    assert find_weights(save(TENSORS["proposer"] | {"feat_map.bias": torch.ones(32)}), "proposer").digest != first
    hub.publish(BERT, {"vocab.txt": b"other\nwords"})
    other = find_weights(moved, "proposer", update=True)
    assert other.digest != first
    with pytest.raises(ModelError, match=f"{BERT} has 2"):
        other.load_processor(None)


def test_a_tokenizer_that_is_not_here_is_named_with_the_way_out(save, hub):
    hub.vanish()
    with pytest.raises(ModelError, match=rf"(?s)tokenizer of .*{BERT}.*damm fetch --proposer"):
        find_weights(save(TENSORS["proposer"]), "proposer")
