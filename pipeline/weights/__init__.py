"""Finding a pretrained model's files: on the hub, in a folder, or in its makers' own checkpoint."""

from pathlib import Path

from ...configs.errors import ModelError, first_line, refuse_closed
from .folder import DESCRIPTIONS, WEIGHT_FORMATS, Weights, ways_out, weight_files
from .hub import snapshot

__all__ = ["Weights", "find_weights"]

_FILE_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors")


def find_weights(name: str, role: str, *, update: bool = False) -> Weights:
    """A local folder or original checkpoint, or a hub model (`NAME` or `NAME@COMMIT`).

    What was downloaded before is used without asking the hub, unless it is to be `update`d.
    """
    path, commit = Path(name).expanduser(), None
    if path.is_file():
        from .original import open_original

        return open_original(name, role, path, update)
    if not path.is_dir():
        if path.exists() or name.startswith(("/", ".", "~")) or path.suffix in _FILE_SUFFIXES:
            refuse_closed(path)
            raise ModelError(f"Cannot find the {role} {name}: there is no such file or folder. {ways_out(role)}")
        try:
            path = snapshot(name, WEIGHT_FORMATS, DESCRIPTIONS, update=update)
        except Exception as error:  # the hub client lets its HTTP library's errors through
            raise ModelError(
                f"Cannot download the {role} {name} ({first_line(error)}).\n"
                f"Without a network, run `damm fetch` first where there is one. {ways_out(role)}"
            ) from error
        commit = path.name
    weights = Weights(name, role, path, commit)
    if not weight_files(path):
        raise weights.unusable("it has no model.safetensors")
    return weights
