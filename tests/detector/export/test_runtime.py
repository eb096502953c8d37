import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps
from toy_networks import assert_same_answers, live_rows, scene

from damm.configs.errors import ModelError
from damm.configs.settings import MachineSettings
from damm.detector.checkpoint import load_model
from damm.detector.export.runtime import OnnxModel
from damm.detector.inputs.batches import collate
from damm.detector.inputs.scenes import pick
from damm.detector.model.records import PriorBatch

CPU = MachineSettings(device="cpu")
PAGE = Path(__file__).parents[3] / "docs" / "export.md"


def batch_with(*counts):
    scenes = [scene(seed, false_priors=40) for seed in range(len(counts))]
    return collate([one._replace(priors=pick(one.priors, slice(n))) for one, n in zip(scenes, counts, strict=True)])


@pytest.mark.parametrize(("name", "run"), [("fp32", "run"), ("priors", "run"), ("papers", "papers")])
def test_a_batch_of_three_with_no_prior_one_and_many_matches_pytorch(exported, world, name, run):
    file = OnnxModel.open(Path(exported(name)["file"]), CPU)
    network = load_model(world.folder / run).with_budget(exported(name)["budget"]).network
    images, priors, _ = batch_with(0, 1, 15)
    expected = network.answer(images, priors if file.card.priors else None)
    assert_same_answers(file.answer(images, priors), expected)
    assert_same_answers(file.answer(images[:1]), network.answer(images[:1]))


def test_pruning_is_in_the_graph(exported):
    images, priors, _ = batch_with(0, 15)
    halved, dropped = (OnnxModel.open(Path(exported(name)["file"]), CPU) for name in ("fp32", "priors"))
    assert halved.answer(images).xyxy.shape == (2, 12, 4)
    assert len(live_rows(dropped.answer(images, priors), 1)) == 24 + 15 - 9 - 3


def test_priors_beyond_the_graphs_rows_are_left_out(exported, world):
    file, (images, priors, _) = OnnxModel.open(Path(exported("priors")["file"]), CPU), batch_with(35)
    network = load_model(world.run).with_budget(exported("priors")["budget"]).network
    best = PriorBatch(*(column[:, :20] for column in priors))
    assert_same_answers(file.answer(images, priors), network.answer(images, best))


def test_fp16_follows_fp32_on_a_white_image_and_a_real_one(exported):
    images = batch_with(0, 0).images.clone()
    images[0] = 255
    half, full = (OnnxModel.open(Path(exported(name)["file"]), CPU).answer(images) for name in ("fp16", "fp32"))
    assert half.xyxy.isfinite().all() and half.logits.isfinite().all()
    torch.testing.assert_close(half.logits.amax(1), full.logits.amax(1), atol=0.05, rtol=0)
    assert torch.cdist(half.xyxy[1], full.xyxy[1]).amin(1).median() < 0.005


def test_the_documented_script_gives_pytorchs_detections_without_torch(exported, world):
    script = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)[0]
    assert len([line for line in script.splitlines() if line]) == 10
    exif = Image.Exif()
    exif[0x0112] = 6
    scene(0).image.resize((200, 300)).save("turned.png", exif=exif)
    absent = "import sys; sys.modules.update(dict.fromkeys(['torch', 'damm', 'onnx']))\n"
    command = [sys.executable, "-c", absent + script, exported("fp32")["file"], "turned.png"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]

    upright = ImageOps.exif_transpose(Image.open("turned.png")).resize((128, 96), Image.Resampling.BILINEAR)
    pixels = torch.tensor(np.asarray(upright)).permute(2, 0, 1)[None]
    model = load_model(world.run)
    boxes, logits, _ = (column[0].detach() for column in model.network.answer(pixels))
    scores, class_ids = logits.sigmoid().max(1)
    shown = scores >= torch.tensor(model.card.thresholds_without_priors)[class_ids]
    assert lines and [line[0] for line in lines] == [("red", "blue")[one] for one in class_ids[shown]]
    expected = torch.cat([scores[:, None], boxes * torch.tensor([300, 200] * 2)], 1)[shown]
    assert (np.abs(np.array([line[1:] for line in lines], float) - expected.numpy()) < [1e-3, *[0.1] * 4]).all()


def keep_weights_elsewhere(model):
    onnx.save(model, "other.onnx", save_as_external_data=True, location="weights.bin")


def keep_a_constant_elsewhere(model):
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["extra"], value=tensor))


def set_card(model, old, new):
    (entry,) = (one for one in model.metadata_props if one.key == "damm")
    entry.value = entry.value.replace(old, new, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (keep_weights_elsewhere, "weights in another file"),
        (keep_a_constant_elsewhere, "weights in another file"),
        (lambda model: setattr(model.graph.node[3], "domain", "com.example"), "damm never writes"),
        (lambda model: model.ClearField("metadata_props"), "lacks damm's metadata"),
        (lambda model: set_card(model, '"format_version": 1', '"format_version": 99'), "newer damm"),
        (lambda model: set_card(model, "[128, 96]", "[96, 128]"), "its inputs are not"),
    ],
)
def test_another_programs_file_is_refused(exported, change, message):
    model = onnx.load(exported("fp32")["file"])
    change(model)
    Path("changed.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=f"changed.onnx.*{message}"):
        OnnxModel.open(Path("changed.onnx"), CPU)


@pytest.mark.parametrize("length", [0, 5000, None])
def test_a_cut_or_missing_file_is_named(exported, length):
    if length is not None:
        Path("cut.onnx").write_bytes(Path(exported("fp32")["file"]).read_bytes()[:length])
    with pytest.raises(ModelError, match=r"cut\.onnx"):
        OnnxModel.open(Path("cut.onnx"), CPU)


@pytest.mark.gpu
@pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu"
)
def test_cuda_answers_as_the_processor_does(exported):
    file, (images, priors, _) = Path(exported("priors")["file"]), batch_with(0, 1, 15)
    on_gpu = OnnxModel.open(file, MachineSettings(device="cuda"))
    assert on_gpu.session.get_providers()[0] == "CUDAExecutionProvider"
    assert_same_answers(on_gpu.answer(images.cuda(), priors), OnnxModel.open(file, CPU).answer(images, priors))
