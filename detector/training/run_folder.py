"""The files of a run."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from ...cache.files import published, write_whole
from ...configs.errors import RunError, first_line, refuse_newer
from ...configs.json_depth import load_json
from ..checkpoint import FILE_NAME
from ..inference import SplitDetections
from ..metrics import Detections
from ..run_files import CURVES, PLAN
from .plan import FORMAT_VERSION, Plan, Request
from .trainer import Trainer


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def plan(self) -> Path:
        return self.path / PLAN

    @property
    def state(self) -> Path:
        return self.path / "state.pt"

    @property
    def detections(self) -> Path:
        return self.path / "validation.npz"

    @property
    def curves(self) -> Path:
        return self.path / CURVES

    @property
    def model(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / FILE_NAME

    def stored_plan(self, request: Request) -> Plan | None:
        """The plan to continue, or None for a new run. Refuses to touch any other run that has work to lose."""
        has_work = self.model.exists() or self.state.exists() or self.detections.exists()
        if not self.plan.exists():
            if has_work:
                raise RunError(f"{self.path} holds a model but no {self.plan.name}. Give another --out.")
            return None
        try:
            fields = load_json(self.plan.read_bytes())
            refuse_newer(fields, FORMAT_VERSION, self.plan, RunError)
            plan = Plan.model_validate(fields)
            changes = request.changes_since(plan.request)
        except ValueError, KeyError, TypeError:
            raise RunError(f"{self.plan} is damaged, or is not damm's. Give another --out.") from None
        if changes and has_work:
            raise RunError(
                f"{self.path} holds another run: {'; '.join(changes)}. "
                "Repeat its options to continue it, or give another --out."
            )
        return None if changes else plan

    def save_plan(self, plan: Plan) -> None:
        write_whole(self.plan, plan.model_dump_json(indent=2))

    def save_state(self, trainer: Trainer) -> None:
        with published(self.state) as temporary, temporary.open("wb") as file:
            torch.save(trainer.state_dict(), file)

    def load_state(self, trainer: Trainer) -> None:
        content = io.BytesIO(self.state.read_bytes())  # apart, so that a failing disk is not taken for damage
        try:
            state = torch.load(content, map_location="cpu", weights_only=True)
        except (RuntimeError, ValueError, EOFError, pickle.UnpicklingError) as error:
            raise RunError(
                f"{self.state} is damaged ({first_line(error)}). Restore it, or give another --out."
            ) from None
        trainer.load_state_dict(state)

    def save_detections(self, found: SplitDetections) -> None:
        arrays = {}
        for mode, images in vars(found).items():
            arrays[f"{mode}/offsets"] = np.cumsum([0, *map(len, images)])
            for column in vars(images[0]):
                arrays[f"{mode}/{column}"] = np.concatenate([getattr(one, column) for one in images])
        with published(self.detections) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)

    def load_detections(self) -> SplitDetections:
        modes = []
        try:
            with np.load(self.detections) as arrays:
                for mode in ("with_priors", "without_priors"):
                    whole = Detections(*(arrays[f"{mode}/{column}"] for column in ("boxes", "scores", "class_ids")))
                    modes.append([whole[start:end] for start, end in pairwise(arrays[f"{mode}/offsets"])])
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            raise RunError(
                f"{self.detections} is missing or damaged. `damm eval --model` still scores the run."
            ) from None
        return SplitDetections(*modes)
