import json

import pytest

from otel_trajectory.model.query import RunFilter
from support.sample_spans import HOUR_AGO, tool_run
from support.server_calls import JSON, call, read, send


@pytest.fixture(scope="module", autouse=True)
def runs(server):
    for number in range(5):
        reason = "error" if number % 2 else "goal_achieved"
        spans = tool_run(
            f"api-{number}",
            calls=number + 1,
            reason=reason,
            start=HOUR_AGO + number,
            attributes={"suite": "api"},
        )
        send(server, spans)


def ids(server, query):
    return [run["run_id"] for run in read(server, f"/api/runs?where=suite=api&{query}")["runs"]]


def test_pages_lead_from_the_newest_run_to_the_oldest(server):
    pages, after = [], ""
    while after is not None:
        page = read(server, f"/api/runs?where=suite=api&limit=2&after={after}")
        pages.append([run["run_id"] for run in page["runs"]])
        after = page["next"]

    assert pages == [["api-4", "api-3"], ["api-2", "api-1"], ["api-0"]]
    assert read(server, "/api/runs?where=suite=api&limit=5")["next"] is None


def test_filters_combine_and_repeat(server):
    assert ids(server, "termination=error") == ["api-3", "api-1"]
    assert ids(server, "termination=error&termination=goal_achieved&min_steps=4") == ["api-4", "api-3"]
    assert ids(server, "where=suite=api&where=tenant=nobody") == []
    assert len(ids(server, "since=2h&agent=&termination=")) == 5


def test_stats_and_diff_answer_for_the_same_runs(server):
    rows = read(server, "/api/stats?by=termination&where=suite=api")
    difference = read(server, "/api/diff?a=api-0&b=api-2")

    assert {row["group"]: row["runs"] for row in rows} == {"goal_achieved": 3, "error": 2}
    assert [step["change"] for step in difference["steps"]] == ["added", "added"]


def test_a_run_is_the_object_that_show_prints(server, cli):
    shown = cli("show", "api-2", "--json", "--store", server.url).stdout

    assert json.loads(shown) == read(server, "/api/runs/api-2")
    assert len(json.loads(shown)["steps"]) == 3


@pytest.mark.parametrize(
    ("status", "method", "path", "body", "said"),
    [
        (404, "GET", "/api/runs/api", None, "No run has the id 'api'"),
        (404, "GET", "/api/ids/api-", None, "Several"),
        (404, "PUT", "/api/holds/nobody", None, "No run"),
        (404, "GET", "/api/nothing", None, "Not Found"),
        (405, "POST", "/api/runs", None, "Not Allowed"),
        (400, "GET", "/api/runs?agnet=x", None, "agnet"),
        (400, "GET", "/api/runs?termination=sad", None, "sad"),
        (400, "GET", "/api/runs?since=soon", None, "soon"),
        (400, "GET", "/api/runs?where=tenant", None, "NAME=VALUE"),
        (400, "GET", "/api/runs?limit=0", None, "limit"),
        (400, "GET", "/api/runs?limit=1001", None, "limit"),
        (400, "GET", "/api/runs?after=x", None, "x"),
        (400, "GET", "/api/diff?a=api-0", None, "`b`"),
        (400, "PATCH", "/api/labels/api-0", b"[1]", "object"),
        (400, "PATCH", "/api/labels/api-0", b'{"a": "\xff"}', "Bad body"),
        (400, "PATCH", "/api/labels/api-0", b'{"": 1}', "name"),
        (400, "PUT", "/api/holds/api-0", b'{"raeson": "x"}', "raeson"),
    ],
)
def test_a_mistake_gets_its_status_and_a_message(server, status, method, path, body, said):
    reply = call(server, method, path, body, JSON)

    assert reply.status == status
    assert said in reply.json()["error"]


@pytest.mark.parametrize(
    "value", ["", "0", "-1", "nan", "9" * 30, "1e999", "%00", "%FF", "0001-01-01T00:00%2B14"]
)
def test_no_value_of_any_parameter_is_a_fault_of_ours(server, value):
    for name in (*RunFilter.__struct_fields__, "limit", "after"):
        assert call(server, "GET", f"/api/runs?{name}={value}").status in (200, 400), name
    for target in (f"/api/runs?after={value}:x", f"/api/stats?by={value}", f"/api/ids/{value}"):
        assert call(server, "GET", target).status in (200, 400, 404), target


def test_a_change_must_say_that_it_is_json(server):
    assert call(server, "PATCH", "/api/labels/api-0", b"{}", {"content-type": "text/plain"}).status == 415
