"""The store behind the writer, and the upkeep that runs beside it when there are exporters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.pipeline import Pipeline, Sink, open_sink
from otel_trajectory.settings import Settings

if TYPE_CHECKING:
    from otel_trajectory.upkeep import Upkeep


class Destination:
    """Opened when first needed, so a store that is down at the start is tried again. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.may_be_readable = True
        self._sink: Sink | None = None
        self._upkeep: Upkeep | None = None

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def write(self, batch: Batch, records: list[Record] | None = None) -> None:
        """Durable on return. `records`, if given, are what the batch reads as, and are used up."""
        sink = self.sink()
        may_end_a_run = records is None or any(record.kind in ("run", "agent") for record in records)
        if records is not None and isinstance(sink, Pipeline):
            sink.commit(records)
        else:
            sink.ingest(batch)
        if self._upkeep is not None and may_end_a_run:
            self._upkeep.wake()

    def sink(self) -> Sink:
        if self._sink is None:
            self._sink = open_sink(self.settings)
        if self._upkeep is None and self.settings.exporters and isinstance(self._sink, Pipeline):
            from otel_trajectory.upkeep import Upkeep

            self._upkeep = Upkeep(self._sink.store, retention=False)
            self._upkeep.start()
        return self._sink

    def close(self) -> None:
        sink, upkeep, self._sink, self._upkeep = self._sink, self._upkeep, None, None
        if upkeep is not None:
            upkeep.stop()
        if sink is not None:
            sink.close()
