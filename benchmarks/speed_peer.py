"""The other side of speed.py: transformers' RT-DETR, as its documentation runs it, and tuned."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image
from speed_world import THRESHOLD, Call, Case, Contender
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import RTDetrForObjectDetection, RTDetrImageProcessor

from damm.detector.export.graph import OPSET, finished, quiet
from damm.detector.export.precision import to_int8
from damm.detector.export.runtime import session_options
from damm.pipeline.acceleration import fuse_frozen_norms
from damm.pipeline.datasets import Split
from damm.pipeline.hardware import Hardware


def _load(case: Case, tuned: bool) -> tuple[Any, Any, Hardware, torch.memory_format]:
    hardware = case.hardware if tuned else replace(case.hardware, dtype=torch.float32)
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    model = RTDetrForObjectDetection.from_pretrained(case.weights).to(hardware.device, memory_format=layout)
    processor = RTDetrImageProcessor.from_pretrained(case.weights, size={"width": case.size[0], "height": case.size[1]})
    return model, processor, hardware, layout


def _prepare(processor: Any, split: Split, indices: list[int]) -> tuple[Tensor, list[dict[str, Tensor]]]:
    """It gets no augmentation, while our rows from files have ours."""
    images, annotations = [], []
    for sample in (split[index % len(split)] for index in indices):
        images.append(Image.open(sample.path).convert("RGB"))
        corners, sides = sample.labels.boxes[:, :2], sample.labels.boxes[:, 2:] - sample.labels.boxes[:, :2]
        rows = zip(sample.labels.class_ids.tolist(), np.hstack([corners, sides]).tolist(), strict=True)
        objects = [{"category_id": class_id, "bbox": box, "area": box[2] * box[3]} for class_id, box in rows]
        annotations.append({"image_id": 0, "annotations": objects})
    inputs = processor(images=images, annotations=annotations, return_tensors="pt")
    return inputs["pixel_values"], [{key: one[key] for key in ("class_labels", "boxes")} for one in inputs["labels"]]


def training(case: Case, tuned: bool = False, compile: bool = False) -> Contender:
    """It keeps no weight average, which ours does. Tuned, it also leaves the stem untrained, as ours does."""
    model, processor, hardware, layout = _load(case, tuned)
    model.train().model.backbone.model.embedder.requires_grad_(not tuned)
    if compile:  # the rest is matching and Python loops over the labels, which would only break graphs
        for part in (model.model.backbone, model.model.encoder, model.model.decoder):
            part.compile()
        model.model.encoder.aifi.eval()  # it has no dropout, and its check for infinities would break the graph
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-7, fused=True)  # its Trainer's default too
    scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)

    def placed(pixels: Tensor, labels: list[dict[str, Tensor]]) -> tuple[Tensor, list[dict[str, Tensor]]]:
        labels = [{key: value.to(hardware.device, non_blocking=True) for key, value in one.items()} for one in labels]
        return pixels.to(hardware.device, memory_format=layout, non_blocking=True), labels

    def step(pixels: Tensor, labels: list[dict[str, Tensor]]) -> None:
        with hardware.autocast():
            loss = model(pixel_values=pixels, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(trained, 0.1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    def contender(crowd: str, scope: str) -> Call:
        prepare = partial(_prepare, processor, case.dataset(crowd).split("train"))
        if scope == "model":
            batches = cycle([placed(*prepare(list(range(case.batch))))])
        else:
            options = {"num_workers": hardware.workers, "pin_memory": hardware.device.type == "cuda"}
            batches = iter(DataLoader(range(10**7), case.batch, collate_fn=prepare, **options))
        return lambda: step(*placed(*next(batches)))

    return contender


def _detecting(case: Case, processor: Any, place: Callable[[Tensor], Any], run: Callable[[Any], Any]) -> Contender:
    def read(files: list[str]) -> tuple[Any, list[tuple[int, int]]]:
        images = [Image.open(file).convert("RGB") for file in files]
        return place(processor(images=images, return_tensors="pt").pixel_values), [one.size[::-1] for one in images]

    def from_files(files: list[str]) -> list[Any]:
        pixels, sizes = read(files)
        results = processor.post_process_object_detection(run(pixels), threshold=THRESHOLD, target_sizes=sizes)
        return [{key: value.cpu() for key, value in one.items()} for one in results]

    def contender(crowd: str, scope: str) -> Call:
        files = case.files(crowd)
        return partial(from_files, files) if scope == "files" else partial(run, read(files)[0])

    return contender


def inference(case: Case, tuned: bool = False, compile: bool = False) -> Contender:
    model, processor, hardware, layout = _load(case, tuned)
    if compile:
        model.compile(mode="reduce-overhead" if hardware.device.type == "cuda" else None, dynamic=False)
    run = torch.no_grad()(hardware.autocast()(model.eval()))
    return _detecting(case, processor, lambda pixels: pixels.to(hardware.device, memory_format=layout), run)


class _Answers(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixels)
        return outputs.logits, outputs.pred_boxes


def int8(case: Case) -> Contender:
    """Through our exporter's settings and quantiser. Its norms are folded first, or they would stay in float32."""
    model, processor, *_ = _load(case, tuned=False)
    fuse_frozen_norms(model.eval())
    pixels = processor(images=[Image.open(file) for file in case.files("sparse")], return_tensors="pt").pixel_values
    with quiet(), torch.no_grad():
        program = torch.onnx.export(_Answers(model).eval(), (pixels,), opset_version=OPSET, verbose=False)
    assert program is not None
    assert not any(node.op_type == "BatchNormalization" for node in program.model.graph)
    graph = to_int8(program.model, iter([{"pixels": pixels.numpy()}]), symmetric=False)
    session = onnxruntime.InferenceSession(finished(graph, {}), session_options(), ["CPUExecutionProvider"])

    def run(pixels: np.ndarray) -> SimpleNamespace:
        logits, boxes = map(torch.from_numpy, session.run(None, {"pixels": pixels}))
        return SimpleNamespace(logits=logits, pred_boxes=boxes)

    return _detecting(case, processor, Tensor.numpy, run)
