"""When a run saves a checkpoint, and when it stops."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# An epoch's end is saved unless saving would take more than this share of the time.
CHECKPOINT_SHARE = 0.02


class Pacing:
    """One for the whole command, whose time limit covers all its runs."""

    def __init__(self, max_minutes: float | None = None, checkpoint_minutes: float = 5.0) -> None:
        self.signal = 0
        self._saved_at = time.monotonic()
        self._deadline = self._saved_at + (math.inf if max_minutes is None else max_minutes * 60)
        self._longest_gap = checkpoint_minutes * 60
        self._saving_seconds = 0.0

    @property
    def stop_wanted(self) -> bool:
        return bool(self.signal) or time.monotonic() >= self._deadline

    @property
    def has_saved(self) -> bool:
        """Until then the command goes on, so that even the shortest time limit gains a step."""
        return self._saving_seconds > 0

    def checkpoint_due(self, epoch_ended: bool) -> bool:
        gap = time.monotonic() - self._saved_at
        return gap >= self._longest_gap or (epoch_ended and gap * CHECKPOINT_SHARE >= self._saving_seconds)

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - began

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Notes Ctrl-C and SIGTERM in `signal`, so that the step can end. A second Ctrl-C stops at once."""

        def note(number: int, frame: FrameType | None) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number

        previous = {number: signal.signal(number, note) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
