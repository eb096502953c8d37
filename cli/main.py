"""The entry point: registers the commands, and turns errors into one message and an exit status."""

import logging
import os
import sys

import typer

from ..configs.errors import DammError
from .check import check
from .demo import demo
from .evaluate import evaluate
from .export import export
from .fetch import fetch
from .huge_pages import use_huge_pages
from .inspect import inspect
from .label import label
from .precompute import precompute
from .predict import predict
from .profile import profile
from .run import run
from .stopping import Stopped, stop_on_signals
from .terminal import escaped
from .train import train

app = typer.Typer(
    help="Train an object detector for street, traffic and drone images from cached priors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, run, check, fetch, precompute, inspect, train, predict, label, export, profile):
    app.command()(command)
app.command("eval")(evaluate)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def _say(message: str) -> None:
    from ..pipeline.progress import stderr

    stderr.print("\n".join(map(escaped, message.split("\n"))))


def main() -> None:
    use_huge_pages()
    logger = logging.getLogger("damm")
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)  # the first speaks for all
    logger.handlers, logger.propagate = [_Messages()], False
    try:
        stop_on_signals()
        app()
    except Stopped as stop:
        continues = set(sys.argv[1:2]) <= {"demo", "run", "precompute", "train"}
        _say(f"Stopped.{' The same command continues from here.' * continues}")
        sys.exit(128 + stop.number)
    except DammError as error:
        _say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        _say(f"Error: {error}. Check the path, its permissions and the free space, then run the same command again.")
        sys.exit(1)
