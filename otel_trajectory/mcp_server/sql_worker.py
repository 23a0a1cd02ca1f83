"""The process that runs one query for `confined_sql`. It has no store, and asks its parent for each page."""

from __future__ import annotations

import faulthandler
import os
import sys
import threading
from typing import Any, BinaryIO

import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.mcp_server.confined_sql import QUERY_MEMORY, SqlAnswer, SqlJob
from otel_trajectory.mcp_server.replies import cut, page_of
from otel_trajectory.model.json_values import to_json, to_text
from otel_trajectory.model.tables import TablePage, TableQuery
from otel_trajectory.querying.duck import distinct_names, json_rows, query_result

MAX_CELL_LENGTH = 2000


def answer_query(from_parent: BinaryIO, to_parent: BinaryIO) -> None:
    job, turn = msgspec.json.decode(from_parent.readline(), type=SqlJob), threading.Lock()
    faulthandler.dump_traceback_later(2 * job.seconds, exit=True)  # in case the parent is gone

    def send(message: TableQuery | SqlAnswer) -> None:
        to_parent.write(msgspec.json.encode([type(message).__name__, message]) + b"\n")
        to_parent.flush()

    def read(query: TableQuery) -> TablePage:
        with turn:
            send(query)
            return msgspec.json.decode(from_parent.readline(), type=TablePage)

    try:
        with query_result(read, job.query, confined_to=QUERY_MEMORY) as result:
            names = distinct_names(result.schema)
            lines = (to_json(dict(zip(names, map(_cell, row), strict=True))) for row in json_rows(result))
            answer = SqlAnswer(*page_of(lines, job.page))
    except TrajectoryError as error:
        answer = SqlAnswer(error=str(error))
    with turn:
        send(answer)


def _cell(value: Any) -> Any:
    return value if len(text := to_text(value)) <= MAX_CELL_LENGTH else cut(text, MAX_CELL_LENGTH)


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a query can make DuckDB print its log
    answer_query(sys.stdin.buffer, replies)
