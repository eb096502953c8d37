"""The file that holds a timm backbone's weights. Left to itself, timm would ask the hub at every start."""

from timm.models import get_pretrained_cfg

from ...configs.settings import BackboneSettings
from .hub import snapshot


def backbone_file(settings: BackboneSettings, *, update: bool = False) -> str | None:
    """None if there is nothing to load, or if timm takes it from elsewhere than the hub, which it does only once."""
    if not settings.pretrained:
        return None
    if settings.weights:
        return settings.weights
    source = get_pretrained_cfg(settings.name)
    if source is None or not source.hf_hub_id:
        return None
    names = [source.hf_hub_filename] if source.hf_hub_filename else ["model.safetensors", "pytorch_model.bin"]
    folder = snapshot(source.hf_hub_id, names, update=update)
    return next(str(folder / name) for name in names if (folder / name).exists())
