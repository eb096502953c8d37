import itertools
import math

import pytest
import torch
from torch.nn import functional
from transformers import DeformableDetrConfig, ResNetConfig
from transformers.models.deformable_detr.modeling_deformable_detr import DeformableDetrEncoderLayer

from damm.configs.settings import DecoderSettings, EncoderSettings
from damm.detector.model.attention import KEY_WIDTH, DenseAttention, SampledAttention
from damm.detector.model.deformable_encoder import DeformableLayer
from damm.detector.model.layers import sine_encoding
from damm.detector.model.sampling import bilinear_taps, weighted_rows
from damm.detector.model.tokens import first_tokens, flatten_maps
from damm.detector.profiling import flop_counter

WIDTH, HEADS, POINTS = 32, 2, 2


def memory_of(maps):
    memory = flatten_maps(maps)
    return memory._replace(keys=memory.features[..., :KEY_WIDTH].contiguous())


def random_maps(side):
    return [torch.randn(2, WIDTH, side // step, 2 * side // step, requires_grad=True) for step in (1, 2, 4)]


def shaken(module):
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return module


def assert_same_values_and_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    direction = torch.randn_like(ours)
    gradients = [torch.autograd.grad(one, inputs, direction, retain_graph=True) for one in (ours, theirs)]
    assert all(gradient.abs().max() > 1e-3 for gradient in gradients[1])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_sampling_equals_grid_sample_in_values_and_gradients():
    torch.manual_seed(0)
    maps, points = random_maps(8), (torch.rand(2, 5, 3, 3, 2) * 1.6 - 0.3).requires_grad_()
    memory = memory_of(maps)
    ours = weighted_rows(memory.features, *bilinear_taps(points.movedim(-1, 0), memory.sizes, len(memory.anchors)))
    sampled = [
        functional.grid_sample(one, 2 * points[:, :, :, level] - 1, align_corners=False)
        for level, one in enumerate(maps)
    ]
    assert_same_values_and_gradients(ours, torch.stack(sampled, -1).permute(0, 2, 3, 4, 1), [points, *maps])


def dense_head(attention, maps, c, p, box, head):
    """Yields each key's logit and value."""
    own, scale = slice(head * WIDTH // HEADS, (head + 1) * WIDTH // HEADS), WIDTH // HEADS
    p = p + sine_encoding(box, WIDTH)
    for level, one in enumerate(maps):
        _, height, width = one.shape
        for y, x in itertools.product(range(height), range(width)):
            anchor = torch.tensor([(x + 0.5) / width, (y + 0.5) / height, 0.05 * 2**level, 0.05 * 2**level])
            feature, position = one[:, y, x], sine_encoding(anchor, WIDTH)
            if len(attention.queries) == 2:
                c_q, c_k = attention.queries[0](c)[own], attention.keys[0](feature)[own]
                p_q, p_k = attention.queries[1](p)[own], attention.keys[1](position)[own]
                logit = (c_q @ c_k + p_q @ p_k) / math.sqrt(2 * scale)
            else:
                logit = attention.queries[0](c + p)[own] @ attention.keys[0](feature + position)[own] / scale**0.5
            yield logit, attention.value(feature)[own]


def sampled_head(attention, maps, c, p, box, head):
    """Projects each whole map first, as Deformable DETR does."""
    streams = attention.streams
    for level, point in itertools.product(range(3), range(POINTS)):
        offset = attention.offsets(c + p).view(HEADS, 3, POINTS, 2)[head, level, point] / (2 * POINTS)
        grid = (2 * (box[:2] + offset * box[2:]) - 1).view(1, 1, 1, 2)
        values = attention.value(maps[level].permute(1, 2, 0)).permute(2, 0, 1).chunk(HEADS)[head]
        value, c_k = (
            functional.grid_sample(one[None], grid, align_corners=False).flatten()
            for one in (values, maps[level][:KEY_WIDTH])
        )
        logit = attention.weights(c + p).view(HEADS, 3, POINTS)[head, level, point]
        if streams is not None:
            waves = [
                wave(math.pi * n * at) for wave in (math.sin, math.cos) for at in offset.tolist() for n in (1, 2, 3, 4)
            ]
            p_k = torch.tensor(waves) + streams.level_keys[level, 0]
            c_q, p_q = streams.semantic_query(c).chunk(HEADS)[head], streams.spatial_query(p).chunk(HEADS)[head]
            logit = logit + (c_q @ c_k + p_q @ p_k) / math.sqrt(2 * KEY_WIDTH)
        yield logit, value


@pytest.mark.parametrize("dual_stream", [True, False])
@pytest.mark.parametrize(
    ("form", "plain_head", "training"),
    [
        (DenseAttention, dense_head, True),
        (SampledAttention, sampled_head, True),
        (SampledAttention, sampled_head, False),
    ],
)
def test_attention_equals_a_plain_loop_over_equation_5(form, plain_head, training, dual_stream):
    torch.manual_seed(0)
    attention = shaken(form(DecoderSettings(width=WIDTH, heads=HEADS, points=POINTS, dual_stream=dual_stream)))
    attention.train(training)
    maps, boxes = random_maps(4), torch.rand(2, 3, 4)
    semantic, spatial = (torch.randn(2, 3, WIDTH, requires_grad=True) for _ in range(2))
    rows = []
    for at in itertools.product(range(2), range(3)):
        heads = []
        for head in range(HEADS):
            keys = plain_head(attention, [one[at[0]] for one in maps], semantic[at], spatial[at], boxes[at], head)
            logits, values = map(torch.stack, zip(*keys, strict=True))
            heads.append(logits.softmax(0) @ values)
        rows.append(attention.output(torch.cat(heads)))
    ours, inputs = attention(semantic, spatial, boxes, memory_of(maps)), [semantic, spatial, *maps]
    assert_same_values_and_gradients(ours, torch.stack(rows).view_as(ours), [*inputs, *attention.parameters()])


def test_an_encoder_layer_is_deformable_detrs():
    torch.manual_seed(0)
    ours = shaken(DeformableLayer(EncoderSettings(width=WIDTH, heads=HEADS, feedforward=48)))
    sizes = {"d_model": WIDTH, "encoder_attention_heads": HEADS, "encoder_ffn_dim": 48, "num_feature_levels": 3}
    theirs = DeformableDetrEncoderLayer(DeformableDetrConfig(backbone_config=ResNetConfig(), **sizes)).eval()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    maps = random_maps(8)
    memory = flatten_maps(maps)
    position, shapes = torch.randn(len(memory.anchors), WIDTH), memory.sizes.flip(1)
    expected = theirs(
        memory.features,
        None,
        spatial_position_embeddings=position,
        reference_points=memory.anchors[None, :, None, :2].expand(2, -1, 3, -1),
        spatial_shapes=shapes,
        spatial_shapes_list=shapes.tolist(),
        level_start_index=first_tokens(shapes),
    )
    assert_same_values_and_gradients(ours(memory, position), expected, maps)


@pytest.mark.parametrize("dual_stream", [False, True])
def test_the_cost_follows_the_queries_and_not_the_map(dual_stream):
    attention = SampledAttention(DecoderSettings(width=WIDTH, heads=2, dual_stream=dual_stream)).eval()

    def flops(queries, side):
        with flop_counter() as counter:
            attention(*torch.randn(2, 2, queries, WIDTH), torch.rand(2, queries, 4), memory_of(random_maps(side)))
        return counter.get_total_flops()

    assert flops(10, 8) == flops(10, 64) == flops(20, 8) / 2 > 0
