"""A stand-in plays what the real Jaeger in tests/integration cannot: other versions and backends."""

import json
import random
from base64 import b64encode
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_trajectory as trajectory
from otel_trajectory.importers import jaeger_query, json_stream
from otel_trajectory.importers.jaeger_query import JaegerClient
from otel_trajectory.model.query import EPOCH, epoch_microseconds
from otel_trajectory.otlp import limits
from support.scripted_http import scripted_server
from support.stack import free_addresses

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@contextmanager
def answering(answer):
    """A server whose reply is `answer(path, query, headers)`, as a status and a body."""

    def reply_to(request):
        target = urlsplit(request.path)
        status, body = answer(target.path, dict(parse_qsl(target.query)), request.headers)
        return status, {}, body.encode()

    with scripted_server(reply_to) as server:
        yield server.url


def newer_jaeger(starts, *, holds_ends=True, asked=None):
    """It knows only the newer parameters, filters by attribute, and gives any of the matches, in no order."""

    def answer(path, query, headers):
        low, high = time_range(query)
        run_id = json.loads(query.get("query.attributes", "{}")).get("run.id")
        matching = [
            (number, start)
            for number, start in enumerate(starts, 1)
            if (low <= start <= high if holds_ends else low < start < high)
            and run_id in (None, f"run-{number}")
        ]
        page = random.Random(low).sample(matching, min(len(matching), int(query["query.searchDepth"])))
        if asked is not None:
            asked.append((path, len(page)))
        return (200, reply(page)) if page else (404, "{}")

    return answer


def reply(page, **members):
    def attributes(name, value):
        return [{"key": name, "value": {"stringValue": value}}]

    spans = [
        {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "startTimeUnixNano": start * 1000,
            "attributes": attributes("run.id", f"run-{number}"),
            **members,
        }
        for number, start in page
    ]
    group = {"resource": {"attributes": attributes("service.name", "shop")}, "scopeSpans": [{"spans": spans}]}
    return json.dumps({"result": {"resourceSpans": [group]}})


def numbers(batches):
    return sorted(int(span.trace_id, 16) for batch in batches for span in batch.spans)


@given(starts=st.lists(st.integers(1, 12) | st.integers(1, 10**15), max_size=30), holds_ends=st.booleans())
def test_each_trace_comes_once_whatever_the_order_the_ties_and_the_ends_of_a_range(starts, holds_ends):
    with (
        pytest.MonkeyPatch.context() as patch,
        answering(newer_jaeger(starts, holds_ends=holds_ends)) as url,
        closing(JaegerClient(url, {})) as client,
    ):
        patch.setattr(jaeger_query, "PAGE_TRACES", 4)
        assert numbers(client.between(["shop"], EPOCH, NOW)) == list(range(1, len(starts) + 1))


def test_what_is_downloaded_grows_with_the_traces_and_not_with_the_range():
    asked, starts = [], [epoch_microseconds(NOW) - 1000 * n for n in range(1, 3001)]
    with answering(newer_jaeger(starts, asked=asked)) as url, closing(JaegerClient(url, {})) as client:
        assert len(numbers(client.between(["shop"], EPOCH, NOW))) == 3000
    assert sum(traces for _, traces in asked) < 3 * 3000


def test_a_page_past_the_limits_of_one_request_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPANS", 5)
    monkeypatch.setattr(json_stream, "SPLIT_ABOVE", 600)
    monkeypatch.setattr(json_stream, "_CHUNK", 100)
    starts = list(range(1, 91))
    with answering(newer_jaeger(starts)) as url, closing(JaegerClient(url, {})) as client:
        assert numbers(client.between(["shop"], EPOCH, NOW)) == starts


def test_a_server_that_filters_by_attribute_is_asked_once_for_a_run():
    asked = []
    with answering(newer_jaeger([5, 6, 7], asked=asked)) as url, closing(JaegerClient(url, {})) as client:
        assert numbers(client.of_runs({"run-2": [("run.id", "run-2")]}, ["shop"], EPOCH, NOW)) == [2]
    assert asked == [("/api/v3/traces", 1)]


def test_credentials_and_a_base_path_are_sent_and_the_password_is_never_shown(cli):
    seen = []

    def refuse(path, query, headers):
        seen.append((path, headers["Authorization"], headers["X-Tenant"]))
        return 403, "no \x1b[2J entry"

    with answering(refuse) as url:
        address = url.replace("//", "//ada:p%40ssword@") + "/jaeger/"
        said = cli("pull", address, "--header", "X-Tenant=a=b", exit_code=2).stderr
    assert seen == [("/jaeger/api/v3/services", f"Basic {b64encode(b'ada:p@ssword').decode()}", "a=b")]
    assert "answered 403" in said
    assert "ssword" not in said
    assert "\x1b" not in said


@pytest.mark.parametrize("body", ["<!doctype html>", "", '{"status": "ok"}', "[]"])
def test_another_program_at_the_address_is_not_taken_for_an_empty_jaeger(cli, body):
    with answering(lambda *request: (200, body)) as url:
        assert "does not answer as Jaeger" in cli("pull", url, exit_code=2).stderr


def test_a_jaeger_that_is_down_is_named(cli, monkeypatch):
    monkeypatch.setattr(jaeger_query, "RETRIES", jaeger_query.RETRIES.new(backoff_factor=0))
    [address] = free_addresses(1)
    assert (
        f"Cannot read from Jaeger. Cannot reach http://{address}"
        in cli("pull", f"http://{address}", exit_code=2).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["jaeger:16686"], "should look like"),
        (["http://[::1"], "should look like"),
        (["http://127.0.0.1:1", "--since", "1h", "--until", "2h"], "earlier than"),
        (["http://127.0.0.1:1", "--since", "lately"], "is not a time"),
        (["http://127.0.0.1:1", "--header", "tenant"], "NAME=VALUE"),
    ],
)
def test_a_mistake_in_the_call_is_told_before_any_request(cli, arguments, advice):
    assert advice in cli("pull", *arguments, exit_code=2).stderr


def time_range(query):
    return [epoch_microseconds(datetime.fromisoformat(query[f"query.startTime{e}"])) for e in ("Min", "Max")]


@given(traces=st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=20), max_size=12))
def test_a_short_page_from_cassandra_is_not_taken_for_the_whole_range(traces):
    rows = sorted(((start, n) for n, starts in enumerate(traces, 1) for start in starts), reverse=True)

    def cassandra(path, query, headers):
        (low, high), depth = time_range(query), int(query["query.searchDepth"])
        found = list(dict.fromkeys([n for start, n in rows if low < start < high][: 3 * depth]))[:depth]
        return 200, reply([(n, start) for n in found for start in traces[n - 1]])

    with (
        pytest.MonkeyPatch.context() as patch,
        answering(cassandra) as url,
        closing(JaegerClient(url, {})) as client,
    ):
        patch.setattr(jaeger_query, "PAGE_TRACES", 4)
        assert numbers(client.between(["shop"], EPOCH, NOW)) == sorted(n for _, n in rows)


def elasticsearch(days_old):
    """It has a run's second attempt, and its first if that has an age. It finds neither by its id."""
    now = datetime.now(UTC)
    agent = [
        {"key": k, "value": {"stringValue": v}}
        for k, v in (("run.id", "r"), ("gen_ai.operation.name", "invoke_agent"))
    ]
    second = (2, epoch_microseconds(now), [{"traceId": f"{1:032x}", "spanId": f"{1:016x}"}])
    traces = [second, *([(1, epoch_microseconds(now - timedelta(days_old)), [])] if days_old else [])]

    def answer(path, query, headers):
        if path.endswith("services"):
            return 200, '{"services": ["shop"]}'
        for number, start, links in traces if query.get("query.serviceName") else ():
            if time_range(query)[0] <= start < time_range(query)[1] - 10**6:
                return 200, reply([(number, start)], attributes=agent, links=links)
        return 404, "{}"

    return answering(answer)


@pytest.mark.parametrize(
    ("ages", "attempts", "has_gap"), [([40], 2, False), ([None], 1, True), ([4, None], 2, False)]
)
def test_a_linked_trace_that_is_not_found_by_its_id_is_searched_for_or_else_is_a_gap(
    cli, ages, attempts, has_gap
):
    for days_old in ages:
        with elasticsearch(days_old) as url:
            said = cli("pull", url, "--since", "1d").stderr
    with trajectory.open_store() as store:
        run = store.get("r")
    assert (len(run.attempts), "missing_link" in [gap.kind for gap in run.gaps]) == (attempts, has_gap)
    assert ("did not have 1 linked trace" in said) == has_gap
