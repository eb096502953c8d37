import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats
from onnx import TensorProto, numpy_helper
from toy_networks import SIZE, shaken_network

from damm.detector.checkpoint import read_checkpoint
from damm.detector.export.precision import round_kernels
from damm.detector.model import sampling
from damm.detector.model.encoder import RepVggBlock
from damm.detector.model.fusing import fuse

# Of the operators in onnx-tensorrt's docs/operators.md for TensorRT 10.15, some whose shapes follow no data.
TENSORRT = """Abs Add And Cast Clip Concat ConstantOfShape Conv Cos DequantizeLinear Div Einsum Equal Erf Exp Expand
Floor Gather GatherElements GatherND Gemm Greater GreaterOrEqual GroupNormalization Identity InstanceNormalization IsInf
IsNaN LayerNormalization Less LessOrEqual Log MatMul Max MaxPool Min Mul Neg Not Or Pad Pow QuantizeLinear Range
ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Round ScatterElements Shape Sigmoid Sin Slice Softmax Split
Sqrt Squeeze Sub Tile TopK Transpose Unsqueeze Where AveragePool"""


def constants(model):
    return {one.name: numpy_helper.to_array(one) for one in model.graph.initializer}


def types(model):
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    declared = {one.name: one.type.tensor_type.elem_type for one in (*graph.input, *graph.value_info, *graph.output)}
    return declared | {one.name: one.data_type for one in graph.initializer}


def test_a_file_is_valid_and_holds_only_what_tensorrt_lists(any_file):
    model = onnx.load(any_file)
    onnx.checker.check_model(model, full_check=True)
    assert [(one.domain, one.version) for one in model.opset_import] == [("", 18)]
    assert {node.op_type for node in model.graph.node} <= set(TENSORRT.split())
    kinds = types(model)
    assert TensorProto.DOUBLE not in kinds.values()
    assert [node.op_type for node in model.graph.node if "images" in node.input and node.op_type != "Shape"] == ["Cast"]
    for one in (*model.graph.input, *model.graph.output):
        batch, *others = one.type.tensor_type.shape.dim
        assert batch.dim_param == "batch" and all(side.dim_value > 0 for side in others)
        assert kinds[one.name] in (TensorProto.UINT8, TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT32)


def test_no_shape_follows_the_data(any_file):
    graph = onnx.load(any_file).graph
    from_data = {one.name for one in graph.input}
    for node in graph.node:
        if node.op_type in ("Range", "ConstantOfShape"):
            assert from_data.isdisjoint(node.input)
        if node.op_type in ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"):
            assert from_data.isdisjoint(node.input[1:])
        if node.op_type != "Shape" and not from_data.isdisjoint(node.input):
            from_data.update(node.output)


def test_no_constant_is_beyond_float16(any_file):
    model = onnx.load(any_file)
    held = [numpy_helper.to_array(one.t) for node in model.graph.node for one in node.attribute if one.HasField("t")]
    assert all((np.abs(one) <= 65504).all() for one in (*constants(model).values(), *held) if one.dtype.kind == "f")


def test_a_file_names_no_path(any_file, world):
    content = Path(any_file).read_bytes()
    for text in (str(world.folder.parent), str(Path(torch.__file__).parent), "network.py", "backbone.pth"):
        assert text.encode() not in content
    assert not list(Path(any_file).parent.glob("*.data"))


def test_metadata_suits_the_file(exported, world):
    alone, given = (
        {one.key: json.loads(one.value) for one in onnx.load(exported(name)["file"]).metadata_props}
        for name in ("int8", "priors")
    )
    assert (alone["classes"], alone["category_ids"], alone["size"]) == (["red", "blue"], [7, 90], [128, 96])
    assert (alone["precision"], alone["damm"]["priors"]) == ("int8", None)
    assert tuple(alone["thresholds"]) == read_checkpoint(world.run)[0].thresholds_without_priors
    assert (given["thresholds"], given["budget"]) == ([0.3, 0.4], "drop=9/3,score=0.01")
    assert given["damm"]["priors"]["proposer"]["model"] == "my-detr"


@pytest.mark.parametrize("name", ["fp16", "int8", "int8-symmetric"])
def test_every_convolution_is_lowered_and_nothing_after_the_selection(exported, name):
    model = onnx.load(exported(name)["file"])
    kinds, makers, selected = types(model), {one: node for node in model.graph.node for one in node.output}, set()
    for node in model.graph.node:
        if node.op_type == "Conv" and name == "fp16":
            assert kinds[node.input[1]] == TensorProto.FLOAT16
        elif node.op_type == "Conv":
            assert [makers[one].op_type for one in node.input[:2]] == ["DequantizeLinear"] * 2
        elif node.op_type == "TopK" or not selected.isdisjoint(node.input):
            selected.update(node.output)
            assert {kinds[one] for one in node.input if one}.isdisjoint({TensorProto.FLOAT16, TensorProto.UINT8})
    assert {"boxes", "scores"} <= selected


def test_int8_suits_each_kind_of_hardware(exported):
    weights = [one for one in constants(onnx.load(exported("int8")["file"])).values() if one.dtype == np.int8]
    assert 2 * 255 * max(np.abs(one.astype(int)).max() for one in weights) < 2**15  # AVX2 adds pairs in 16 bits
    symmetric = onnx.load(exported("int8-symmetric")["file"])
    values = constants(symmetric)
    zero_points = [values[node.input[2]] for node in symmetric.graph.node if node.op_type.endswith("uantizeLinear")]
    assert zero_points and all(one.dtype == np.int8 and not one.any() for one in zero_points)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(arrays(np.float32, (3, 2, 3, 3), elements=floats(-8, 8, width=32, allow_subnormal=False)))
def test_rounded_kernels_lie_on_the_grid_and_keep_their_sums(weights):
    rounded, step = round_kernels(weights, 64), np.abs(weights).max((1, 2, 3), keepdims=True) / 64 + 1e-30
    np.testing.assert_allclose(rounded / step, (rounded / step).round(), atol=1e-3)
    assert (np.abs(rounded - weights) <= step).all()
    assert (np.abs((rounded - weights).sum((2, 3), keepdims=True)) <= 0.501 * step).all()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet"])
def test_fusing_changes_no_feature(backbone):
    network = shaken_network(backbone__name=backbone)
    for norm in (one for one in network.modules() if isinstance(one, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.3), norm.running_var.uniform_(0.5, 2)
    images = 255 * torch.rand(2, 3, *SIZE)
    fused = fuse(network)
    torch.testing.assert_close(fused.encode(images).features, network.encode(images).features, atol=1e-3, rtol=1e-3)
    assert not any(type(one) in (torch.nn.BatchNorm2d, RepVggBlock) for one in fused.modules())
    assert any(isinstance(one, RepVggBlock) for one in network.modules())


def test_gathering_in_pieces_sums_as_embedding_bag_does(monkeypatch):
    table, rows, weights = torch.randn(2, 30, 8), torch.randint(60, (2, 7, 3, 4)), torch.rand(2, 7, 3, 4)
    expected = sampling.weighted_rows(table, rows, weights)
    monkeypatch.setattr(sampling, "_MOST_GATHERED", 300)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    torch.testing.assert_close(sampling.weighted_rows(table, rows, weights), expected)
