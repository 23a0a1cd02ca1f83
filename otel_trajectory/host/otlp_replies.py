"""Reads the replies that the SDK's OTLP exporters get. They report a partial success as a whole one."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def watch_replies(exporter: Any, on_reply: Callable[[bytes], None]) -> None:
    """Pass on the body of each successful reply. Only this exporter object is changed."""

    def watching(call: Callable[..., Any], body_of: Callable[[Any], bytes | None]) -> Callable[..., Any]:
        def watched(*arguments: Any, **options: Any) -> Any:
            if body := body_of(reply := call(*arguments, **options)):
                on_reply(body)
            return reply

        return watched

    def watched_stub(stub: Any) -> SimpleNamespace:
        return SimpleNamespace(Export=watching(stub.Export, lambda reply: reply.SerializeToString()))

    if make_stub := getattr(exporter, "_stub", None):  # gRPC, which makes a new stub when it reconnects
        exporter._stub = lambda channel: watched_stub(make_stub(channel))
        exporter._client = watched_stub(exporter._client)
    elif client := getattr(exporter, "_client", None):
        client._submit = watching(client._submit, lambda reply: reply.status_code == 200 and reply.content())
    else:  # HTTP in the older SDKs, which use requests
        exporter._export = watching(exporter._export, lambda reply: reply.ok and reply.content)
