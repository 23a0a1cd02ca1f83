"""What a page from another origin can do in real Chromium. Both servers are the test's own, on loopback."""

import json

from support.sample_spans import tool_run
from support.scripted_http import scripted_server
from support.server_calls import TOKENS, bearer, call, read, send

TRIES = """async ([url, telemetry]) => {
    const loads = (tag, src) => new Promise(done => document.body.append(Object.assign(
        document.createElement(tag), {src, onload: () => done(true), onerror: () => done(false)})));
    const reads = (path, options) => fetch(url + path, {credentials: "include", ...options})
        .then(reply => reply.text(), () => "");
    const posts = (path, type, body, mode) =>
        reads(path, {method: "POST", headers: {"content-type": type}, body, mode});
    await posts("/v1/traces", "application/json", telemetry, "cors");
    await posts("/v1/traces", "application/json", telemetry, "no-cors");
    await posts("/hold", "application/x-www-form-urlencoded", "run=kept&reason=forged", "no-cors");
    await loads("iframe", url + "/runs/kept");
    return [await reads("/api/runs/kept"), await loads("script", url + "/api/runs/kept")];
}"""
SPAN = {
    "traceId": "ab" * 16,
    "spanId": "cd" * 8,
    "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": "invoke_agent"}}],
}
TELEMETRY = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]})


def test_a_page_can_link_to_the_viewer_and_do_nothing_else(browser, server, guarded):
    send(server, tool_run("kept", returned="a private result"))
    with scripted_server(lambda _: (200, {"content-type": "text/html"}, b"<body></body>")) as other:
        page = browser.new_page()
        page.goto(guarded.url)
        page.fill("[name=token]", TOKENS["change_token"])
        with page.expect_navigation():
            page.press("[name=token]", "Enter")

        for target in (server, guarded):
            call(target, "DELETE", "/api/holds/kept", headers=bearer(TOKENS["change_token"]))
            # By its address the other server is the same site, and so its requests carry our cookie.
            for origin in (other.url, other.url.replace("127.0.0.1", "localhost")):
                page.goto(origin)
                assert page.evaluate(TRIES, [target.url, TELEMETRY]) == ["", False]
                assert "a private result" not in page.frames[1].content()
                with page.expect_navigation():
                    page.evaluate("url => location.assign(url)", target.url + "/runs/kept")
                assert "a private result" in page.content()

            reader = bearer(TOKENS["read_token"])
            assert not read(target, "/api/summaries/kept", reader)["held"]
            assert call(target, "GET", "/api/runs/" + SPAN["traceId"], headers=reader).status == 404
            assert [event["status"] for event in target.events("change") if event["path"] == "/hold"][
                -1
            ] == 403

        page.goto(server.url)
        page.evaluate(TRIES, [server.url, TELEMETRY])
    assert read(server, "/api/summaries/kept")["held"], "the same tries work from our own origin"
    assert read(server, "/api/runs/" + SPAN["traceId"])
