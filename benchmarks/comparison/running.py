"""Runs whatever is unfinished, each job in a process of its own."""

import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait

import torch

from damm.cache.files import locked, remove_partial_files, write_whole
from damm.cli.huge_pages import use_huge_pages
from damm.cli.stopping import Stopped, stop_on_signals
from damm.configs.errors import DammError
from damm.configs.settings import Section
from damm.pipeline.signals import signals_deferred

from .definitions import DEFINITION, code_digest
from .ours import score_priors, train_ours
from .trials import RESULT, STATE, Entry, Ground, Trial
from .watch import Watch

log = logging.getLogger("damm.compare")

# A forked server has torch loaded but unused, and passes on neither this process's GPU state nor its peak memory.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["damm.detector.training"])


class _Begun(Section):
    points: int
    code: tuple[str, ...] = ()


def run_unfinished(ground: Ground, entries: Sequence[Entry], at_once: int) -> Iterator[tuple[str, bool]]:
    """Yields the name of each job as it ends, and whether it succeeded. Every arm gets one seed before any gets two."""
    code, digest = code_digest(), ground.data_digest
    fills = {
        f"priors {entry.priors.variant.id}": partial(entry.priors.fill, ground.dataset, digest, entry.settings)
        for entry in entries
        if entry.priors and not entry.priors.is_filled_for(digest)
    }
    yield from _in_processes(fills, at_once, ground.threads)
    trials = {
        trial.folder: trial
        for seed in range(max((entry.seeds for entry in entries), default=0))
        for entry in entries
        if seed < entry.seeds and (entry.priors is None or entry.priors.is_filled_for(digest))
        if not ((trial := Trial(ground, entry, seed)).folder / RESULT).exists()
    }
    jobs = {f"{trial.entry.name}, seed {trial.seed}": partial(run_trial, trial, code) for trial in trials.values()}
    yield from _in_processes(jobs, at_once, ground.threads)


def run_trial(trial: Trial, code: str) -> None:
    folder, entry = trial.folder, trial.entry
    with locked(folder):
        if (folder / RESULT).exists():  # another command got there first
            return
        remove_partial_files(folder)
        write_whole(entry.folder / DEFINITION, json.dumps(entry.definition, indent=2))
        path = folder / "begun.json"
        begun = _Begun.model_validate_json(path.read_bytes()) if path.exists() else _Begun(points=trial.ground.points)
        versions = tuple(dict.fromkeys([*begun.code, code]))
        write_whole(path, _Begun(points=begun.points, code=versions).model_dump_json())

        run = score_priors if entry.arm.kind == "priors" else train_ours
        if entry.arm.is_rival:
            from .rivals import train_rival as run  # transformers would add to the other arms' memory
        with Watch(folder / "usage.json") as watch:
            result = run(replace(trial, ground=replace(trial.ground, points=begun.points)), watch)
        measured = {} if entry.arm.kind == "priors" else {"peak_mb": watch.usage().peak_mb, "code": versions}
        write_whole(folder / RESULT, result.model_copy(update=measured).model_dump_json(indent=2))
        (folder / STATE).unlink(missing_ok=True)


@contextmanager
def as_program(prefix: str = "") -> Iterator[None]:
    """Logs to stderr, and turns signals and users' errors into a message and an exit status."""
    logging.basicConfig(format=prefix + "%(message)s", force=True)
    logging.getLogger("damm").setLevel(logging.INFO)
    try:
        stop_on_signals()
        yield
    except Stopped as stop:
        log.info("Stopped. The same command continues from here.")
        sys.exit(128 + stop.number)
    except (DammError, OSError) as error:
        log.error("Error: %s", error)
        sys.exit(1)


def _in_processes(jobs: Mapping[str, Callable[[], None]], at_once: int, threads: int) -> Iterator[tuple[str, bool]]:
    use_huge_pages()  # as the commands do; the jobs inherit it
    waiting, running = list(jobs), {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                name = waiting.pop(0)
                log.info("Starting %s; %d more to go.", name, len(waiting))
                process = _PROCESSES.Process(target=_work, args=(jobs[name], name, threads), name=name)
                with _stops_deferred():
                    process.start()
                    running[process.sentinel] = process
            for sentinel in wait(running):
                (process := running.pop(sentinel)).join()
                yield process.name, process.exitcode == 0
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.join()


@contextmanager
def _stops_deferred() -> Iterator[None]:
    """A process that is cut off as it starts prints a traceback. So it also inherits a blocked Ctrl-C."""
    with signals_deferred() as is_stopping:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield
        except EOFError, OSError:  # a SIGTERM to the whole group also ends the fork server
            if not is_stopping():
                raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _work(job: Callable[[], None], name: str, threads: int) -> None:
    torch.set_num_threads(threads)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with as_program(f"[{name}] "):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        job()


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
