"""Reads every trace of a time range, or of a run, from Jaeger's query API."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import product
from statistics import median_low
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.errors import RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.importers.files import read_file
from otel_trajectory.model.query import EPOCH, epoch_microseconds
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.otlp.http_client import HttpClient, http_url
from otel_trajectory.otlp.jaeger import decode_jaeger
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.limits import TooMany

EARLIEST = EPOCH + timedelta(seconds=1)
"""Jaeger takes a zero time as none."""
PAGE_TRACES = 100
ROWS_PER_TRACE = 3
"""Cassandra reads this many rows of its index, one for each span, for each trace that a search asks for."""
# Elasticsearch opens an index for each day of a search, so the past is searched in stretches.
STRETCH = timedelta(days=30)
STRETCHES_BACK = 6
READ_TIMEOUT = 120
_TRACE_ID = re.compile("[0-9a-f]{32}")
RETRIES = urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(429, 502, 503, 504), raise_on_status=False)

# Up to so many traces with a span that starts between two times, in microseconds since the epoch.
Search = Callable[[int, int, int], Batch]
Tag = tuple[str, str]


class _Services(msgspec.Struct, forbid_unknown_fields=True):
    services: list[str] | None = None


class JaegerClient:
    """A client of the query API. It gives each trace once, however many searches find it."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        if (parsed := http_url(url)) is None:
            raise TrajectoryError("Jaeger's address should look like http://localhost:16686.")
        self._client = HttpClient(parsed, {"accept-encoding": "gzip", **headers}, read_timeout=READ_TIMEOUT)
        self.url = self._client.name
        self.lost_links: dict[str, Span] = {}
        """The traces that a run links to and Jaeger does not have, each with the span that links to it."""
        self._seen: set[str] = set()
        self._filters_by_attribute = True

    def close(self) -> None:
        self._client.close()

    def services(self) -> list[str]:
        try:
            return msgspec.json.decode(self._get("/api/v3/services", {}), type=_Services).services or []
        except msgspec.DecodeError:
            raise TrajectoryError(
                f"{self.url} does not answer as Jaeger's query API. Give the address of its UI, "
                "such as http://localhost:16686."
            ) from None

    def between(self, services: Sequence[str], since: datetime, until: datetime) -> Iterator[Batch]:
        """Traces with a span in the range, and those that their runs link to, such as an earlier attempt."""
        linked: dict[str, Span] = {}
        for service in services:
            for page in _pages(partial(self._search, service), service, since, until):
                linked |= _linked_traces(page, self._seen)
                yield self._unseen(page)
        while linked:
            trace_id, linking = linked.popitem()
            for page in self._linked_pages(trace_id, linking, services):
                linked |= _linked_traces(page, self._seen)
                yield self._unseen(page)
            if trace_id not in self._seen:
                self._seen.add(trace_id)
                self.lost_links[trace_id] = linking

    def _linked_pages(self, trace_id: str, linking: Span, services: Sequence[str]) -> Iterator[Batch]:
        """Elasticsearch finds a trace by its id for only 72 hours, and an older one by its run."""
        if trace_id not in self._seen:
            yield self._trace(trace_id)
        run_id, until = (
            str(linking.attributes[semconv.RUN_ID]),
            EPOCH + timedelta(microseconds=linking.end // 1000),
        )
        for _ in range(STRETCHES_BACK):
            since = max(until - STRETCH, EARLIEST)
            for service in services if trace_id not in self._seen and since < until else ():
                yield from _pages(
                    partial(self._search_for, semconv.RUN_ID, run_id, service), service, since, until
                )
            until = since + timedelta(microseconds=1)

    def of_runs(
        self,
        tags_by_run: Mapping[str, Sequence[Tag]],
        services: Sequence[str],
        since: datetime,
        until: datetime,
    ) -> Iterator[Batch]:
        """Traces with one of a run's tags, or with its id as their own. Raises `RunNotFound` last."""
        missing = []
        for run_id, tags in tags_by_run.items():
            found = False
            for page in self._run_pages(run_id, tags, services, since, until):
                found = found or bool(page.spans)
                yield self._unseen(page)
            if not found:
                missing.append(repr(run_id))
        if missing:
            raise RunNotFound(f"Jaeger has no trace of the run {' or '.join(missing)}.")

    def _run_pages(
        self, run_id: str, tags: Sequence[Tag], services: Sequence[str], since: datetime, until: datetime
    ) -> Iterator[Batch]:
        if _TRACE_ID.fullmatch(run_id):
            yield self._trace(run_id)
        for (name, value), service in product(tags, services):
            yield from _pages(partial(self._search_for, name, value, service), service, since, until)

    def _trace(self, trace_id: str) -> Batch:
        reply = self._get(f"/api/v3/traces/{trace_id}", {"raw_traces": "true", "rawTraces": "true"})
        return _decoded(reply or b"{}", decode_json)

    def _unseen(self, page: Batch) -> Batch:
        spans = [span for span in page.spans if span.trace_id not in self._seen]
        self._seen.update(span.trace_id for span in spans)
        return Batch(spans, rejected=page.rejected)

    def _search(self, service: str, start: int, end: int, most: int, attributes: str = "") -> Batch:
        query = _v3_query(service, start, end, most) | (
            {"query.attributes": attributes} if attributes else {}
        )
        return _decoded(self._get("/api/v3/traces", query) or b"{}", decode_json)

    def _search_for(self, name: str, value: str, service: str, start: int, end: int, most: int) -> Batch:
        """Until mid 2026 the v3 API ignored attributes, so such a server is asked as its UI asks."""
        wanted = msgspec.json.encode({name: value}).decode()
        if self._filters_by_attribute:
            page = self._search(service, start, end, most, wanted)
            if _trace_ids(page.spans) == _trace_ids(span for span in page.spans if _has(span, name, value)):
                return page
            self._filters_by_attribute = False
        query = {"service": service, "tags": wanted, "start": start, "end": end, "limit": most}
        found = _decoded(self._get("/api/traces", query), decode_jaeger)
        # That API leaves some of a span out, such as how many attributes the SDK dropped.
        whole = [span for trace_id in _trace_ids(found.spans) for span in self._trace(trace_id).spans]
        fetched = _trace_ids(whole)  # Elasticsearch finds only a recent trace by its id
        return Batch(whole + [s for s in found.spans if s.trace_id not in fetched], rejected=found.rejected)

    def _get(self, path: str, query: dict[str, Any]) -> bytes:
        """The reply's body, which is empty for a 404: Jaeger's way to say that nothing matched."""
        try:
            reply = self._client.request("GET", f"{path}?{urlencode(query)}".rstrip("?"), retries=RETRIES)
        except (StoreUnavailable, ValueError) as error:
            cause = error if isinstance(error, StoreUnavailable) else "A header or a filter cannot be sent."
            raise TrajectoryError(f"Cannot read from Jaeger. {cause}") from None
        if reply.status == 404:
            return b""
        if reply.status != 200:
            hint = " Pass credentials with --header." if reply.status in (302, 401, 403) else ""
            said = reply.data[:300].decode(errors="replace").strip()
            raise TrajectoryError(f"Jaeger at {self.url} answered {reply.status}.{hint} {said}".strip())
        return reply.data


def _decoded(reply: bytes, decode: Callable[[bytes], Batch]) -> Batch:
    try:
        return decode(reply)
    except TooMany:  # a page of very long traces, which the reader of files takes in parts
        parts = list(read_file(io.BytesIO(reply)))
    spans = [span for part in parts for span in part.spans]
    return Batch(spans, rejected=[reason for part in parts for reason in part.rejected])


def _pages(search: Search, service: str, since: datetime, until: datetime) -> Iterator[Batch]:
    """Jaeger has no next page and no order to rely on, so a range that fills a page is split in two."""
    ranges = [(epoch_microseconds(since), epoch_microseconds(until), PAGE_TRACES)]
    while ranges:
        start, end, most = ranges.pop()
        page = search(start, end, most)
        yield page
        if len(_trace_ids(page.spans)) < most:
            if (cut := _possible_cut(page, service, start, end, most)) is not None:
                ranges.append((start, cut + 1, PAGE_TRACES) if cut + 1 < end else (start, end, most * 2))
        elif (middle := _middle(page, service, start, end)) is None:
            ranges.append((start, end, most * 2))
        else:  # the halves overlap, because backends differ on whether a range holds its ends
            ranges += [(middle, end, PAGE_TRACES), (start, middle + 1, PAGE_TRACES)]


def _possible_cut(page: Batch, service: str, start: int, end: int, most: int) -> int | None:
    """The time before which a short page may lack traces: Cassandra reads only its newest rows."""
    rows = sorted(_starts(page, service, start, end))
    if len(rows) < ROWS_PER_TRACE * most:
        return None
    latest = {trace_id: began for began, trace_id in rows}
    return min(rows[-ROWS_PER_TRACE * most][0], *latest.values())


def _starts(page: Batch, service: str, start: int, end: int) -> Iterator[tuple[int, str]]:
    """When each span that a search could have matched began, with its trace."""
    for span in page.spans:
        if start <= span.start // 1000 <= end and span.resource.get("service.name") == service:
            yield span.start // 1000, span.trace_id


def _middle(page: Batch, service: str, start: int, end: int) -> int | None:
    """A time with about half of the page's traces on each side, unless most share a moment at its edge."""
    first = {trace_id: began for began, trace_id in sorted(_starts(page, service, start, end), reverse=True)}
    inside = [began for began in first.values() if start < began < end - 1]
    return median_low(inside) if 2 * len(inside) > len(first) else None


def _v3_query(service: str, start: int, end: int, most: int) -> dict[str, Any]:
    """Under both the names that newer servers want and those that older ones know."""
    low, high = ((EPOCH + timedelta(microseconds=edge)).isoformat() for edge in (start, end))
    values = {
        ("serviceName", "service_name"): service,
        ("startTimeMin", "start_time_min"): low,
        ("startTimeMax", "start_time_max"): high,
        ("searchDepth", "num_traces"): most,
        ("rawTraces", "raw_traces"): "true",  # without Jaeger's corrections for clock skew
    }
    return {f"query.{name}": value for names, value in values.items() for name in names}


def _trace_ids(spans: Iterable[Span]) -> set[str]:
    return {span.trace_id for span in spans}


def _has(span: Span, name: str, value: str) -> bool:
    """As Jaeger matches: as text, on the span, its resource or one of its events."""
    places = (span.attributes, span.resource, *(event.attributes for event in span.events))
    return any(str(place.get(name)) == value for place in places)


def _linked_traces(page: Batch, seen: set[str]) -> dict[str, Span]:
    """The other traces that the page's runs link to, each with a linking span that has no content."""
    return {
        link.trace_id: replace(span, attributes={semconv.RUN_ID: span.attributes[semconv.RUN_ID]}, events=())
        for span in page.spans
        if semconv.RUN_ID in span.attributes
        for link in span.links
        if link.trace_id not in seen and link.trace_id != span.trace_id
    }
