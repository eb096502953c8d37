"""Lower precision for the graph up to its last convolution. The heads and all coordinates come after, in float32."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from .graph import quiet

FLOAT16_MAX = float(np.finfo(np.float16).max)

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_MAP_OPERATORS = ("Add", "Concat", "Conv", "MaxPool", "Mul", "Relu", "Resize", "Sigmoid")
_HALF_OPERATORS = (
    *_MAP_OPERATORS,
    *("AveragePool", "Clip", "Div", "Erf", "Gather", "Gemm", "HardSigmoid", "HardSwish", "MatMul", "Pad", "Reshape"),
    *("Slice", "Softmax", "Split", "Transpose"),
)

Feed = dict[str, NDArray[Any]]


def to_float16(model: ir.Model) -> ir.Model:
    """In place. Norms stay float32, as their sums of squares overflow first."""
    graph, halves = model.graph, {}

    def halved(value: ir.Value, reader: ir.Node) -> ir.Value:
        if value not in halves and value.const_value is not None:
            name = f"{value.name}_half"
            halves[value] = ir.val(name, const_value=ir.tensor(value.const_value.numpy().astype(np.float16), name=name))
            graph.register_initializer(halves[value])
        elif value not in halves:
            graph.insert_before(reader, cast := ir.node("Cast", [value], {"to": int(_HALF)}))
            halves[value] = cast.outputs[0]
        return halves[value]

    for node in filter(_fits_float16, _up_to_last_convolution(graph)):
        for index, value in enumerate(_data_inputs(node)):
            if value is not None and value.dtype == _FLOAT:
                node.replace_input_with(index, halved(value, node))
        for output in (one for one in node.outputs if one.dtype == _FLOAT):
            readers, cast = output.uses(), ir.node("Cast", [output], {"to": int(_FLOAT)})
            graph.insert_after(node, cast)  # it goes again if every reader takes float16
            output.dtype, cast.outputs[0].dtype, halves[cast.outputs[0]] = _HALF, _FLOAT, output
            for reader, index in readers:
                reader.replace_input_with(index, cast.outputs[0])
    return NameFixPass()(RemoveUnusedNodesPass()(model)).model


def to_int8(model: ir.Model, feeds: Iterator[Feed], symmetric: bool) -> ir.Model:
    """With each map's range taken from `feeds`. Processors want unsigned maps, and TensorRT `symmetric` ones."""
    if symmetric:  # TensorRT fuses what follows a convolution by itself, and takes its bias as it is
        extra = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": ["Conv"]}
        choices = {"activation_type": QuantType.QInt8, "op_types_to_quantize": ["Conv"]}
    else:  # weights of 7 bits, as with 8 the sums saturate on x86 processors without VNNI
        extra = {}
        choices = {"activation_type": QuantType.QUInt8, "op_types_to_quantize": _MAP_OPERATORS, "reduce_range": True}
    nodes = list(_between_convolutions(model.graph))
    for weights in (node.inputs[1] for node in nodes if node.op_type == "Conv"):
        if weights is not None and weights.const_value is not None:
            rounded = round_kernels(weights.const_value.numpy(), 127 if symmetric else 64)  # onnxruntime's two grids
            weights.const_value = ir.tensor(rounded, name=weights.name)
    with tempfile.TemporaryDirectory() as folder, quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        ir.save(model, source)
        quantize_static(
            source,
            result,
            _Feeds(feeds),
            per_channel=True,
            nodes_to_quantize=[node.name for node in nodes],
            calibration_providers=["CPUExecutionProvider"],
            extra_options=extra | {"CalibMovingAverage": True},  # the mean of the images' extremes, not the rarest
            **choices,
        )
        return ir.load(result)


def round_kernels(weights: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    """[O, I, ...] weights on a grid of `steps` up to each output's largest, rounded so that each kernel keeps its sum.

    Neighbouring pixels are alike, so a kernel's errors then cancel. Rounding each weight alone shifts whole maps.
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    step = np.maximum(np.abs(kernels).max((1, 2), keepdims=True) / steps, np.finfo(np.float32).tiny)
    below, remainders = np.divmod(kernels / step, 1)
    goes_up = (-remainders).argsort().argsort() < remainders.sum(2, keepdims=True).round()
    return ((below + goes_up) * step).reshape(weights.shape)


class _Feeds(CalibrationDataReader):
    def __init__(self, feeds: Iterator[Feed]) -> None:
        self._feeds = feeds

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _up_to_last_convolution(graph: ir.Graph) -> list[ir.Node]:
    """The convolutions and all that they depend on, in order."""
    needed: set[ir.Node] = set()
    for node in reversed(graph):
        if node.op_type == "Conv" or not needed.isdisjoint(node.successors()):
            needed.add(node)
    return [node for node in graph if node in needed]


def _between_convolutions(graph: ir.Graph) -> Iterator[ir.Node]:
    """The convolutions, and what works on their maps alone. A float32 step in between would cost two conversions."""
    maps: set[ir.Value | None] = set()
    for node in _up_to_last_convolution(graph):
        if node.op_type == "Conv" or (node.op_type in _MAP_OPERATORS and maps.issuperset(_data_inputs(node))):
            maps.update(node.outputs)
            yield node


def _data_inputs(node: ir.Node) -> list[ir.Value | None]:
    """Without a Resize's scales, which are float32 whatever it resizes."""
    return list(node.inputs[:1] if node.op_type == "Resize" else node.inputs)


def _fits_float16(node: ir.Node) -> bool:
    constants = (one.const_value for one in node.inputs if one is not None and one.dtype == _FLOAT)
    in_range = all(np.abs(one.numpy()).max(initial=0) <= FLOAT16_MAX for one in constants if one is not None)
    return node.op_type in _HALF_OPERATORS and in_range
