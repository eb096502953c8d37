"""The signals that stop a command, and holding them back until it can save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def signals_deferred(on_signal: Callable[[], object] = lambda: None) -> Iterator[Callable[[], bool]]:
    """Holds Ctrl-C and SIGTERM back until the block ends, so that it can save. Yields whether one has come."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        received.append(number)
        on_signal()

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, hold) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
