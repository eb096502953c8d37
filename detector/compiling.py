"""torch.compile where it works, and the plain function where it does not."""

import logging

from ..configs.errors import first_line
from ..pipeline.hardware import is_out_of_memory

log = logging.getLogger(__name__)


def blames_compiler(error: Exception) -> bool:
    """For a compiled function's error, and says so. Its own are of any type; if it is ours, it will come again."""
    if blamed := not is_out_of_memory(error):
        log.warning("torch.compile failed (%s). Going on without it, more slowly.", first_line(error))
    return blamed
