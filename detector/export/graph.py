"""From a network to a float32 ONNX graph."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from ...configs.errors import ModelError, first_line
from ..checkpoint import Model
from ..model.boxes import MIN_SIDE
from ..model.fusing import fuse
from ..model.network import Network
from ..model.records import PriorBatch
from .interface import input_shapes, output_names
from .runtime import feed

OPSET = 18
_FAR = 1e4  # stands in for infinity in masks; a sum of a few still fits float16


class _Graph(nn.Module):
    """`Network.answer` with the inputs and outputs that suit other programs."""

    def __init__(self, network: Network, width: int) -> None:
        super().__init__()
        self.network = network
        for name in ("mean", "std"):  # a whole row of each, as onnxruntime is slow to repeat a last axis of three
            setattr(network.backbone, name, getattr(network.backbone, name).repeat(1, 1, width))

    def forward(self, images: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
        priors = None
        if columns:  # rows may be padded with zeros, and a box's sides are divided by
            priors = PriorBatch(columns[0].clamp(min=MIN_SIDE), *columns[1:])
        boxes, logits, rows = self.network.answer(images.float().permute(0, 3, 1, 2), priors)
        scores = torch.where(logits == -math.inf, 0, logits.sigmoid())  # a runtime's sigmoid may stop short of 0
        return (boxes, scores, rows.int()) if columns else (boxes, scores)


def trace(model: Model) -> ir.Model:
    """The fused graph that the card describes, for any batch size."""
    card, (width, height) = model.card, model.card.canvas
    images = torch.zeros(2, 3, height, width, dtype=torch.uint8)  # a batch of one would be taken for a constant
    examples = tuple(map(torch.from_numpy, feed(card, images, None).values()))
    axes = torch.export.ShapesCollection()
    for example in examples:
        axes[example] = {0: torch.export.Dim.DYNAMIC}
    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                torch.export.export(_Graph(fuse(model.network), width).eval(), examples, dynamic_shapes=axes),
                input_names=list(input_shapes(card)),
                output_names=output_names(card),
                opset_version=OPSET,
                verbose=False,
            )
    except RuntimeError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise ModelError(
            f"torch cannot export this model ({first_line(cause)}). Its backbone, {card.settings.backbone.name}, may "
            "use something that ONNX lacks; the ResNets do not."
        ) from error
    assert program is not None
    graph = program.model.graph
    _name_batch_axis(graph)
    _bound_infinities(graph)
    return program.model


def finished(model: ir.Model, metadata: dict[str, str]) -> bytes:
    """The file's content, with no notes but `metadata`. The exporter's own hold stack traces, and so paths."""
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values(), *(one for node in graph for one in node.outputs)):
        value.metadata_props.clear()
    model.metadata_props.clear()
    model.metadata_props.update(metadata)
    return ir.to_proto(model).SerializeToString()


def _name_batch_axis(graph: ir.Graph) -> None:
    """The shapes between the nodes go, as they speak of the exporter's own symbols. Runtimes work them out."""
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        value.shape = ir.Shape(["batch", *value.shape[1:]])
    for value in (one for node in graph for one in node.outputs if not one.is_graph_output()):
        value.shape = None


def _bound_infinities(graph: ir.Graph) -> None:
    """A runtime may be told to run all of the graph in float16."""
    for value in graph.initializers.values():
        if value.dtype == ir.DataType.FLOAT and value.const_value is not None:
            numbers = value.const_value.numpy()
            endless = np.abs(numbers) >= np.finfo(np.float32).max
            if endless.any():
                value.const_value = ir.tensor(np.where(endless, np.sign(numbers) * _FAR, numbers), name=value.name)


@contextmanager
def quiet() -> Iterator[None]:
    """The libraries' warnings are about their own insides, and the result is checked anyway."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
