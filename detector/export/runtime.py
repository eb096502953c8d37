"""Runs an exported file in onnxruntime, behind the network's own `answer`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import Message
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor

from ...configs.errors import DammError, ModelError, SettingsError, first_line, refuse_closed, refuse_newer
from ...configs.json_depth import load_json
from ...configs.settings import MachineSettings
from ...pipeline.hardware import find_hardware
from ..checkpoint import FORMAT_VERSION, ModelCard
from ..model.records import Answers, PriorBatch
from .interface import CARD_KEY, IMAGES, PRIORS, input_shapes, output_names

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_FATAL_ONLY = 4  # its errors also reach us as exceptions


@dataclass(frozen=True)
class OnnxModel:
    card: ModelCard  # `priors` is None for a file that stands alone, and `thresholds` suit the file
    session: onnxruntime.InferenceSession
    name: str  # for messages

    @classmethod
    def open(cls, path: Path, machine: MachineSettings | None = None) -> Self:
        """Reads that one file, and runs nothing but ONNX's standard operators."""
        if not path.is_file():
            refuse_closed(path)
            raise ModelError(f"There is no file {path}. `damm export RUN` writes one.")
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise ModelError(f"{path} is larger than ONNX's limit of 2 GiB. Give a file that `damm export` wrote.")
        return cls.of(path.read_bytes(), str(path), machine)

    @classmethod
    def of(cls, content: bytes, name: str, machine: MachineSettings | None = None) -> Self:
        providers = _providers(machine or MachineSettings())
        with _explaining_damage(name):
            card = _read_card(onnx.load_model_from_string(content), name)
            session = onnxruntime.InferenceSession(content, session_options(), providers, enable_fallback=False)
            if {one.name: tuple(one.shape[1:]) for one in session.get_inputs()} != input_shapes(card):
                raise ValueError("its inputs are not those that its metadata describes")
        return cls(card, session, name)

    def answer(self, images: Tensor, priors: PriorBatch | None = None) -> Answers:
        """`images` are [B, 3, H, W] uint8. Priors come best first, in any number; a stand-alone file ignores them."""
        inputs = feed(self.card, images, priors)
        with _explaining_damage(self.name):
            boxes, scores, *rows = map(np.asarray, self.session.run(output_names(self.card), inputs))
        # Not torch's logit, whose threads would spin on into the next run and take a core from it.
        columns = boxes, logit(scores), rows[0].astype(np.int64) if rows else np.full(boxes.shape[:2], -1)
        return Answers(*map(torch.from_numpy, columns))


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()  # which heeds the process's share of the cores
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, images are decoded
    options.add_session_config_entry("session.load_model_format", "ONNX")  # the one that was inspected
    return options


def feed(card: ModelCard, images: Tensor, priors: PriorBatch | None) -> dict[str, NDArray[Any]]:
    """The graph's inputs by name, with the priors cut or padded to its fixed number of rows."""
    inputs, shapes = {IMAGES: np.ascontiguousarray(images.permute(0, 2, 3, 1).numpy(force=True))}, input_shapes(card)
    for index, name in enumerate(PRIORS if card.priors else ()):
        inputs[name] = np.zeros((len(images), *shapes[name]), bool if name == PRIORS[-1] else np.float32)
        if priors is not None:
            given = priors[index][:, : shapes[name][0]].numpy(force=True)
            inputs[name][:, : given.shape[1]] = given
    return inputs


def _providers(machine: MachineSettings) -> list[Any]:
    device = find_hardware(machine).device
    if device.type == "cuda" and _CUDA in onnxruntime.get_available_providers():
        return [(_CUDA, {"device_id": device.index, "use_tf32": 0}), _CPU]
    if device.type == "cuda" and machine.device != "auto":
        raise SettingsError("This onnxruntime has no CUDA. Install onnxruntime-gpu in its place, or give --device cpu.")
    return [_CPU]


def _read_card(model: onnx.ModelProto, name: str) -> ModelCard:
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location == part.EXTERNAL):
            raise ValueError("it keeps weights in another file")
        if isinstance(part, onnx.NodeProto) and (part.domain or part.op_type in ("If", "Loop", "Scan")):
            raise ValueError(f"it holds the operator {part.op_type}, which damm never writes")
    stated = {entry.key: entry.value for entry in model.metadata_props}
    if CARD_KEY not in stated:
        raise ValueError("it lacks damm's metadata")
    fields = load_json(stated[CARD_KEY])
    refuse_newer(fields, FORMAT_VERSION, name, ModelError)
    return ModelCard.model_validate(fields)


def _parts(message: Any) -> Iterator[Any]:
    """Every message inside, as a tensor can also sit in an attribute, a function or a sparse tensor."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _parts(inner)


@contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except DammError:
        raise
    except Exception as error:  # protobuf's and onnxruntime's errors have no base of their own
        raise ModelError(f"Cannot run {name} ({first_line(error)}). Give a file that `damm export` wrote.") from None
