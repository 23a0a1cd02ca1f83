"""A label's author is the name of a reviewer's token or, under a setting, a proxy's header."""

import json

import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.server.access import Access, Holder
from otel_trajectory.settings import Settings
from support.sample_spans import tool_run
from support.server_calls import JSON, TOKENS, bearer, call, read, send
from support.serving import serving

REVIEWERS = {"ana": "a" * 20, "bo": "b" * 20}


def label(server, token, value, headers=(), run="kept"):
    body, sent = json.dumps({"seen": value}), JSON | bearer(token) | dict(headers)
    return call(server, "PATCH", f"/api/labels/{run}", body, sent).status


def test_a_named_token_outranks_the_header_which_grants_nothing(store_folder):
    settings = TOKENS | {"reviewer_tokens": json.dumps(REVIEWERS), "user_header": "X-Forwarded-User"}
    proxy = {"x-forwarded-user": "Zoë".encode()}
    with serving(store_folder, "--no-grpc", **settings) as server:
        send(server, tool_run("kept"), bearer(TOKENS["write_token"]))
        assert (
            label(server, REVIEWERS["ana"], 1, proxy)
            == label(server, TOKENS["change_token"], 2, proxy)
            == 204
        )
        assert (label(server, TOKENS["read_token"], 3, proxy), label(server, "", 3, proxy)) == (403, 401)
        with open_store(server.url, token=REVIEWERS["bo"]) as store:
            store.label("kept", {"seen": 4})
            with pytest.raises(ConfigurationError, match="signed in as 'bo'"):
                store.label("kept", {"seen": 5}, by="ana")
            labels = store.get("kept").current_labels()
        assert [(each.by, each.value) for each in labels] == [("ana", 1), ("Zoë", 2), ("bo", 4)]
        assert server.events("change")[0]["user"] == "ana"


def test_without_the_setting_the_header_names_nobody(guarded):
    send(guarded, tool_run("unnamed"), bearer(TOKENS["write_token"]))
    assert label(guarded, TOKENS["change_token"], 1, {"x-forwarded-user": "ana"}, "unnamed") == 204
    assert read(guarded, "/api/runs/unnamed", bearer(TOKENS["read_token"]))["feedback"][0]["by"] is None


def test_a_reviewers_session_ends_with_their_token_and_no_token_may_be_shared():
    access = Access(Settings(reviewer_tokens=REVIEWERS))
    cookie = access.new_session(Holder("change", "bo"))
    assert (access.session_of(cookie).holder.name, access.closed_roles) == ("bo", ["write", "read"])
    assert Access(Settings(reviewer_tokens={"ana": REVIEWERS["ana"]})).session_of(cookie) is None
    with pytest.raises(ConfigurationError, match="must differ"):
        Access(Settings(read_token=REVIEWERS["bo"], reviewer_tokens=REVIEWERS))
