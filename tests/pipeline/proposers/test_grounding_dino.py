import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from damm.configs.settings import ProposerSettings
from damm.pipeline.hardware import Hardware
from damm.pipeline.proposers import load_proposer
from damm.pipeline.proposers.grounding_dino import input_size
from damm.pipeline.weights import find_weights


@pytest.mark.parametrize("family", ["GroundingDino", "MMGroundingDino"])
def test_tokens_have_the_originals_positions(tiny, family):
    weights = find_weights(tiny("grounding_dino", family=family), "proposer")
    phrases = {name: [name] for name in ("traffic light", "car")}
    proposer = load_proposer(weights, phrases, ProposerSettings(), Hardware(torch.device("cpu"), torch.float32))
    model, seen = proposer._model.model, []
    model.text_backbone.embeddings.position_embeddings.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    model.encoder.layers[0].text_enhancer_layer.register_forward_pre_hook(
        lambda _, __, options: seen.append(options["position_embeddings"]), with_kwargs=True
    )
    expected = torch.tensor([[0, 0, 1, 2, 0, 1, 0]])  # [CLS] traffic light . car . [SEP]
    proposer.look([Image.new("RGB", (64, 64))])
    positions, embeddings = seen
    assert positions.equal(expected)
    torch.testing.assert_close(embeddings[..., 2], torch.sin(2 * torch.pi * expected / 10000 ** (2 / 32)))


@given(st.integers(1, 20000), st.integers(1, 20000))
def test_any_picture_gives_an_input_with_a_cell_for_each_query(width, height):
    sides = input_size((width, height), 800, 1333)
    assert sum((sides[0] // stride) * (sides[1] // stride) for stride in (8, 16, 32)) >= 900
    assert min(sides) <= 800 and max(sides) <= 1344
    assert (sides[0] - sides[1]) * (width - height) >= 0
