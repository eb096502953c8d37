"""The one page behind the server, the static copy and the report, put together from the files in web/."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from ..detector.colours import class_colour
from ..detector.traces import QUERY_KINDS
from .figures import describe_run
from .inspection import Inspection, printable

MARK = '<meta name="generator" content="damm">'  # tells our files from the user's

_WEB = Path(__file__).parent / "web"
_SCRIPTS = ("dom", "state", "scene", "source", "plots", "painting", "viewport", "controls")
_VIEWS = ("overview", "gallery", "image", "run", "main")


def render_page(contents: dict[str, Any] | None = None) -> str:
    """With `contents`, the page holds all that it needs. Without, it asks the server."""
    script = "\n".join(_read(f"{name}.js") for name in (*_SCRIPTS, *_VIEWS))
    plotly = None if contents is None else plotly_script()
    # Only these scripts may run, so even a name that slipped into the markup could do nothing.
    allowed = (_digest(script), _digest(plotly) if plotly else "'self'")
    return jinja2.Template(_read("page.html")).render(
        mark=MARK,
        policy=f"default-src 'none'; script-src {' '.join(allowed)}; style-src 'unsafe-inline'; "
        "img-src 'self' data: blob:; connect-src 'self' data:; base-uri 'none'; form-action 'none'",
        style=_read("style.css"),
        script=script,
        plotly=plotly,
        contents=None if contents is None else to_json(contents).decode().replace("<", r"\u003c"),
    )


def plotly_script() -> str:
    return files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")


def to_json(value: Any) -> bytes:
    """NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def describe_page(inspection: Inspection, threshold: float | None) -> dict[str, Any]:
    """What every view needs, and what tells the page that there is something new."""
    classes = inspection.dataset.classes
    return {
        "name": printable(inspection.dataset.root.name),
        "classes": classes,
        "colours": ["#{:02x}{:02x}{:02x}".format(*class_colour(index)) for index in range(len(classes))],
        "queryKinds": QUERY_KINDS,
        "splits": {name: len(split) for name, split in inspection.splits.items()},
        "labelled": any(split.labelled for split in inspection.splits.values()),
        "subjects": inspection.subjects,
        "thresholds": {
            subject: inspection.tally(subject).default_threshold() if threshold is None else round(threshold, 2)
            for subject in inspection.subjects
        },
        "read": int(inspection.is_read.sum()),
        "done": inspection.is_done,
        "version": inspection.version,
    }


def describe_run_with_curves(inspection: Inspection) -> dict[str, Any] | None:
    return inspection.run and describe_run(inspection) | {"curves": inspection.run.curves}


def _read(name: str) -> str:
    return (_WEB / name).read_text("utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
