"""How run ids and filters stand in the URLs of the JSON API and the viewer."""

from __future__ import annotations

from collections.abc import Collection
from urllib.parse import quote

from starlette.convertors import Convertor, register_url_convertor
from starlette.datastructures import QueryParams

from otel_trajectory.model.query import RunFilter


class AnyText(Convertor[str]):
    """`{run_id:text}` at the end of a route. Starlette's own `path` stops at a line break."""

    regex = "(?s:.*)"

    def convert(self, value: str) -> str:
        return value

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("text", AnyText())


def run_filter(query: QueryParams, ignore: Collection[str] = ()) -> RunFilter:
    """The filter in a query string. An unknown name is an error, as a typo would else match every run."""
    given: dict[str, str | list[str]] = {name: query[name] for name in query if name not in ignore}
    for name in given.keys() & {"where", "label"}:
        given[name] = [pair for pair in query.getlist(name) if pair]
    if "termination" in given:
        given["termination"] = ",".join(filter(None, query.getlist("termination")))
    return RunFilter.parse(given)
