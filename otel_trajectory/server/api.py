"""The JSON API. A run's id may hold slashes, so it always ends the path."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import RunFilter, RunSummary
from otel_trajectory.model.tables import TableQuery
from otel_trajectory.model.trajectory import FailureClass, Judgement
from otel_trajectory.server.responses import JSON, json_response, media_type
from otel_trajectory.store.accounts import Accounts
from otel_trajectory.store.base import Store
from otel_trajectory.store.database import DatabaseStore

Shape = TypeVar("Shape")

MAX_PAGE_SIZE = 1000


def run_filter(query: QueryParams, ignore: Collection[str] = ()) -> RunFilter:
    """The filter in a query string. An unknown name is an error, or a typo would match every run."""
    return RunFilter.parse({name: query.getlist(name) for name in query if name not in ignore})


def page_of_runs(
    store: Store, runs: RunFilter, limit: int, after: str | None
) -> tuple[list[RunSummary], str | None]:
    """Up to `limit` runs, and the cursor of the next page if there is one."""
    found = store.page(runs, limit=limit + 1, after=after)
    return found[:limit], found[limit - 1].cursor if len(found) > limit else None


class PagingQuery(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 50
    after: str | None = None


class DiffQuery(msgspec.Struct):
    a: str
    b: str


class HoldBody(msgspec.Struct, forbid_unknown_fields=True):
    reason: str = ""


class FeedbackBody(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, Any]
    good: bool | None = None
    by: str | None = None
    comment: str | None = None
    step: str | int | None = None


class Api:
    """The endpoints. Starlette runs those that are not `async` in its thread pool."""

    def __init__(self, store: DatabaseStore) -> None:
        self._store = store
        self._accounts = Accounts(store)

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/api/runs", self.runs),
            Route("/api/runs/{run_id:text}", self.run),
            Route("/api/summaries/{run_id:text}", self.summary),
            Route("/api/verdicts/{run_id:text}", self.verdicts),
            Route("/api/spent/{run_id:text}", self.spent),
            Route("/api/ids/{prefix:text}", self.resolve),
            Route("/api/stats", self.stats),
            Route("/api/compare", self.compare),
            Route("/api/tables/{name:text}", self.table),
            Route("/api/diff", self.diff),
            Route("/api/labels/{run_id:text}", self.label, methods=["PATCH", "POST"]),
            Route("/api/judgements/{run_id:text}", partial(self.annotate, Judgement), methods=["PUT"]),
            Route(
                "/api/failure-classes/{run_id:text}", partial(self.annotate, FailureClass), methods=["PUT"]
            ),
            Route("/api/holds/{run_id:text}", self.holds),
            Route("/api/holds/{run_id:text}", self.hold, methods=["PUT"]),
            Route("/api/holds/{run_id:text}", self.release, methods=["DELETE"]),
        ]

    def runs(self, request: Request) -> Response:
        """`{"runs": [summary, …], "next": cursor or null}`, newest first. It takes the filters, `limit` (50,
        at most 1,000) and `after`, which is the last reply's `next`.
        """
        paging = _parameters(request, PagingQuery)
        runs = run_filter(request.query_params, ignore=PagingQuery.__struct_fields__)
        page, cursor = page_of_runs(self._store, runs, paging.limit, paging.after or None)
        return json_response({"runs": page, "next": cursor})

    def run(self, request: Request) -> Response:
        """The trajectory, as `show --json` prints it."""
        return Response(self._store.get(request.path_params["run_id"]).model_dump_json(), media_type=JSON)

    def summary(self, request: Request) -> Response:
        """The run's summary."""
        return json_response(self._store.summary(request.path_params["run_id"]))

    def verdicts(self, request: Request) -> Response:
        """A list of the verdicts of the server's checks, and of the judges that have read the run."""
        return json_response(self._store.verdicts(request.path_params["run_id"]))

    def spent(self, request: Request) -> Response:
        """`{"spent", "budget", "last_span"}`: what the run's next attempt takes over. It holds only numbers
        and ids, so any token may ask. An unknown run has spent nothing.
        """
        return json_response(self._accounts.of(request.path_params["run_id"]))

    def resolve(self, request: Request) -> Response:
        """`{"run_id"}`: the id that equals the prefix, or else the only one that starts with it."""
        return json_response({"run_id": self._store.resolve(request.path_params["prefix"])})

    def stats(self, request: Request) -> Response:
        """A list of rows of totals. It takes the filters and `by`, which may be repeated."""
        query = request.query_params
        return json_response(self._store.stats(query.getlist("by"), run_filter(query, ignore=["by"])))

    def compare(self, request: Request) -> Response:
        """What `compare --json` prints. It takes the filters and two groups: `a=release=v1&b=release=v2`."""
        pair, runs = _parameters(request, DiffQuery), run_filter(request.query_params, ignore=["a", "b"])
        return json_response(self._store.compare(pair.a, pair.b, runs))

    def table(self, request: Request) -> Response:
        """`{"columns": {name: [value, …]}, "next": cursor or null}`: rows of an SQL table, with times in
        epoch microseconds. It takes `columns=a,b`, `after`, and the filters or up to 20 of `run`. It takes no
        SQL.
        """
        given = request.query_params
        columns, run_ids = (
            tuple(filter(None, given.get("columns", "").split(","))),
            tuple(given.getlist("run")),
        )
        query = TableQuery(request.path_params["name"], columns, run_ids, given.get("after") or None)
        return json_response(
            self._store.table_page(query, run_filter(given, ignore=["columns", "run", "after"]))
        )

    def diff(self, request: Request) -> Response:
        """How the run `b` differs from the run `a`, as `diff --json` prints it."""
        from otel_trajectory.analysis.diff import diff  # it compiles the checks' patterns

        pair = _parameters(request, DiffQuery)
        return json_response(diff(*map(self._store.get, (pair.a, pair.b)), verdicts=self._store.verdicts))

    async def label(self, request: Request) -> Response:
        """PATCH sets the labels in the body's object, where `null` removes one. POST takes feedback:
        `{"labels": {…}, "good", "by", "comment", "step"}`. A named reviewer is always the author.
        """
        if request.method == "PATCH":
            said = FeedbackBody(await _body(request, dict[str, Any]))
        else:
            said = await _body(request, FeedbackBody)
        if (user := request.state.user) and said.by not in (None, "", user):
            raise HTTPException(403, f"You are signed in as {user!r}, and cannot label as anyone else.")
        by = user or said.by
        label = partial(self._store.label, good=said.good, by=by, comment=said.comment, step=said.step)
        return await _change(request, label, said.labels)

    async def annotate(self, shape: type[Judgement | FailureClass], request: Request) -> Response:
        """Keeps the body, which is a judgement or a failure class as a trajectory has it, with the run."""
        try:
            annotation = shape.model_validate(await _body(request, dict[str, Any]))
        except ValidationError as error:
            raise TrajectoryError(
                f"Bad body: {error.errors()[0]['loc']}: {error.errors()[0]['msg']}"
            ) from None
        return await _change(request, self._store.annotate, annotation)

    def holds(self, request: Request) -> Response:
        """A list of `{"id", "reason", "at"}`: the run's holds, oldest first."""
        holds = self._store.holds_on(request.path_params["run_id"])
        return json_response(
            [{"id": h.id, "reason": h.reason, "at": datetime.fromtimestamp(h.at, UTC)} for h in holds]
        )

    async def hold(self, request: Request) -> Response:
        """Holds the run. The body may be `{"reason": "…"}`. An earlier hold stays as it is."""
        return await _change(request, self._store.hold, (await _body(request, HoldBody)).reason)

    async def release(self, request: Request) -> Response:
        """Ends all of the run's holds."""
        return await _change(request, self._store.release)


def _parameters(request: Request, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise TrajectoryError(f"Bad parameter: {error}") from None


async def _body(request: Request, shape: type[Shape]) -> Shape:
    body = await request.body()
    if body and media_type(request) != JSON:
        raise HTTPException(415, f"Content-Type must be {JSON}.")
    try:
        return msgspec.json.decode(body or b"{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise TrajectoryError(f"Bad body: {error}") from None


async def _change(request: Request, change: Callable[..., None], *arguments: Any) -> Response:
    await run_in_threadpool(change, request.path_params["run_id"], *arguments)
    return Response(status_code=204)
