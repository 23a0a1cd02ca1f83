"""Telling a run that is still working from one that nobody will ever finish."""

from __future__ import annotations

import gc
import sys
import time
from typing import TYPE_CHECKING

from otel_trajectory.recording.contexts import GeneratorBlock, generator_blocks

if TYPE_CHECKING:
    from otel_trajectory.recording.recorder import Recorder

LONGEST_SILENCE = 60.0
LOOK_EVERY = 1.0
STREAM_STALLED_AFTER = 2.0
COLLECTING_SHARE = 0.01


class Watch:
    """Looks over a recorder's open attempts from time to time."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._silence = min(recorder.settings.abandoned_after / 3, LONGEST_SILENCE)
        self._looked = self._collected = self._may_collect = time.monotonic()
        self._suspended_since: dict[GeneratorBlock, float] = {}

    @property
    def due(self) -> float:
        return self._looked + (min(self._silence / 2, LOOK_EVERY) if self._recorder.open else LONGEST_SILENCE)

    def look(self) -> None:
        now = self._looked = time.monotonic()
        if "starlette.responses" in sys.modules and self._has_newly_stalled_stream(now):
            self._close_dropped_streams(now)
        for attempt in self._recorder.open_attempts():
            attempt.beat_if_silent_since(now - self._silence)

    def _close_dropped_streams(self, now: float) -> None:
        """Starlette leaves a generator whose client has gone in a reference cycle, unclosed.

        Only a garbage collection closes it, and an idle server might make none for hours.
        """
        if now >= self._may_collect and gc.isenabled():
            gc.collect()
            self._collected, self._may_collect = now, now + (time.monotonic() - now) / COLLECTING_SHARE

    def _has_newly_stalled_stream(self, now: float) -> bool:
        blocks = (block for block in generator_blocks.copy().values() if block.may_be_dropped)
        self._suspended_since = {block: self._suspended_since.get(block, now) for block in blocks}
        attempts = self._recorder.open_attempts()
        moments = [*self._suspended_since.values(), *(attempt.yielded_at for attempt in attempts)]
        return any(self._collected < at + STREAM_STALLED_AFTER <= now for at in moments if at is not None)
