from contextlib import nullcontext

import pytest
import torch
from host_reads import host_reads
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toy_networks import assert_same_answers, scene, shaken_network

from damm.detector.engine import Engine
from damm.detector.inputs.batches import collate
from damm.pipeline.hardware import Hardware

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def batch():
    return collate([scene(0), scene(1, false_priors=30)])


class HostTensors(TorchDispatchMode):
    """Notes operators that touch the host's memory. Scalars go to a kernel as arguments."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [one for one in tree_leaves((args, kwargs, result)) if isinstance(one, torch.Tensor)]
        if any(one.is_cpu and (one.ndim or "copy" in str(operator)) for one in tensors):
            self.operators.append(operator)
        return result


@pytest.mark.parametrize(
    "changes",
    [
        {"queries__skip_border": True},
        {"decoder__drop": (4, 3, 2)},
        {"decoder__attention": "dense", "encoder__kind": "deformable", "encoder__layers": 1},
    ],
)
def test_answering_needs_nothing_of_the_host_so_a_cuda_graph_can_hold_it(batch, changes, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    nowhere = torch.device("meta")  # whose tensors cannot be read
    network, (images, priors, _) = (
        Engine(shaken_network(**changes), Hardware(nowhere, torch.float32)).network,
        batch.to(nowhere),
    )
    with torch.no_grad(), host_reads() as reads, HostTensors() as touched:
        network.answer(images, priors.padded(100))
        assert not reads and not touched.operators
        torch.tensor([1, 2]).to(nowhere)
    assert touched.operators


def test_compiled_it_is_one_graph_for_any_number_of_priors(batch, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        torch, "compile", lambda *given, **more: compile(*given, **more, backend=backend, fullgraph=True)
    )
    network = shaken_network()
    engine = Engine(network, Hardware(CPU, torch.float32), compile=True)
    for images, priors, _ in (batch, collate([scene(2), scene(3)])):
        assert_same_answers(engine(images, priors), network.answer(images, priors), 1e-4)
    assert len(graphs) == 1


def test_without_a_compiler_it_still_answers(batch, monkeypatch, caplog):
    compile, network = torch.compile, shaken_network(decoder__layers=1)
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *given, **more: compile(*given, **more, backend=lambda *_: 1 / 0))
    engine = Engine(network, Hardware(CPU, torch.float32), compile=True)
    assert_same_answers(engine(batch.images), network.answer(batch.images), 1e-4)
    assert "Going on without it" in caplog.text


def test_bfloat16_rounds_features_but_leaves_boxes_and_the_callers_network_whole(batch):
    network = shaken_network(decoder__keep=(1, 1), queries__selected=0)
    lowered, exact = Engine(network, Hardware(CPU, torch.bfloat16))(*batch[:2]), network.answer(*batch[:2])
    assert lowered.xyxy.dtype == torch.float32 and not torch.equal(lowered.xyxy, lowered.xyxy.bfloat16().float())
    assert 1e-5 < (lowered.xyxy - exact.xyxy).abs().max() < 0.01
    assert {one.dtype for one in network.parameters()} == {torch.float32}
