"""The last stage of `train`, `run` and `demo`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ..configs.errors import DammError

if TYPE_CHECKING:
    from ..cache import PriorCache
    from ..detector.training import RunSummary

log = logging.getLogger(__name__)


def report_on(summary: RunSummary, cache: PriorCache | None) -> Path | None:
    """The run's scores are still printed if its report cannot be written."""
    from ..viewer import write_report

    rows = {
        "priors": summary.priors_alone,
        "with_priors": summary.with_priors,
        "without_priors": summary.without_priors,
    }
    try:
        scores = {name: one for name, one in rows.items() if one}
        return write_report(summary.dataset, cache if summary.priors_alone else None, summary.folder, scores)
    except (DammError, OSError) as error:
        log.warning("No report was written: %s", error)
        return None
