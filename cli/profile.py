from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..configs.errors import SettingsError
from . import options
from .output import print_json

if TYPE_CHECKING:
    from ..configs.settings import Settings
    from ..detector.checkpoint import Model
    from ..detector.profiling import Profile

_USUAL_PRIORS = 50
_COCO_CLASSES, _EMBEDDING_WIDTH = 80, 256  # what a preset is given, as the papers count on COCO


def profile(
    model: Annotated[Path | None, Option("--model", metavar="RUN", help="A run folder or checkpoint file.")] = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    budget: options.Budget = None,
    size: Annotated[str | None, Option("--size", metavar="WxH", help="The canvas, or a square's side; 640.")] = None,
    batch: Annotated[int, Option("--batch", min=1, max=256, metavar="N", help="Images at once.")] = 1,
    image: Annotated[Path | None, Option("--image", metavar="FILE", help="Run on this, in place of noise.")] = None,
    priors: Annotated[
        int | None, Option("--priors", min=0, metavar="N", help="Made-up priors; 50, or none with --image.")
    ] = None,
    runs: Annotated[int, Option("--runs", min=1, metavar="N", help="Timed runs.")] = 5,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Count the parameters, FLOPs and time of a preset or a model."""
    from . import inputs

    if model and (preset or config or assignments):
        raise SettingsError("A model has its own settings. Give --model, or else --preset, --config and --set.")
    if size is not None:
        across, _, down = size.lower().partition("x")
        assignments = [*(assignments or []), f"input.size=[{across}, {down or across}]"]
    settings = inputs.read_settings(preset, config, assignments, suit_hardware=True, device=device)
    canvas = settings.input.size or (640, 640)

    from ..detector.checkpoint import load_model
    from ..detector.profiling import profile
    from ..pipeline.datasets.images import load_image

    picture = None if image is None else load_image(image)
    loaded = (load_model(model) if model else _untrained(settings, canvas)).with_budget(budget)
    notes = []
    if loaded.network.inference_budget.score and not (model and image):
        # On noise, or untrained, hardly a query would go on, and the figures would flatter.
        loaded.network.inference_budget = loaded.network.inference_budget.model_copy(update={"score": 0})
        notes.append("The budget's score is left out, so this is its worst case. With --model, --image applies it.")
    queries = loaded.card.settings.queries
    priors = (0 if image else _USUAL_PRIORS) if priors is None else priors
    priors = min(priors, queries.prior_count) if queries.use_priors else 0
    if priors:
        notes.append(f"It includes the queries of {priors} priors, but not the proposer and segmenter that make them.")
    done = profile(loaded, canvas, batch, priors, picture, runs, settings.machine)
    if as_json:
        print_json(done.as_json() | {"size": canvas, "batch": batch, "priors": priors, "notes": notes})
        return
    print(f"{canvas[0]}x{canvas[1]}, batch {batch}, {len(loaded.card.classes)} classes, float32 on {done.device}\n")
    print(_table(done), *notes, sep="\n")


def _untrained(settings: Settings, canvas: tuple[int, int]) -> Model:
    from ..detector.checkpoint import Model, ModelCard

    settings = settings.model_copy(update={"input": settings.input.model_copy(update={"size": canvas})})
    numbers = tuple(range(_COCO_CLASSES))
    classes = tuple(map(str, numbers))
    card = ModelCard(
        settings=settings, classes=classes, category_ids=numbers, priors=None, embedding_width=_EMBEDDING_WIDTH
    )
    return Model(card, card.build_network())


def _table(done: Profile) -> str:
    lines = [f"{'':9}{'parameters':>12}{'GFLOPs an image':>17}{'ms a batch':>12}"]
    for name, cost in (done.parts | {"total": done.total}).items():
        lines.append(f"{name:9}{cost.parameters:12,}{cost.gflops:17.2f}{cost.latency_ms:12.1f}")
    return "\n".join([*lines, "", f"Live queries in each layer: {', '.join(map(str, done.live_queries))}"])
