"""Ctrl-C in two stages: the first asks for a stop at the next checkpoint, the second stops now."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType


@contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a stop has been asked for. SIGTERM asks too."""
    asked = threading.Event()

    def ask(number: int, frame: FrameType | None) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        # The signal may have come in the middle of a write, or the reader may have gone.
        with suppress(RuntimeError, OSError):
            print("\nStopping at the next checkpoint. Ctrl-C again stops now.", file=sys.stderr)

    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, ask) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield asked.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
