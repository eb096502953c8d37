from itertools import count
from types import SimpleNamespace

import pytest
import timm
import torch
import transformers as hf
from comparison.rival_models import fine_tunable, new_rt_detr, own_canvas
from comparison.rival_trainer import RivalTrainer
from comparison.rivals import RivalRun, train_rival
from comparison.trials import STATE
from safetensors.torch import save_file
from torchvision.ops import box_convert

from damm.configs.errors import ModelError
from damm.configs.settings import BackboneSettings
from damm.pipeline.weights import find_weights

LABELS = [{"boxes": torch.tensor([[0.5, 0.5, 0.2, 0.2]]), "class_labels": torch.tensor([1])}]
NARROW = {"d_model": "32", "encoder_hidden_dim": "32", "decoder_in_channels": "[32, 32, 32]", "num_queries": "10"}


def ticking():
    """A watch on which every step takes a second."""
    return SimpleNamespace(seconds=count().__next__)


def test_a_fine_tuned_detr_starts_with_the_answers_of_its_source(tiny):
    weights, images = find_weights(tiny("detr"), "proposer"), torch.randint(256, (1, 3, 128, 128)).byte()
    # Five classes, as many as the source has, so that no shape gives the rows away.
    phrases = {"blue": ["blue"], "motorcycle": ["motorcycle"], "walker": ["person"], "red": ["red"], "new": ["new"]}
    pixels = hf.AutoImageProcessor.from_pretrained(tiny("detr"))(images=images, return_tensors="pt")
    theirs = hf.AutoModelForObjectDetection.from_pretrained(tiny("detr"))(**pixels)
    ours = fine_tunable(weights, phrases, 0, {}).eval()(images)
    torch.testing.assert_close(
        ours.logits[..., [0, 1, 2, 3, 5]], theirs.logits[..., [2, 3, 4, 1, 5]], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(ours.pred_boxes, theirs.pred_boxes, atol=1e-4, rtol=0)
    assert own_canvas(weights, (400, 300)) == (160, 128)


def test_detr_has_transformers_loss_on_every_layer(tiny):
    rival = fine_tunable(find_weights(tiny("detr"), "proposer"), {"blue": ["blue"], "red": ["red"]}, 0, {}).eval()
    images, decoder = torch.randint(256, (1, 3, 64, 64)), rival.model.model.decoder
    loss, last = rival.loss(images, LABELS), rival(images, labels=LABELS).loss
    decoder.layers = decoder.layers[:1]
    torch.testing.assert_close(loss, last + rival(images, labels=LABELS).loss)


def test_a_trained_rt_detr_takes_new_classes(tiny):
    rival = fine_tunable(find_weights(tiny("rt_detr"), "proposer"), {"blue": ["blue"], "red": ["red"]}, 0, {}).train()
    assert rival.loss(torch.randint(256, (1, 3, 64, 64)), LABELS).isfinite()


def test_a_prompted_model_cannot_be_fine_tuned(tiny):
    with pytest.raises(ModelError, match="no fixed classes"):
        fine_tunable(find_weights(tiny("owl"), "proposer"), {"red": ["red"]}, 0, {})


def test_a_new_rt_detr_has_our_backbone_a_live_signal_and_precise_boxes(tmp_path):
    source, images = timm.create_model("test_resnet").eval(), torch.randint(256, (2, 3, 64, 64)).byte()
    save_file(source.state_dict(), tmp_path / "backbone.safetensors")
    settings = BackboneSettings(name="test_resnet", weights=str(tmp_path / "backbone.safetensors"), frozen_stride=4)
    rival = new_rt_detr(settings, ["red", "blue"], NARROW).train()

    backbone, pixels = rival.model.model.backbone.model, (images - rival.mean) / rival.std
    torch.testing.assert_close(backbone(pixels).feature_maps[-1], source.forward_features(pixels))
    trained = {name.split(".")[1] for name, parameter in backbone.named_parameters() if parameter.requires_grad}
    assert trained == {"layer2", "layer3", "layer4"}
    with torch.autocast("cpu", torch.bfloat16):
        outputs = rival(images)
    assert min(one.std() for one in outputs.encoder_last_hidden_state) > 0.1
    assert outputs.logits.sigmoid().median() < 0.03
    assert outputs.pred_boxes.dtype == outputs.enc_topk_bboxes.dtype == outputs.logits.dtype == torch.float32


@pytest.mark.parametrize("fields", ["like=fine-tuned model={detr}", "like=rt-detr"])
def test_only_a_rivals_backbone_learns_at_the_lower_rate(trial_of, tiny, fields):
    trainer = RivalRun(trial_of(f"a {fields.format(detr=tiny('detr'))} input.size=[64,64]")).trainer
    backbone = set(trainer.rival.model.model.backbone.parameters())
    rates = {(one in backbone, group["rate"]) for group in trainer.optimizer.param_groups for one in group["params"]}
    assert rates == {(True, 0.1), (False, 1)}


def test_a_rival_in_pieces_ends_as_one_in_one_piece(trial_of, tiny, monkeypatch):
    arm = f"a like=fine-tuned model={tiny('detr')} train.minutes=0.1 machine.save_seconds=2 input.size=[64,64]"
    whole, pieces = trial_of(arm), trial_of(arm, out="pieces")
    for trial in (whole, pieces):
        trial.folder.mkdir(parents=True)
    expected, train_on, steps = train_rival(whole, ticking()), RivalTrainer.train_on, []

    def dying(trainer, batch):
        steps.append(trainer.step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return train_on(trainer, batch)

    monkeypatch.setattr(RivalTrainer, "train_on", dying)
    with pytest.raises(KeyboardInterrupt):
        train_rival(pieces, ticking())
    assert train_rival(pieces, ticking()) == expected
    assert steps == [0, 1, 2, 3, 4, 3, 4, 5]
    assert [(point.step, point.seconds) for point in expected.curve] == [(3, 3), (6, 6)]
    first, second = (torch.load(trial.folder / STATE)["trainer"]["parts"][:2] for trial in (whole, pieces))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_rival_that_gives_the_labels_scores_100(trial_of, tiny, dataset, monkeypatch):
    run, samples = RivalRun(trial_of(f"a like=fine-tuned model={tiny('detr')}")), iter(dataset.split("val"))

    def answer(_):
        sample = next(samples)
        boxes = box_convert(torch.tensor(sample.labels.boxes / ((sample.width, sample.height) * 2)), "xyxy", "cxcywh")
        return SimpleNamespace(logits=9 * torch.eye(3)[sample.labels.class_ids][None], pred_boxes=boxes[None])

    monkeypatch.setattr(run.trainer.ema.module, "forward", answer)
    assert run.score(final=True).figures["AP"] == pytest.approx(100)
