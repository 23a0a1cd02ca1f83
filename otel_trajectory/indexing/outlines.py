"""The shape of a stored trace, so that a new chunk can be placed without reading all the others again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from otel_trajectory.folding.membership import Ancestry, SpanPlace
from otel_trajectory.indexing.lag import LONG_RUN
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.tables import Chunk

ChunkId = tuple[str, str]
"""A chunk's home and key."""

_SPANS_REMEMBERED, _SECONDS_REMEMBERED = 200_000, 900


class ChunkOutline(NamedTuple):
    head: Chunk  # without its body
    spans: list[SpanPlace]
    gives: set[str]  # the spans whose place or run it tells
    names: set[str]  # those, and the spans that its records lie under


class TraceOutline:
    """A trace's chunks, with which of them tell of each span and which depend on it."""

    def __init__(self) -> None:
        self.chunks: dict[ChunkId, ChunkOutline] = {}
        self.size = 0
        self.root_links: set[tuple[str, str]] = set()
        self._giving: dict[str, list[ChunkId]] = defaultdict(list)
        self._naming: dict[str, list[ChunkId]] = defaultdict(list)
        # Those that decide the run of spans with no named ancestor: by a link, or by holding an agent at all.
        self._deciding: set[ChunkId] = set()
        self._has_agent = False

    def add(self, chunk: Chunk) -> None:
        spans = [SpanPlace.of(record) for record in unpack([chunk])]
        alone, id_ = Ancestry(spans), chunk[:2]
        gives = alone.span_ids
        names = gives.union(filter(None, (each for span in spans for each in (span.span_id, span.parent_id))))
        self.chunks[id_] = ChunkOutline(chunk._replace(body=b""), spans, gives, names)
        self.size += len(spans)
        for index, span_ids in ((self._giving, gives), (self._naming, names)):
            for span_id in span_ids:
                index[span_id].append(id_)
        if alone.root_links or (alone.has_agent and not self._has_agent):
            self._deciding.add(id_)
        self._has_agent |= alone.has_agent
        self.root_links |= alone.root_links

    def affected_by(self, new: set[ChunkId]) -> set[ChunkId] | None:
        """These chunks and all that lie under them, or `None` if any chunk may have changed its run."""
        is_local = new <= self.chunks.keys() and new.isdisjoint(self._deciding)
        return self._reached(new, "gives", self._naming) if is_local else None

    def ancestry(self, of: set[ChunkId] | None, span_ids: Iterable[str]) -> Ancestry:
        """As much of the tree as the runs of these chunks and spans depend on or, with `None`, all of it."""
        ids: Iterable[ChunkId] = self.chunks
        if of is not None:
            giving = (id_ for span_id in span_ids for id_ in self._giving.get(span_id, ()))
            ids = self._reached(of.union(giving), "names", self._giving) | self._deciding
        return Ancestry(span for id_ in sorted(ids) for span in self.chunks[id_].spans)

    def _reached(self, start: set[ChunkId], field: str, index: Mapping[str, list[ChunkId]]) -> set[ChunkId]:
        reached, frontier, followed = set(start), start, set[str]()
        while frontier:
            span_ids = set().union(*(getattr(self.chunks[id_], field) for id_ in frontier)) - followed
            frontier = {id_ for span_id in span_ids for id_ in index.get(span_id, ())} - reached
            followed |= span_ids
            reached |= frontier
        return reached


_remembered: WeakKeyDictionary[Database, TTLCache[str, TraceOutline]] = WeakKeyDictionary()


def outlines_of(database: Database, trace_ids: Iterable[str]) -> dict[str, TraceOutline]:
    """The outlines of those traces that are stored. Long ones are remembered. Hold the membership lock."""
    if (cache := _remembered.get(database)) is None:
        cache = _remembered[database] = TTLCache(_SPANS_REMEMBERED, _SECONDS_REMEMBERED, getsizeof=_size)
    outlines, unknown, chunks = {}, [], []
    for trace_id in trace_ids:
        known = cache.pop(trace_id, None)
        if known and (stored := database.chunk_keys_of_trace(trace_id)) >= known.chunks.keys():
            outlines[trace_id], new = known, stored.difference(known.chunks)
            chunks += database.find(Chunk, home={home for home, _ in new}, key={key for _, key in new})
        else:
            unknown.append(trace_id)
    for source in (chunks, database.chunks_of_traces(unknown)):
        for chunk in source:
            outline = outlines.get(chunk.trace_id) or outlines.setdefault(chunk.trace_id, TraceOutline())
            if chunk[:2] not in outline.chunks:
                outline.add(chunk)
    cache.update({id_: each for id_, each in outlines.items() if LONG_RUN <= each.size <= cache.maxsize})
    return outlines


def _size(outline: TraceOutline) -> int:
    return outline.size
