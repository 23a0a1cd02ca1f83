"""The row type of each table, and the transaction that changes them. Their docstrings are in the reference.

A row's fields are its table's columns, and those without a default are its key. Times are epoch seconds
unless a comment says otherwise.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from otel_trajectory.model.comparison import RunMetrics
from otel_trajectory.model.query import RunSummary

T = TypeVar("T")
AnyRow = tuple[Any, ...]
DirtyScope = Literal["trace", "run", "unnamed_run", "resume_key"]
RUN_SCOPES = ("run", "unnamed_run")


class Chunk(NamedTuple):
    """The records of one run and trace that arrived together, compressed. It is written once and never
    moved.
    """

    home: str  # the run id that the records state, or else their trace id
    key: str  # the same whenever the same records arrive together
    trace_id: str
    skeletal: bool = False  # infrastructure with no run id, which expires unless a run claims it
    received_at: int = 0
    body: bytes = b""
    live: bool = False  # it came from a running program and not a file, so it is aged by `received_at`


class Hold(NamedTuple):
    """A reason why a run may not be sampled out, expired or erased, and when it was given."""

    run_id: str
    id: str
    reason: str = ""
    at: float = 0.0


class Tombstone(NamedTuple):
    """What a removed run had in one trace, so that a late batch cannot bring it back. It holds only ids."""

    trace_id: str
    id: str
    run: str  # a digest, since people put meaning in run ids
    attempts: frozenset[str] = frozenset()
    spans: frozenset[str] = frozenset()
    shared: bool = False  # other runs have spans in the trace too
    awaited: frozenset[str] = frozenset()  # missing parents, which may yet give an unnamed run its id
    until: int | None = None  # a sampled-out run's end, in nanoseconds: it still takes labels and later work
    stub_of: str = ""  # a sampled-out run's id, to which its late spans go
    forgotten_at: int = 0  # nanoseconds


class Deletion(NamedTuple):
    """An entry in the log of deletions. It holds nothing that was in a run."""

    id: str
    at: float = 0.0
    action: str = ""  # sampled out, expired or forgotten
    runs: int = 0
    chosen_by: str = ""  # policy, id, attribute, value or copy
    fingerprints: tuple[str, ...] = ()  # keyed digests of the ids of forgotten runs


class StoredPrice(NamedTuple):
    """A price override, in US dollars for a million tokens, so that a run costs the same to every reader."""

    model: str
    input: float = 0.0
    output: float = 0.0
    cached_input: float | None = None
    cache_write: float | None = None


class PseudonymKeyUse(NamedTuple):
    """The id of a pseudonym key with which a shared store was opened. The earliest is the store's."""

    key_id: str
    first_used_at: float = 0.0


class EndedSession(NamedTuple):
    """A browser's session that was signed out. It is kept until the session would have expired."""

    id: str
    expires_at: int = 0


class Meta(NamedTuple):
    """A value of which the store has one, as JSON, such as the retention policy or how far a `copy` got."""

    name: str
    value: str = "null"


class Subscriber(NamedTuple):
    """An exporter for which the outbox is filled."""

    exporter: str
    seen_at: float = 0.0


class OutboxEntry(NamedTuple):
    """A change to a run that an exporter has yet to receive."""

    exporter: str
    id: str  # sorts in order of time
    run_id: str = ""
    forgotten: bool = False


class MetricCounts(NamedTuple):
    """What exported metrics have already counted of a run."""

    run_id: str
    attempts: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


class CountedOutcome(NamedTuple):
    """What one consumer's metrics have counted of a run's outcome, so that a change can be taken back."""

    run_id: str
    consumer: str
    series: str = "[]"  # JSON


class StoredVerdict(NamedTuple):
    """What a user's own check said of a run. It stands while the three digests do."""

    run_id: str
    definition: str
    content: str = ""
    labels: str = ""  # empty unless the check read them
    verdict: str = ""  # JSON


class StoredAccount(NamedTuple):
    """What the ended attempts in some of a run's chunks spent, so that the next need not fold them."""

    run_id: str
    prices: str = ""  # a digest
    chunks: frozenset[str] = frozenset()  # their keys
    account: str = ""  # JSON


class ResponseKey(NamedTuple):
    """The digest of a model response's id, by which a label can name its run. A forgotten run's id is ""."""

    key: str
    run_id: str


class ChunkOwner(NamedTuple):
    """The run of a chunk that states none. A chunk with no such row belongs to its home."""

    home: str
    key: str
    run_id: str


class TraceLink(NamedTuple):
    """A trace whose root links to `target` or, with a `resume_key`, that resumes the pause of `target`."""

    trace_id: str
    target: str
    resume_key: str
    span_id: str  # that it links to. It is empty for a resume, and for a link that format 1 stored


class StoredResumeKey(NamedTuple):
    """The digest of a call that a trace with no run id left pending, or settled."""

    key: str
    trace_id: str
    role: Literal["paused", "settled"]
    began: int = 0  # nanoseconds
    has_arguments: bool = False
    call: str | None = None
    conversation: str | None = None
    request: str | None = None
    contested: bool = False  # it also fitted a run since removed, so it is never joined


class WaitingRun(NamedTuple):
    """A run that needs another look though no record arrives. It spares a scan of every summary.

    An `open` run turns abandoned if it stays silent, an `unchecked` one has ended and not had the checks, and
    a `stray` id has logs or labels but no run. An `uncounted` one has changed since `/metrics` last looked.
    """

    state: Literal["open", "unchecked", "stray", "uncounted"]
    run_id: str
    last_seen_at: float = 0.0


class SummarySettings(NamedTuple):
    """Everything but its records that a summary depends on. The table lists those in use."""

    fold_edition: int
    prices: str  # a digest
    irreversible_tools: str  # a digest
    abandoned_after: float


class DirtyMark(NamedTuple):
    """Work for the indexer. Each mark has an id of its own, so clearing one never clears a newer one.

    `key` is a trace id, a run id or a resume key. An `unnamed_run` has no `run.id`, so folding it may show
    that it is part of another.
    """

    scope: DirtyScope
    key: str
    id: str
    records: int = 0  # how many arrived
    may_end: bool = True  # whether they may have ended the run
    at: int = 0
    source: str = ""  # a trace's stated run id, a run's trace, or a resume key's changed trace
    # The rest tell `indexing.lag` whether the row of a long run can do without these records for now.
    may_wait: bool = False  # they are live, and no label
    has_top: bool = False  # one is a root span with no link, or the start or end of an attempt
    has_trouble: bool = False  # one tells of an error, a limit or a pause
    agents: str = ""  # the ids of the agent spans with a parent and the roots with a link, joined by spaces
    agents_began: int = 0  # when the first of those began, in nanoseconds


class Table(NamedTuple):
    name: str
    also_by: str | None = None  # a key column, other than the first, by which rows are looked up


# An engine without transactions writes in this order, which leaves a sound store after any prefix of it.
TABLES: dict[Any, Table] = {
    Chunk: Table("chunks"),
    Hold: Table("holds"),
    Tombstone: Table("tombstones", also_by="run"),
    Deletion: Table("deletions"),
    StoredPrice: Table("prices"),
    PseudonymKeyUse: Table("pseudonym_keys"),
    EndedSession: Table("ended_sessions"),
    Meta: Table("meta"),
    Subscriber: Table("subscribers"),
    OutboxEntry: Table("outbox"),
    MetricCounts: Table("metric_counts"),
    CountedOutcome: Table("counted_outcomes"),
    StoredVerdict: Table("own_verdicts"),
    StoredAccount: Table("accounts"),
    ResponseKey: Table("response_keys", also_by="run_id"),
    ChunkOwner: Table("chunk_owners", also_by="run_id"),
    TraceLink: Table("trace_links", also_by="target"),
    StoredResumeKey: Table("resume_keys", also_by="trace_id"),
    WaitingRun: Table("waiting_runs"),
    SummarySettings: Table("summary_settings"),
    DirtyMark: Table("dirty"),
}


class Measures(NamedTuple):
    """The numbers that runs are filtered, ordered and totalled by. Times are microseconds."""

    started_at: int
    replay: int
    termination: int  # its position in `STATES`
    success: int
    duration: int | None
    attempts: int
    steps: int
    retries: int
    fallbacks: int
    irreversible: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    unpriced: int
    failed: int = 0
    judged: int = 0
    reviewed: int = 0
    tasks: int = 1
    failed_tasks: int = 0


class Facet(NamedTuple):
    """A name and value that a run is found and grouped by. Models and tools also carry their own totals."""

    facet: str
    value: str
    calls: int | None = None
    failed_calls: int | None = None
    own_cost: float | None = None
    unpriced_calls: int | None = None
    nonzero_exits: int | None = None
    call_durations: str | None = None  # microseconds, joined by commas
    number: float | None = None  # of a numeric label

    def stated(self) -> tuple[Any, ...]:
        """Its fields, or only its name and value if it has no others."""
        return self[:2] if self[2:] == _NO_TOTALS else self


# The columns that summaries gained in format 2.
ADDED_MEASURES, ADDED_TO_FACETS = Measures._fields[14:], Facet._fields[5:]

EVERY = Facet("", "")  # the facet that every run has
_NO_TOTALS = EVERY[2:]
CLOCK_AHEAD = Facet("clock", "ahead")  # a run that says it began after it arrived


class LastAttempt(NamedTuple):
    """How to know the span that ends a long run's latest attempt from that of a sub-agent."""

    trace_ids: frozenset[str]
    began: int  # nanoseconds
    awaited: str | None  # the missing span with the most children


class SummaryRow(Struct):
    """A row of `summaries`. Each engine stores `encode_summary` of it, and lays out measures and facets."""

    summary: RunSummary
    measures: Measures
    facets: list[Facet]
    ended_attempts: int
    settings: SummarySettings = SummarySettings(0, "", "", 0.0)
    is_open: bool = False  # the run, an attempt or a sub-run has not ended
    is_plain_success: bool = False  # nothing in it went wrong or mattered, leaving the checks aside
    has_abandoned: bool = False  # the run, an attempt or a sub-run was taken for abandoned
    earlier_failures: tuple[str, ...] = ()  # checks that failed it once, and have not been run on it since
    arrived_at: int = 0  # when the last of its spans was stored
    is_root_owed: bool = False  # a span that may yet tell how it ended has not arrived
    last_attempt: LastAttempt | None = None  # only of a long run
    other_attributes: dict[str, list[str]] = {}  # values that only an earlier attempt or a sub-run has
    metrics: RunMetrics | None = None  # once it has ended and has been checked
    table_rows: bytes = b""  # its steps, verdicts and labels, as `analysis.tables` packs them for SQL


class Transaction:
    """Changes that are written together. Of two changes to one row, the later stands.

    If they were derived from stored data, `as_of` is the engine's clock just before that was read.
    """

    def __init__(self, as_of: int = 0, *, synced: bool = True) -> None:
        self.as_of = as_of
        self.is_synced = synced
        """If not, it outlasts its process once it is written, and a power cut only after `Engine.sync`."""
        self.changes: dict[Any, dict[AnyRow, AnyRow | None]] = {}
        """By row type and key, the new row or `None` to delete it."""
        self.summaries: dict[str, SummaryRow | None] = {}

    def __bool__(self) -> bool:
        return bool(self.changes or self.summaries)

    def put(self, *rows: AnyRow) -> None:
        for row in rows:
            self.changes.setdefault(type(row), {})[row[: key_length(type(row))]] = row

    def delete(self, *rows: AnyRow) -> None:
        for row in rows:
            self.changes.setdefault(type(row), {})[row[: key_length(type(row))]] = None

    def mark_dirty(self, scope: DirtyScope, key: str, **fields: Any) -> None:
        self.put(DirtyMark(scope, key, os.urandom(8).hex(), **{"at": int(time.time()), **fields}))


def key_length(row_type: Any) -> int:
    return len(row_type._fields) - len(row_type._field_defaults)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python 3.11 lacks, but in lists."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
