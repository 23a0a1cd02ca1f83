import re
import time
from urllib.parse import urlencode

import grpc
import pytest
from google.rpc.status_pb2 import Status

from otel_trajectory.server.access import SESSION_SECONDS, Access, Holder
from otel_trajectory.settings import Settings
from support.sample_spans import tool_run
from support.server_calls import JSON, PROTOBUF, TOKENS, bearer, call, encoded, grpc_call, read, send
from support.serving import serving

WRITE, READ, CHANGE = TOKENS.values()
FORM = {"content-type": "application/x-www-form-urlencoded"}

WRITING = ("POST", "/v1/traces", encoded(tool_run("written")), PROTOBUF)
READING = ("GET", "/api/runs/kept", None, {})
PAGE = ("GET", "/runs/kept", None, {})
CHANGING = ("PATCH", "/api/labels/kept", b'{"seen": true}', JSON)
MONITORING = ("GET", "/metrics", None, {})


def status(server, request, headers):
    method, path, body, own_headers = request
    return call(server, method, path, body, own_headers | headers).status


def sign_in(server, token, destination="/", headers=None):
    return call(
        server, "POST", "/sign-in", urlencode({"token": token, "next": destination}), FORM | (headers or {})
    )


def session(server, token):
    return {"cookie": sign_in(server, token).headers["set-cookie"].partition(";")[0]}


@pytest.mark.parametrize(
    ("headers", "statuses"),
    [
        ({}, [401, 401, 401, 401, 401]),
        (bearer("wrong"), [401, 401, 401, 401, 401]),
        (bearer("é"), [401, 401, 401, 401, 401]),
        (bearer(""), [401, 401, 401, 401, 401]),
        ({"authorization": READ}, [401, 401, 401, 401, 401]),
        (bearer(WRITE), [200, 403, 403, 403, 200]),
        (bearer(READ), [403, 200, 200, 403, 200]),
        ({"authorization": f"bearer {CHANGE}"}, [403, 200, 200, 204, 200]),
    ],
)
def test_each_token_allows_only_its_own(guarded, headers, statuses):
    assert [status(guarded, r, headers) for r in (WRITING, READING, PAGE, CHANGING, MONITORING)] == statuses


def test_grpc_needs_the_write_token_too(guarded):
    def code(*metadata):
        try:
            grpc_call(guarded, encoded(tool_run("by grpc")), metadata=metadata)
        except grpc.RpcError as error:
            return error.code().name
        return "OK"

    assert code() == code(*bearer("wrong").items()) == "UNAUTHENTICATED"
    assert code(*bearer(CHANGE).items()) == "PERMISSION_DENIED"
    assert call(guarded, "GET", "/api/runs/by%20grpc", headers=bearer(READ)).status == 404
    assert code(*bearer(WRITE).items()) == "OK"


def test_a_refusal_says_what_is_needed_in_the_callers_own_form(guarded):
    writing, reading, page = (call(guarded, *request) for request in (WRITING, READING, PAGE))

    assert Status.FromString(writing.data).message == "This needs the write token."
    assert reading.json() == {"error": "This needs the read token or the change token."}
    assert b'action="/sign-in"' in page.data
    assert b'value="/runs/kept"' in page.data
    assert {reply.headers["www-authenticate"] for reply in (writing, reading, page)} == {"Bearer"}


@pytest.mark.parametrize(
    "path", ["/", "/overview", "/compare?a=kept&b=kept", "/nowhere", "/api/runs", "/static/%2E%2E/runs/kept"]
)
def test_no_page_shows_a_run_without_a_token(guarded, path):
    reply = call(guarded, "GET", path)

    assert reply.status in (401, 404)
    assert b"Find it" not in reply.data


def test_health_and_the_style_sheet_need_no_token(guarded):
    assert read(guarded, "/healthz") == {"status": "ok"}
    sheet = re.search(r'href="(/static/[^"]+\.css[^"]*)"', call(guarded, "GET", "/").data.decode())[1]
    assert call(guarded, "GET", sheet).status == 200


def test_once_one_token_is_set_the_roles_without_one_are_closed(store_folder):
    with serving(store_folder, write_token=WRITE) as server:
        send(server, tool_run("kept"), bearer(WRITE))

        assert [status(server, READING, headers) for headers in ({}, bearer(WRITE))] == [401, 403]
        assert "OTEL_TRAJECTORY_READ_TOKEN" in call(server, *READING).json()["error"]
        assert len(server.events("closed")) == 2


def test_a_browser_signs_in_and_gets_what_its_token_allows(guarded):
    requests = (WRITING, READING, PAGE, CHANGING)

    assert [status(guarded, r, session(guarded, READ)) for r in requests] == [403, 200, 200, 403]
    assert [status(guarded, r, session(guarded, CHANGE)) for r in requests] == [403, 200, 200, 204]


@pytest.mark.parametrize("token", [WRITE, "wrong", "", "密码"])
def test_no_other_token_signs_in(guarded, token):
    reply = sign_in(guarded, token)

    assert reply.status == 401
    assert "set-cookie" not in reply.headers


def test_the_cookie_is_not_the_token_and_scripts_cannot_read_it(guarded):
    cookie = sign_in(guarded, READ).headers["set-cookie"]
    behind_tls = sign_in(guarded, READ, headers={"origin": "https://runs.test", "host": "runs.test"})

    assert READ not in cookie
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "Secure" in cookie) == (True, True, False)
    assert "Secure" in behind_tls.headers["set-cookie"]


def test_signing_out_clears_the_cookie(guarded):
    cookie = session(guarded, READ)
    cleared = call(guarded, "POST", "/sign-out", headers=cookie).headers["set-cookie"]

    assert cleared.startswith(cookie["cookie"].partition("=")[0] + '="";')
    assert "Max-Age=0" in cleared


def test_a_copied_cookie_is_of_no_use_on_any_server_once_its_session_is_signed_out(store_folder):
    with serving(store_folder, **TOKENS) as one, serving(store_folder, **TOKENS) as other:
        balancer = {"host": "runs.example"}
        copied, colleague = (
            balancer
            | {"cookie": sign_in(one, CHANGE, headers=balancer).headers["set-cookie"].partition(";")[0]}
            for _ in range(2)
        )
        assert call(other, "GET", "/api/runs", headers=copied).status == 200
        call(one, "POST", "/sign-out", headers=copied)
        for server in (one, other):
            assert call(server, "GET", "/api/runs", headers=copied).status == 401
            assert call(server, "PUT", "/api/holds/any", b"", copied).status == 401
            assert call(server, "GET", "/api/runs", headers=colleague).status == 200


def test_a_session_outlives_a_restart_but_not_its_time_or_its_token(monkeypatch):
    cookie = Access(Settings(**TOKENS)).new_session(Holder("read"))
    expiry, session_id, signature = cookie.split(".")
    restarted = Access(Settings(**TOKENS))

    assert restarted.session_of(cookie).holder == Holder("read")
    assert restarted.session_of(f"{int(expiry) + 1}.{session_id}.{signature}") is None
    assert restarted.session_of(f"{expiry}.{'0' * 32}.{signature}") is None
    assert Access(Settings(**TOKENS | {"read_token": "another"})).session_of(cookie) is None
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert restarted.session_of(cookie) is None


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("/runs/a%2Fb?x=1", "/runs/a%2Fb?x=1"),
        ("https://other.test/", "/"),
        ("//other.test", "/"),
        ("/\\other.test", "/"),
        ("/\t/other.test", "/"),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(guarded, asked, reached):
    assert sign_in(guarded, READ, asked).headers["location"] == reached


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ],
)
def test_another_site_can_neither_read_nor_write_with_or_without_tokens(server, guarded, headers):
    preflight = ("OPTIONS", "/v1/traces", None, {"access-control-request-method": "POST"})
    requests = (WRITING, READING, PAGE, CHANGING, preflight)

    assert {status(server, request, headers) for request in requests} == {403}
    assert {status(guarded, request, headers | session(guarded, CHANGE)) for request in requests} == {403}
    assert sign_in(guarded, READ, headers=headers).status == 403


def test_a_link_from_another_site_opens_but_its_form_does_not_post(server):
    navigation = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}

    assert call(server, "GET", "/", headers=navigation).status == 200
    assert call(server, "POST", "/label", b"run=x", FORM | navigation).status == 403


def test_our_own_pages_may_post(server):
    assert status(server, WRITING, {"origin": server.url}) == 200
    assert status(server, WRITING, {"origin": "https://proxy.test", "sec-fetch-site": "same-origin"}) == 200


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost:4318", 200),
        ("LOCALHOST", 200),
        ("runs.localhost:1", 200),
        ("[::1]:4318", 200),
        ("host.docker.internal:4318", 200),
        ("other.test:4318", 403),
        ("127.0.0.1.other.test", 403),
        ("localhost.other.test", 403),
        ("[", 403),
    ],
)
def test_without_tokens_a_name_that_was_pointed_at_loopback_is_refused(server, host, expected):
    same_origin = {"host": host, "origin": f"http://{host}"}

    assert status(server, WRITING, same_origin) == expected
    assert call(server, "GET", "/api/runs", headers={"host": host}).status == expected


def test_with_tokens_any_name_will_do(guarded):
    assert status(guarded, READING, bearer(READ) | {"host": "runs.example.test"}) == 200


@pytest.mark.parametrize("path", ["/", "/api/runs", "/nowhere", "/v1/traces"])
def test_every_reply_has_a_strict_policy_and_shares_nothing(server, guarded, path):
    for headers in (call(server, "GET", path).headers, call(guarded, "GET", path).headers):
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|\*|https?:", policy)
        assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")
        assert not [name for name in headers if name.lower().startswith("access-control")]


def test_only_telemetry_may_be_large(server):
    assert call(server, "POST", "/sign-in", bytes(2**20 + 1), FORM).status == 413
    assert call(server, "PATCH", "/api/labels/x", iter([b"{}"]), JSON).status == 411


def test_reads_changes_and_refusals_are_logged_with_whose_token_it_was(guarded):
    call(guarded, "GET", "/api/summaries/kept", headers=bearer(READ))
    call(guarded, "PUT", "/api/holds/kept", headers=bearer(CHANGE))
    call(guarded, "DELETE", "/api/holds/kept", headers=bearer(READ))
    call(guarded, "POST", "/v1/logs", b"", PROTOBUF)

    entries = [guarded.events("read")[-1], *guarded.events("change")[-2:], guarded.events("write")[-1]]
    assert [(e["token"], e["method"], e["path"], e["status"], e["client"]) for e in entries] == [
        ("read", "GET", "/api/summaries/kept", 200, "127.0.0.1"),
        ("change", "PUT", "/api/holds/kept", 204, "127.0.0.1"),
        ("read", "DELETE", "/api/holds/kept", 403, "127.0.0.1"),
        (None, "POST", "/v1/logs", 401, "127.0.0.1"),
    ]


def test_the_log_holds_no_secret_and_cannot_drive_a_terminal(guarded):
    call(guarded, "GET", "/api/runs?search=ann%40example.com&agent=marker", headers=bearer(READ))
    call(guarded, "GET", "/api/runs/ann@example.com", headers=bearer(READ))
    call(guarded, "GET", "/api/runs/%1B[2J%C2%9B%0Aforged")
    call(guarded, "GET", f"/{READ}?x={CHANGE}")
    sign_in(guarded, CHANGE)

    log = guarded.log()
    assert "agent=marker" in log
    assert [
        text for text in ("ann@", "ann%40", "\x1b", "\x9b", "\nforged", *TOKENS.values()) if text in log
    ] == []
