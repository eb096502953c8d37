"""A batch's gradients, in as few passes as the memory allows, and compiled if asked."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from ...configs.settings import TrainSettings
from ...pipeline.hardware import Hardware, is_out_of_memory
from ..compiling import blames_compiler
from ..inputs.batches import Batch
from ..model.fusing import fold_fixed_norms
from ..model.network import Network
from ..model.records import Outputs, PriorBatch, Targets
from ..model.tokens import Memory
from .losses import compute_losses
from .matching import contestants, match, matching_costs

log = logging.getLogger(__name__)

_PIXELS_IN_A_CPU_PASS = 2_100_000  # more gain nothing there, and a system that runs out kills rather than refuses


class Backpropagation:
    """The matching parts a pass into graphs: `encode`, `predict` and `weigh`."""

    def __init__(self, network: Network, settings: TrainSettings, hardware: Hardware, scaler: torch.GradScaler) -> None:
        self._network, self._settings, self._hardware = fold_fixed_norms(network), settings, hardware
        self._scaler, self.pass_size = scaler, hardware.pass_size
        self._use_plain_parts()

    def _use_plain_parts(self) -> None:
        self._encode, self._predict, self._weigh = self._network.encode, self._decode, compute_losses
        self._is_compiled = self._is_padded = False

    def compile(self, whole: bool, **options: Any) -> None:
        """Unless `whole`, the backbone and the encoder alone, as the decoder's shapes then need no padding."""
        self._encode, self._is_compiled, self._is_padded = torch.compile(self._encode, **options), True, whole
        if whole:
            self._predict, self._weigh = torch.compile(self._predict, **options), torch.compile(self._weigh, **options)

    def __call__(self, batch: Batch, counts: Tensor) -> dict[str, Tensor]:
        """Leaves the gradients on the parameters, and gives the losses. `counts` are those of the whole step."""
        canvases, _, height, width = batch.images.shape
        is_cpu = self._hardware.device.type == "cpu"
        usual = max(1, _PIXELS_IN_A_CPU_PASS // (height * width)) if is_cpu else canvases
        while True:
            size = math.ceil(canvases / math.ceil(canvases / (self.pass_size or usual)))  # passes of about one size
            try:
                parts = [self._pass(batch.part(slice(at, at + size)), counts) for at in range(0, canvases, size)]
                return {name: sum((part[name] for part in parts[1:]), loss) for name, loss in parts[0].items()}
            except Exception as error:
                if is_out_of_memory(error) and size > 1:
                    self.pass_size = math.ceil(size / 2)
                    log.info("Memory ran out, so each step now adds up passes of %d canvases.", self.pass_size)
                elif self._is_compiled and blames_compiler(error):
                    self._use_plain_parts()
                else:
                    raise
            self._network.zero_grad()

    def _pass(self, batch: Batch, counts: Tensor) -> dict[str, Tensor]:
        images, priors, targets = batch
        with self._hardware.autocast():
            memory = self._encode(images)
        if self._is_padded:
            priors = priors.padded(self._network.prior_count)
            _let_rows_vary(*(column for column in targets if column.ndim > 1))
        outputs, costs = self._predict(memory, priors, targets)
        if self._is_padded and outputs.tokens is not None:
            _let_rows_vary(outputs.tokens.owners, outputs.tokens.boxes)
        assigned = match(costs, contestants(outputs, self._settings))
        losses = self._weigh(outputs, assigned, targets, counts, self._settings)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _decode(self, memory: Memory, priors: PriorBatch, targets: Targets) -> tuple[Outputs, Tensor]:
        with self._hardware.autocast():
            outputs = self._network.decode(memory, priors, targets, self._settings.denoising, self._settings.both_ways)
        return outputs, matching_costs(contestants(outputs, self._settings), targets)


def _let_rows_vary(*columns: Tensor) -> None:
    """So that one graph serves any number of objects."""
    for column in columns:
        torch._dynamo.maybe_mark_dynamic(column, 1)
