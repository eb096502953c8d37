"""torch.compile where it works, and the plain function where it does not."""

import logging

from ..configs.errors import first_line

log = logging.getLogger(__name__)


def is_compiler_failure(error: RuntimeError) -> bool:
    """Says so, if it is. Inductor needs a C compiler, and Triton a recent GPU."""
    from torch._dynamo.exc import TorchDynamoException  # loaded by now, and slow to load otherwise

    if failed := isinstance(error, TorchDynamoException):
        log.warning("torch.compile failed (%s). Going on without it, more slowly.", first_line(error))
    return failed
