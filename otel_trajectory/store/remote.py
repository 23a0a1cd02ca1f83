"""A store behind `otel-trajectory serve`, through its JSON API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from otel_trajectory.errors import ConfigurationError, RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.folding.meter import Account
from otel_trajectory.model.comparison import GroupComparison
from otel_trajectory.model.query import RunFilter, RunSummary, StatsRow, Verdict, groupings
from otel_trajectory.model.tables import TablePage, TableQuery
from otel_trajectory.otlp.http_client import store_client
from otel_trajectory.settings import Settings
from otel_trajectory.storage.tables import Hold
from otel_trajectory.store.base import EVERY_RUN, PAGE_SIZE, Store

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import FailureClass, Judgement, Trajectory

Shape = TypeVar("Shape")

READ_TIMEOUT = 300  # a search reads every run that the other filters leave
HEADERS = {"accept-encoding": "gzip", "content-type": "application/json"}


class _PageReply(msgspec.Struct):
    runs: list[RunSummary]
    next: str | None


class _IdReply(msgspec.Struct):
    run_id: str


class _HoldReply(msgspec.Struct):
    id: str
    reason: str
    at: datetime


class _ErrorReply(msgspec.Struct):
    error: str


class RemoteStore(Store):
    """A store that keeps nothing on the local disk. `settings.token` must be the read or change token."""

    def __init__(self, settings: Settings) -> None:
        self._client = store_client(settings, HEADERS, read_timeout=READ_TIMEOUT)

    def get(self, run_id: str) -> Trajectory:
        from otel_trajectory.model.trajectory import Trajectory  # loads pydantic

        body = self._call("GET", _path("runs", run_id))
        try:
            # Pydantic's own parser stops at a depth that nested sub-runs and results can reach.
            return Trajectory.model_validate(msgspec.json.decode(body))
        except ValueError:
            raise self._unexpected_reply("something other than a trajectory") from None

    def resolve(self, prefix: str) -> str:
        return self._read(_path("ids", prefix), _IdReply).run_id

    def summary(self, run_id: str) -> RunSummary:
        return self._read(_path("summaries", run_id), RunSummary)

    def account(self, run_id: str) -> Account:
        """What a run has spent, by its stored id. The write token will do for this."""
        return self._read(_path("spent", run_id), Account)

    def page(
        self, runs: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
    ) -> list[RunSummary]:
        found: list[RunSummary] = []
        while (missing := limit - len(found)) > 0:
            page = self._read(
                "/api/runs?" + _query(runs, limit=min(missing, PAGE_SIZE), after=after), _PageReply
            )
            found += page.runs
            if (after := page.next) is None:
                break
        return found

    def stats(self, by: str | Sequence[str] | None = None, runs: RunFilter = EVERY_RUN) -> list[StatsRow]:
        return self._read("/api/stats?" + _query(runs, by=groupings(by)), list[StatsRow])

    def compare(self, a: str, b: str, runs: RunFilter = EVERY_RUN) -> GroupComparison:
        return self._read("/api/compare?" + _query(runs, a=a, b=b), GroupComparison)

    def table_page(self, query: TableQuery, runs: RunFilter = EVERY_RUN) -> TablePage:
        given = _query(runs, columns=",".join(query.columns), run=query.run_ids, after=query.after)
        return self._read(f"{_path('tables', query.table)}?{given}", TablePage)

    def verdicts(self, run: str | Trajectory) -> list[Verdict]:
        run_id = run if isinstance(run, str) else run.run_id
        return self._read(_path("verdicts", run_id), list[Verdict])

    def label(
        self,
        run_id: str,
        labels: Mapping[str, Any],
        *,
        good: bool | None = None,
        by: str | None = None,
        comment: str | None = None,
        step: str | int | None = None,
    ) -> None:
        said = {"good": good, "by": by and str(by), "comment": comment, "step": step}
        self._change("POST", _path("labels", run_id), {"labels": dict(labels), **said})

    def annotate(self, run_id: str, annotation: Judgement | FailureClass) -> None:
        collection = "judgements" if hasattr(annotation, "judge") else "failure-classes"
        self._change("PUT", _path(collection, run_id), annotation.model_dump(mode="json"))

    def hold(self, run_id: str, reason: str = "") -> None:
        self._change("PUT", _path("holds", run_id), {"reason": reason})

    def holds_on(self, run_id: str) -> list[Hold]:
        return [
            Hold(run_id, hold.id, hold.reason, hold.at.timestamp())
            for hold in self._read(_path("holds", run_id), list[_HoldReply])
        ]

    def release(self, run_id: str) -> None:
        self._change("DELETE", _path("holds", run_id), {})

    def close(self) -> None:
        self._client.close()

    def _read(self, target: str, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(self._call("GET", target), type=shape)
        except ValueError:
            raise self._unexpected_reply("something other than the JSON that we asked for") from None

    def _change(self, method: str, target: str, change: dict[str, Any]) -> None:
        try:
            body = msgspec.json.encode(change)
        except (TypeError, ValueError) as error:
            raise TrajectoryError(f"That cannot be sent as JSON: {error}") from None
        self._call(method, target, body, success=204)

    def _call(self, method: str, target: str, body: bytes | None = None, success: int = 200) -> bytes:
        reply = self._client.request(method, target, body)
        if reply.status != success:
            raise self._error(reply.status, reply.data)
        return reply.data

    def _error(self, status: int, body: bytes) -> TrajectoryError:
        name = self._client.name
        try:
            message = msgspec.json.decode(body, type=_ErrorReply).error
        except ValueError:
            message = ""
        if status in (401, 403):
            return ConfigurationError(
                f"{name} refused access ({status}): check OTEL_TRAJECTORY_TOKEN. {message}"
            )
        if status >= 500 or status == 429:
            return StoreUnavailable(f"{name} answered {status}. {message}")
        if not message:
            return self._unexpected_reply(f"status {status}")
        return RunNotFound(message) if status == 404 else TrajectoryError(message)

    def _unexpected_reply(self, answer: str) -> ConfigurationError:
        return ConfigurationError(
            f"{self._client.name} answered with {answer}. To read runs, the store must be the URL of "
            "`otel-trajectory serve`; a Collector can only be written to."
        )


def _path(collection: str, run_id: str) -> str:
    # Dots too, or the ids `.` and `..` would be taken for steps in the path.
    return f"/api/{collection}/" + quote(run_id, safe="", errors="surrogatepass").replace(".", "%2E")


def _query(runs: RunFilter, **others: Any) -> str:
    given = [(name, value) for name, value in others.items() if value is not None]
    return urlencode([*runs.pairs(), *given], doseq=True, errors="surrogatepass")
