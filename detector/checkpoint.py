"""A trained detector in one safetensors file, with all that is needed to rebuild and to feed it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path

from pydantic import NonNegativeInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..cache import PriorCache, Variant, list_variants
from ..cache.files import write_whole
from ..configs.errors import CacheError, ModelError, SettingsError, first_line, refuse_closed, refuse_newer
from ..configs.json_depth import load_json
from ..configs.settings import ModelSettings, Section
from .metrics.thresholds import UNTUNED_THRESHOLD
from .model.network import Network
from .run_files import MODEL

FORMAT_VERSION = 1
FILE_NAME = MODEL


class ModelCard(Section):
    format_version: int = FORMAT_VERSION
    settings: ModelSettings
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    dataset_format: str | None = None
    priors: Variant | None  # None for a model that takes none
    embedding_width: NonNegativeInt
    thresholds: tuple[float, ...] = ()  # per class, for display; AP never uses them
    thresholds_without_priors: tuple[float, ...] = ()

    @property
    def canvas(self) -> tuple[int, int]:
        assert self.settings.input.size is not None, "a run's plan fixes the size"
        return self.settings.input.size

    @property
    def detection_cap(self) -> int:
        """How many of an image's detections are scored. 500 fills the highest cap of any benchmark."""
        return max(500, self.settings.queries.selected_count)

    def display_thresholds(self, with_priors: bool) -> tuple[float, ...]:
        """One for each class, also for a model that was never validated."""
        tuned = self.thresholds if with_priors else self.thresholds_without_priors
        return tuned or (UNTUNED_THRESHOLD,) * len(self.classes)

    def build_network(self, pretrained: bool = False) -> Network:
        settings = self.settings
        if not pretrained:
            settings = settings.model_copy(update={"backbone": settings.backbone.untrained()})
        return Network(settings, len(self.classes), self.embedding_width)

    def require_own_priors(self, variant: Variant) -> None:
        """Other priors may have the same shapes, and would silently give nonsense."""
        if self.priors is not None and variant.id != self.priors.id:
            raise CacheError(
                f"The model was trained on the priors {self.priors.describe()}, not on {variant.describe()}"
                f"{''.join(f'; {reason}' for reason in self.priors.differences(variant))}. "
                "Run `damm precompute` with the model's, or add --without-priors."
            )

    def open_priors(self, cache: Path) -> PriorCache | None:
        if (own := self.priors) is None:
            return None
        variants = list_variants(cache)
        if not variants:
            raise CacheError(f"There are no priors in {cache}. Give --cache, precompute them, or add --without-priors.")
        variant = max(variants, key=lambda one: one.id == own.id)
        self.require_own_priors(variant)
        return PriorCache(cache, variant)


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: Network

    def with_budget(self, budget: str | None) -> Model:
        """The same weights, run as `--budget` says; None is the checkpoint's own. This model stays as it is."""
        network, settings = copy(self.network), self.card.settings
        try:
            network.inference_budget = settings.decoder.read_budget(
                settings.decoder.budget if budget is None else budget
            )
        except ValueError as error:
            raise SettingsError(f"--budget {budget}: {error}.") from None
        return Model(self.card, network)


def save_model(model: Model, path: Path) -> None:
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in model.network.state_dict().items()}
    write_whole(path, save(weights, metadata={"damm": model.card.model_dump_json()}))


def load_model(source: Path | str) -> Model:
    """From a run folder or a checkpoint file. Needs no download, no dataset and no cache."""
    card, weights = read_checkpoint(source)
    with _explaining_damage(source):
        network = card.build_network()
        network.load_state_dict(weights)
    return Model(card, network.eval())


def read_checkpoint(source: Path | str) -> tuple[ModelCard, dict[str, Tensor]]:
    path = _file(source)
    if not path.is_file():
        refuse_closed(path)
        raise ModelError(f"There is no {path}. Give a finished run's folder; the same command continues a stopped run.")
    with _explaining_damage(source), safe_open(path, "pt") as file:
        fields = load_json((file.metadata() or {})["damm"])
        refuse_newer(fields, FORMAT_VERSION, path, ModelError)
        return ModelCard.model_validate(fields), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _file(source: Path | str) -> Path:
    return Path(source) / FILE_NAME if Path(source).is_dir() else Path(source)


@contextmanager
def _explaining_damage(source: Path | str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(
            f"{_file(source)} is not a whole damm checkpoint ({first_line(error)}). Give a run's {FILE_NAME}."
        ) from None
