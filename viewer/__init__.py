"""Ways to look at cached priors, and at a run's mistakes. Loads no model, and needs no torch."""

from .copies import write_copy, write_report
from .figures import describe
from .inspection import Inspection
from .pictures import Pictures, draw_pictures
from .runs import Run
from .server import Server

__all__ = ["Inspection", "Pictures", "Run", "Server", "describe", "draw_pictures", "write_copy", "write_report"]
