"""Stop at a point that can be resumed, when a scheduler announces the end of the job."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, current_thread, main_thread

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


class Stopped(BaseException):
    """The work so far is saved. Like KeyboardInterrupt, it must pass every `except Exception`."""


@contextmanager
def stop_requests() -> Iterator[Event]:
    """Within the block, a signal to stop only sets the event. Its end then raises `Stopped`."""
    requested = Event()
    numbers = STOP_SIGNALS if current_thread() is main_thread() else ()  # no other gets signals
    before = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if requested.is_set():
        raise Stopped("stopped by a signal")
