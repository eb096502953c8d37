"""Times query selection and the decoder beside transformers' RT-DETR's, with SQ-DETR's drop schedules.

Both start from the same three encoded maps, in float32 and channels-last, and take turns. Both have the same pool.
The ratios are to RT-DETR as it ships. Its `tuned` row borrows our `Linear`, to show what that alone gives.
"""

import statistics
from collections.abc import Callable
from typing import Annotated, Any

import torch
import typer
from torch import Tensor, nn
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig
from transformers.modeling_outputs import BaseModelOutput

from damm.configs.loading import load_settings
from damm.detector.model.layers import Linear
from damm.detector.model.network import Network
from damm.detector.model.tokens import STRIDES, flatten_maps
from damm.detector.profiling import clock, flop_counter

# Table -> pool, classes and schedules. Table 3's drop 300 queries, so they need a larger pool than Table 4's.
TABLES = {
    4: (300, 80, ["50/50/50", "100/35/15", "25/25/25/25/25/25", "20/20/20/30/30/30", "50/50/50/0/0/0"]),
    3: (600, 1, ["100/100/100", "200/70/30", "50/50/50/50/50/50", "40/40/40/60/60/60", "100/100/100/0/0/0"]),
}
STREAMS = {
    "single": {},
    "dual": {"decoder.dual_stream": True, "decoder.fusion": "full", "decoder.overlap_bias": True},
}
Stage = Callable[[list[Tensor]], object]


def theirs(layers: int, our_kernels: bool, pool: int, classes: int, device: torch.device) -> Stage:
    unused = RTDetrResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4])
    config = RTDetrConfig(backbone_config=unused, decoder_layers=layers, num_queries=pool, num_labels=classes)
    model: Any = RTDetrForObjectDetection(config).to(device).eval()
    model.model.decoder_input_proj = nn.ModuleList(nn.Identity() for _ in STRIDES)  # part of our encoder
    for module in model.modules():
        if our_kernels and type(module) is nn.Linear:
            module.__class__ = Linear
    return lambda maps: model(None, inputs_embeds=maps[0], encoder_outputs=BaseModelOutput(maps))


def ours(schedule: str, streams: str, pool: int, classes: int, device: torch.device) -> Stage:
    drop = schedule.split("/")
    shape = {"decoder.layers": len(drop), "decoder.drop": drop, "queries.selected": pool}
    unused = {"backbone.name": "test_resnet", "backbone.pretrained": False}
    network = Network(load_settings("sq-r18", None, shape, unused, STREAMS[streams]), classes, 0).to(device).eval()
    return lambda maps: network.decode(network.add_keys(flatten_maps(maps)))


def measure(stages: dict[Any, Stage], maps: list[Tensor], runs: int) -> dict[Any, tuple[float, float]]:
    """Each stage's GFLOPs and median milliseconds."""
    gflops, times = {}, {name: [] for name in stages}
    for name, stage in stages.items():
        with flop_counter() as counter:  # which also warms it up
            stage(maps)
        gflops[name] = counter.get_total_flops() / 1e9
    for _ in range(runs):
        for name, stage in stages.items():
            started = clock(maps[0].device)
            stage(maps)
            times[name].append(clock(maps[0].device) - started)
    return {name: (gflops[name], statistics.median(times[name])) for name in stages}


def main(
    table: Annotated[int, typer.Option(min=3, max=4)] = 4,
    sides: str = "640,1280",
    pool: int | None = None,
    runs: int = 15,
    device: str = "cpu",
) -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    (usual_pool, classes, schedules), place = TABLES[table], torch.device(device)
    shape = pool or usual_pool, classes, place
    print(f"{'side':>5} {'schedule':18} {'stream':7} {'GFLOPs':>7} {'share':>6} {'ms':>7} {'faster':>7}")
    for layers in (3, 6):
        stages = {
            (f"RT-DETR, {layers} layers", "tuned" * tuned): theirs(layers, tuned, *shape) for tuned in (False, True)
        }
        fitting = [schedule for schedule in schedules if schedule.count("/") == layers - 1]
        stages |= {(schedule, streams): ours(schedule, streams, *shape) for schedule in fitting for streams in STREAMS}
        for side in map(int, sides.split(",")):
            maps = [torch.randn(1, side // s, side // s, 256, device=place).permute(0, 3, 1, 2) for s in STRIDES]
            results = measure(stages, maps, runs)
            peer_gflops, peer_ms = next(iter(results.values()))
            for (name, streams), (gflops, ms) in results.items():
                share, faster = gflops / peer_gflops, peer_ms / ms
                print(f"{side:5} {name:18} {streams:7} {gflops:7.2f} {share:6.1%} {ms:7.1f} {faster:6.2f}x")


if __name__ == "__main__":
    typer.run(main)
