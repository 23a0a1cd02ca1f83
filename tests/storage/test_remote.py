import os
import socket
import subprocess
import sys
import traceback
from datetime import UTC, datetime, timedelta, timezone

import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError, RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.model.query import RunFilter
from otel_trajectory.store import remote as remote_module
from support.sample_spans import HOUR_AGO, tool_run
from support.scripted_http import scripted_server
from support.server_calls import TOKENS, bearer, send
from support.serving import serving

ODD_IDS = ["a/b/", "/lead", "a//b", ".", "..", "../x", "50%", "%2F", "q?x=1#y", "a b+c", "line\n", "运行🙂"]
SECRET_ID = "ann@example.com"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote") / "store"
    with serving(folder, **TOKENS) as server:
        for at, run_id in enumerate([*ODD_IDS, SECRET_ID]):
            reason = "error" if at % 3 else "goal_achieved"
            team = {"team": f"a=b&{at % 2}"}
            spans = tool_run(
                run_id, calls=at, reason=reason, start=HOUR_AGO + at, returned=f"第{at}号", attributes=team
            )
            send(server, spans, bearer(TOKENS["write_token"]))
        yield server, folder


@pytest.fixture
def remote(served):
    with open_store(served[0].url + "/", token=TOKENS["change_token"]) as store:
        yield store


@pytest.fixture
def local(served):
    with open_store(served[1]) as store:
        store.run_checks()
        yield store


@pytest.mark.parametrize("run_id", [*ODD_IDS, SECRET_ID])
def test_any_id_reads_and_changes_as_it_does_locally(remote, local, run_id):
    remote.label(run_id, {"outcome": "fail", "score": 0.5, "gone": 1})
    remote.label(run_id, {"gone": None})
    remote.hold(run_id, "a dispute")
    assert local.get(run_id).labels == {"outcome": "fail", "score": 0.5}
    assert local.summary(run_id).held
    remote.release(run_id)
    local.run_checks()

    assert not local.summary(run_id).held
    for reading in ("get", "resolve", "summary", "verdicts"):
        assert getattr(remote, reading)(run_id) == getattr(local, reading)(run_id)


FIFTH_START = datetime.fromtimestamp(HOUR_AGO + 4.5, UTC)


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({}, 13),
        ({"termination": "error,unknown"}, 8),
        ({"where": {"team": "a=b&1"}}, 6),
        ({"search": "第12号"}, 1),
        ({"until": FIFTH_START.astimezone(timezone(timedelta(hours=8)))}, 5),
        ({"min_steps": 10, "min_seconds": 0.5, "retried": False, "tool": "look"}, 3),
        ({"replays": True}, 0),
    ],
)
def test_filters_mean_the_same_as_locally(remote, local, filters, count):
    runs = RunFilter.parse(filters)

    assert len(remote.page(runs)) == count
    assert remote.page(runs) == local.page(runs)
    assert remote.stats(None, runs) == local.stats(None, runs)
    assert remote.stats("team", runs) == local.stats("team", runs)
    assert list(remote.find(runs)) == list(local.find(runs))


def test_a_runs_holds_are_read_through_a_server_with_their_reasons_and_dates(tmp_path):
    with serving(tmp_path / "held") as server, open_store(server.url) as remote:
        send(server, tool_run("4471"))
        for reason in ("Legal case 77", "", "Audit"):
            remote.hold("4471", reason)
        with open_store(tmp_path / "held") as local:
            holds = [store.holds_on("4471") for store in (remote, local)]
    assert [hold.reason for hold in holds[0]] == ["Legal case 77", "Audit"]
    assert [hold.at for hold in holds[0]] == pytest.approx([hold.at for hold in holds[1]], abs=1e-3)


def test_a_page_larger_than_the_apis_is_gathered_from_several(remote, local, monkeypatch):
    monkeypatch.setattr(remote_module, "PAGE_SIZE", 2)
    after = local.page()[1].cursor

    assert remote.page(limit=7, after=after) == local.page()[2:9]
    assert remote.page(limit=5000) == local.page()


def test_errors_are_the_ones_a_local_store_raises(remote):
    for missing in ("nobody", "", "\ud800"):
        with pytest.raises(RunNotFound, match="No run has the id"):
            remote.get(missing)
    with pytest.raises(RunNotFound, match="Several run ids"):
        remote.resolve("a")
    with pytest.raises(TrajectoryError, match="needs a name"):
        remote.label("..", {"": 1})
    with pytest.raises(TrajectoryError, match="holds '='"):
        remote.page(RunFilter(where={"team=a": "b&1"}))


def test_the_commands_work_against_a_url_and_leave_nothing_on_disk(served, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTEL_TRAJECTORY_STORE", served[0].url)
    monkeypatch.setenv("OTEL_TRAJECTORY_TOKEN", TOKENS["change_token"])

    assert len(cli("list", "--json").stdout.splitlines()) == 13
    assert len(cli("export", "--format", "jsonl").stdout.splitlines()) == 13
    assert "第6号" in cli("show", "50").stdout
    assert "finder" in cli("stats", "--by", "agent").stdout
    assert "within_budget" in cli("check", "50", "--json").stdout
    assert "look" in cli("diff", "50", "q?", exit_code=1).stdout
    cli("label", "50", "outcome=fail")
    assert "fail" in cli("show", "50").stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("token", [None, "wrong", TOKENS["write_token"]])
def test_a_missing_or_wrong_token_names_the_setting(served, token):
    with (
        open_store(served[0].url, token=token) as store,
        pytest.raises(ConfigurationError, match=r"OTEL_TRAJECTORY_TOKEN.*the read token"),
    ):
        store.page()


@pytest.mark.parametrize(
    "reply",
    [(404, {}, b"404 page not found"), (200, {}, b"<html>"), (302, {"location": "/elsewhere"}, b"")],
    ids=["a Collector", "a web site", "a redirect"],
)
def test_something_that_is_not_our_server_is_not_taken_for_an_empty_store(reply):
    with scripted_server(lambda request: reply) as other, open_store(other.url) as store:
        for attempt in (store.page, lambda: store.get("x"), lambda: store.hold("x")):
            with pytest.raises(ConfigurationError, match="otel-trajectory serve"):
                attempt()
        assert len(other.requests) == 3


def test_the_grpc_port_is_told_apart(served):
    with (
        open_store(f"http://{served[0].grpc_address}") as store,
        pytest.raises(StoreUnavailable, match="gRPC"),
    ):
        store.page()


FORKING = """
import os, sys
from otel_trajectory import open_store

store = open_store(sys.argv[1], token=sys.argv[2])
store.page()
child = os.fork()
mine = "a//b" if child else "50%"
assert {store.summary(mine).run_id for _ in range(30)} == {mine}
assert not child or os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_each_process_gets_its_own_answers(served):
    subprocess.run(
        [sys.executable, "-c", FORKING, served[0].url, TOKENS["read_token"]], check=True, timeout=60
    )


def test_a_proxys_path_and_password_are_used():
    with scripted_server(lambda request: (200, {}, b'{"runs": [], "next": null}')) as proxy:
        with open_store(proxy.url.replace("//", "//ann:p%40ss@") + "/team/") as store:
            store.page()

        assert proxy.requests[0].path == "/team/api/runs?limit=50"
        assert proxy.requests[0].headers["authorization"] == "Basic YW5uOnBAc3M="


@pytest.mark.parametrize(
    ("url", "token", "error", "said"),
    [
        ("http://ann:hunter2@127.0.0.1:PORT", None, StoreUnavailable, "Connection refused"),
        ("http://127.0.0.1:PORT", "hunter2", StoreUnavailable, "Cannot reach http://127.0.0.1:"),
        ("http://127.0.0.1:PORT", "hunter2\r\nx: y", ConfigurationError, "ASCII"),
        ("http://127.0.0.1:PORT?token=hunter2", None, ConfigurationError, "no query"),
        ("http://ann:hunter2/x@127.0.0.1:PORT", None, ConfigurationError, "%2F"),
        ("http://127.0.0.1:PORT/hunter2@127.0.0.1", None, ConfigurationError, "%2F"),
    ],
)
def test_credentials_never_show_in_errors(url, token, error, said):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = url.replace("PORT", str(not_listening.getsockname()[1]))
        with pytest.raises(error, match=said) as raised, open_store(url, token=token) as store:
            store.page()

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
