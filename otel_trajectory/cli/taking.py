"""What `ingest` and `pull` do around their own work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from otel_trajectory.exporters.delivery import Delivery
from otel_trajectory.pipeline import Pipeline, Sink, open_sink
from otel_trajectory.settings import Settings


@contextmanager
def taking_into(settings: Settings) -> Iterator[Sink]:
    """The store's sink. After the block, the runs can be listed and have gone to any exporters."""
    with closing(open_sink(settings)) as sink:
        if not isinstance(sink, Pipeline):
            yield sink
            return
        with closing(Delivery(sink.store)) as delivery:
            yield sink
            sink.store.refresh()
            delivery.deliver()
        if not (sink.store.archive.is_empty() or sink.store.page(limit=1)):
            click.echo("No agent was found in these spans, so there is no run to list.", err=True)
