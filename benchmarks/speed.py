"""Times training and inference beside transformers' RT-DETR, on a CPU or a GPU, and downloads no weights.

Both have the same random weights, 10 classes and 300 selected queries. Each contender lives in a process of its own,
and they take turns. A ratio is the median over the rounds, with the lowest and the highest in brackets.
Run it with PYTHONPATH=tests.
"""

import itertools
import math
import multiprocessing
import re
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import speed_ours as ours
import speed_peer as peer
import torch
import transformers
import typer
from host_reads import host_reads
from speed_world import Call, Case, Contender

from damm.cli import options
from damm.detector.profiling import clock

DOCUMENTED, TUNED, PEER_INT8 = "RT-DETR as documented", "RT-DETR tuned", "RT-DETR int8"
COMPILED = f"{TUNED} and compiled"
TURN_MS = 600  # the least that a contender is timed for at once
Builder = Callable[[], Contender]


def contenders(task: str, case: Case) -> dict[str, Builder]:
    theirs, own = getattr(peer, task), getattr(ours, task)
    rows = {
        DOCUMENTED: partial(theirs, case),
        TUNED: partial(theirs, case, tuned=True),
        "damm": partial(own, case),
        "damm with priors": partial(own, case, priors=True),
        "backbone and encoder": partial(getattr(ours, f"{task}_ceiling"), case),
    }
    if case.compile:
        rows[COMPILED] = partial(theirs, case, tuned=True, compile=True)
        rows["damm compiled"] = partial(own, case, compile=True)
        rows["backbone and encoder compiled"] = partial(rows["backbone and encoder"], compile=True)
        rows["damm compiled with priors"] = partial(own, case, priors=True, compile=True)
    if task == "inference" and case.hardware.device.type == "cpu":
        rows[PEER_INT8] = partial(peer.int8, case)
        rows |= {"damm int8": partial(ours.int8, case), "damm int8 with priors": partial(ours.int8, case, priors=True)}
    return rows


@dataclass
class Runner:
    """The state of one contender's process."""

    case: Case
    contender: Contender
    is_training: bool
    call: Call = lambda: None
    untimed: int = 0
    timed: int = 1


_runner: Runner


def build(task: str, case: Case, builder: Builder, compiles_now: bool) -> None:
    global _runner
    transformers.logging.disable_progress_bar()
    multiprocessing.set_start_method("fork", force=True)  # the peer's loader starts as ours does
    _runner = Runner(case, builder(), task == "training")
    if compiles_now:
        _runner.contender("sparse", "model")()
        torch.cuda.empty_cache()


def close() -> None:
    """Our loaders' workers ignore SIGTERM, so the process could not end without this."""
    ours.loaders.close()


def warm_up(crowd: str, scope: str, is_eager: bool, has_loader: bool) -> int | None:
    """Gives the host reads in a call, where a compiler or a graph does not hide them."""
    runner, hardware = _runner, _runner.case.hardware
    runner.call, reads = runner.contender(crowd, scope), None
    if is_eager:
        with host_reads() as reads:
            runner.call()
    for _ in range(3 if hardware.device.type == "cuda" else not is_eager):  # CUDA graphs are recorded in a later call
        runner.call()
    milliseconds = _time(1)
    # A loader fills its queue during the others' turns, and that head start must be used up first.
    queue = 2 * hardware.workers * has_loader
    runner.untimed = queue + (milliseconds < TURN_MS or hardware.device.type == "cuda")
    runner.timed = max(2 * queue, math.ceil(TURN_MS / milliseconds))
    torch.cuda.empty_cache()  # for the others
    return None if reads is None else len(reads)


def take_turn() -> tuple[float, float]:
    """Milliseconds a call, and the peak megabytes that the process holds: of the GPU, if there is one."""
    device = _runner.case.hardware.device
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        Path("/proc/self/clear_refs").write_text("5")
    for _ in range(_runner.untimed):
        _runner.call()
    milliseconds = _time(_runner.timed)
    torch.cuda.empty_cache()  # for the others
    if device.type == "cuda":
        return milliseconds, torch.cuda.max_memory_reserved(device) / 1e6
    return milliseconds, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _time(calls: int) -> float:
    device = _runner.case.hardware.device
    started = clock(device)
    for _ in range(calls):
        _runner.call()
        if not _runner.is_training:
            clock(device)  # latency, rather than the rate of a full queue
    return (clock(device) - started) / calls


def _ratio(theirs: list[float] | None, own: list[float]) -> str:
    if theirs is None or theirs is own:
        return ""
    ratios = [one / other for one, other in zip(theirs, own, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def compare(task: str, case: Case, scenes: list[tuple[str, str]], rounds: int, only: str, at_once: bool) -> None:
    builders = {name: one for name, one in contenders(task, case).items() if re.search(only, name)}
    with ExitStack() as stack:
        spawning = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawning)) for name in builders}
        for pool in pools.values():
            stack.callback(pool.submit, close)
        compiles = {name: "compiled" in name for name in builders}
        building = [
            pools[name].submit(build, task, case, one, compiles[name] and at_once) for name, one in builders.items()
        ]
        for built in building:
            built.result()
        for crowd, scope in scenes:
            reads, turns = {}, {name: [] for name in pools}
            for name, pool in pools.items():
                is_eager = task == "training" and not compiles[name]
                has_loader = (task, scope) == ("training", "files")
                reads[name] = pool.submit(warm_up, crowd, scope, is_eager and scope == "model", has_loader).result()
            for _, name in itertools.product(range(rounds), pools):
                turns[name].append(pools[name].submit(take_turn).result())
            times = {name: [milliseconds for milliseconds, _ in values] for name, values in turns.items()}
            title = f"{task}, {case.backbone}, {case.size[0]}x{case.size[1]}, batch {case.batch}, {crowd}, {scope}"
            print(f"\n{title}\n{'':30}{'ms':>8}{'MB':>7}{'reads':>6}  {'as documented':20}{'tuned':20}without priors")
            tuned = min({TUNED, COMPILED} & set(times), key=lambda name: statistics.median(times[name]), default=TUNED)
            for name, own in times.items():
                rivals = DOCUMENTED, PEER_INT8 if "int8" in name else tuned, name.removesuffix(" with priors")
                ratios = "".join(f"{_ratio(times.get(rival), own):20}" for rival in rivals)
                memory, count = max(peak for _, peak in turns[name]), "" if reads[name] is None else reads[name]
                print(f"{name:30}{statistics.median(own):8.1f}{memory:7.0f}{count:>6}  {ratios}".rstrip(), flush=True)


def main(
    tasks: str = "training,inference",
    backbones: str = "r18,r50",
    sizes: str = "640x640,1280x736",
    batches: Annotated[str, typer.Option(help="By default 1 and 16 on a GPU, and 1 and 2 on a CPU.")] = "",
    crowds: str = "sparse,crowded",
    scopes: Annotated[str, typer.Option(help="The model alone, and from files to results.")] = "model,files",
    only: Annotated[str, typer.Option(help="A regular expression for the contenders.")] = "",
    compile: Annotated[bool, typer.Option(help="Add the rows with torch.compile.")] = True,
    at_once: Annotated[bool, typer.Option(help="Compile those at once, if the GPU's memory holds them all.")] = False,
    assignments: options.Assignments = None,
    rounds: int = 5,
    device: str = "auto",
) -> None:
    transformers.logging.disable_progress_bar()
    scenes = list(itertools.product(crowds.split(","), scopes.split(",")))
    with tempfile.TemporaryDirectory() as folder:
        hardware = Case(Path(folder), "", (0, 0), 0, device, compile).hardware
        is_gpu = hardware.device.type == "cuda"
        machine = torch.cuda.get_device_name(hardware.device) if is_gpu else f"{torch.get_num_threads()} threads"
        print(f"{machine}, {hardware.precision}, torch {torch.__version__}, transformers {transformers.__version__}")
        print("The last three columns are times faster; tuned is the faster tuned peer, or the int8 one.")
        axes = backbones, sizes, batches or ("1,16" if is_gpu else "1,2"), tasks
        for backbone, size, batch, task in itertools.product(*(axis.split(",") for axis in axes)):
            width, height = map(int, size.split("x"))
            case = Case(Path(folder), backbone, (width, height), int(batch), device, compile, tuple(assignments or ()))
            case.write()
            compare(task, case, scenes, rounds, only, at_once or not is_gpu)


if __name__ == "__main__":
    typer.run(main)
