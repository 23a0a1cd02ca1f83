"""The `pull` command, which back-fills from Jaeger."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import product

import click

from otel_trajectory import semconv
from otel_trajectory.cli.ingest import ingesting_into, store_behind
from otel_trajectory.cli.options import print_notice, with_settings
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.importers.gaps import gap_under
from otel_trajectory.importers.jaeger_query import EARLIEST, JaegerClient, Tag
from otel_trajectory.ingest.pipeline import Sink
from otel_trajectory.ingest.stored import StoredRuns
from otel_trajectory.model.query import encodable, parse_moment, parse_pairs
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.progress import Progress
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.rendering.wording import plural
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import pseudonym_key

# Jaeger needs both ends of a range, and may have spans from a clock that is ahead.
_CLOCK_MARGIN = timedelta(days=1)
_REASONS_SHOWN = 10
_LOST_LINK = "The run links to a trace, such as an earlier attempt, that Jaeger did not have."


@click.command("pull")
@click.argument("url", metavar="JAEGER_URL")
@click.option("--since", metavar="WHEN", help="From this time: 2h, 7d, 2027-01-31 (UTC).  [default: all]")
@click.option("--until", metavar="WHEN", help="Up to this time.")
@click.option("--run", "--run-id", "run_ids", multiple=True, metavar="RUN", help="Only this run's traces.")
@click.option("--service", "services", multiple=True, help="Only traces through this service.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=VALUE",
    help="Send this with each request, for a proxy that wants credentials or a tenant.",
)
@with_settings
def pull_command(
    url: str,
    since: str | None,
    until: str | None,
    run_ids: tuple[str, ...],
    services: tuple[str, ...],
    headers: tuple[str, ...],
    settings: Settings,
) -> None:
    """Take in the traces that Jaeger has, from the address of its UI. Pulling them again changes nothing."""
    start, end = _time_range(since, until)
    with closing(JaegerClient(url, parse_pairs(headers))) as jaeger:
        chosen = _chosen_services(jaeger, services)
        if run_ids:
            batches = jaeger.of_runs(_tags_by_run(run_ids, settings), chosen, start, end)
        else:
            batches = jaeger.between(chosen, start, end)
        with ingesting_into(settings) as sink:
            click.echo(_ingest_pages(batches, sink))
            _note_lost_links(jaeger.lost_links, sink, StoredRuns(store_behind(sink, settings)))


def _note_lost_links(links: dict[str, Span], sink: Sink, stored: StoredRuns) -> None:
    """Put a gap on each run that links to a trace which neither Jaeger nor the store has."""
    gaps = [
        # Our own spans link only to earlier attempts and to callers. Another's may link to a mere queue.
        gap_under(span, "incomplete_trace" if span.scope == semconv.SCOPE else "missing_link", _LOST_LINK)
        for trace_id, span in links.items()
        if not stored.has_trace(str(span.attributes[semconv.RUN_ID]), trace_id)
    ]
    if gaps:
        sink.ingest(Batch(gaps))
        click.echo(
            f"Jaeger did not have {plural(len(gaps), 'linked trace')}. Each is a gap on its run.", err=True
        )


def _ingest_pages(batches: Iterable[Batch], sink: Sink) -> str:
    """Store each page as it comes, so that a pull that is cut short keeps what it got."""
    spans = traces = 0
    rejected: set[str] = set()
    progress = Progress("Pulling", unit="traces")
    for batch in batches:
        sink.ingest(batch)
        spans += len(batch.spans)
        traces += (in_batch := len({span.trace_id for span in batch.spans}))
        progress.advance(in_batch)
        rejected.update(batch.rejected)
    for reason in sorted(rejected)[:_REASONS_SHOWN]:
        print_notice(reason)
    return f"Took {plural(spans, 'span')} in {plural(traces, 'trace')} from Jaeger."


def _time_range(since: str | None, until: str | None) -> tuple[datetime, datetime]:
    start = max(parse_moment(since), EARLIEST) if since else EARLIEST
    end = parse_moment(until) if until else datetime.now(UTC) + _CLOCK_MARGIN
    if end <= start:
        raise TrajectoryError("--since must be earlier than --until.")
    return start, end


def _chosen_services(jaeger: JaegerClient, wanted: tuple[str, ...]) -> list[str]:
    known = jaeger.services()
    if missing := [name for name in wanted if name not in known]:
        raise TrajectoryError(f"Jaeger has no service {missing[0]!r}. It has: {', '.join(known) or 'none'}.")
    return list(wanted) or known


def _tags_by_run(run_ids: tuple[str, ...], settings: Settings) -> dict[str, list[Tag]]:
    """Our own spans carry a sensitive id as its digest, and other programs' spans carry it as it is."""
    redactor = Redactor(pseudonym_key(settings), settings)
    names = {semconv.RUN_ID, settings.run_id_attribute or semconv.RUN_ID}
    texts = map(encodable, run_ids)
    return {run_id: list(product(names, {run_id, redactor.run_id(run_id)})) for run_id in texts}
