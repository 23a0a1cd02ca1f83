"""What a replay needs to know of a provider's HTTP API, to read its calls and to answer them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

import msgspec

from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.values import first, from_repr, mapping
from otel_trajectory.model.json_values import Json, parsed, text_or_empty, to_json
from otel_trajectory.model.span import fresh_id
from otel_trajectory.model.trajectory import Action, Error
from otel_trajectory.replaying.models.exchanges import Exchange, Reply, input_of

# These say how to deliver or bill a reply, and have no bearing on what it is.
_DELIVERY = frozenset(
    {"model", "stream", "stream_options", "store", "metadata", "user", "safety_identifier", "service_tier"}
    | {"prompt_cache_key", "previous_response_id", "conversation", "labels"}
)
_STATUS = re.compile(r"(?:^|(?:code|status)\W{0,4})([45]\d\d)\b", re.I)
_STATUS_BY_WORD = {"RateLimit": 429, "Timeout": 408, "BadRequest": 400, "Authentication": 401}


class ModelApi(ABC):
    """One API. A subclass names the fields of its requests, and reads and writes its responses."""

    path: ClassVar[re.Pattern[str]]
    messages: ClassVar[str]
    system: ClassVar[tuple[str, ...]] = ()

    def __init__(self, path: str, body: Json) -> None:
        self.url_path, self.body = path, body
        self.model = str(body.get("model", ""))
        self.is_stream = bool(body.get("stream"))

    @abstractmethod
    def write(self, reply: Reply) -> Json:
        """The body of a response."""

    @abstractmethod
    def events(self, response: Json) -> Iterator[Json]:
        """The same response as a stream."""

    @abstractmethod
    def read(self, response: Json) -> Reply: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """The response that a stream adds up to."""

    def request(self) -> Exchange:
        body, content = self.body, {self.messages, "tools", *self.system}
        prompt = prompt_of(
            read_messages(body.get(self.messages)), first(body, *self.system), body.get("tools")
        )
        parameters = {name: value for name, value in body.items() if name not in content | _DELIVERY}
        return Exchange(self.model, input_of(prompt, parameters), is_whole=True)

    def with_model(self, model: str) -> tuple[str, Json]:
        """The path and body of the same request to another model."""
        if "model" in self.body:
            return self.url_path, self.body | {"model": model}
        return self.url_path.replace(f"/{self.model}:", f"/{model}:"), self.body

    def response(self, reply: Reply) -> tuple[int, dict[str, str], bytes]:
        """The status, headers and content that give a client this reply."""
        if reply.error is not None:
            # The recorded failure is the one that remained after the client's own retries.
            headers = {"content-type": "application/json", "x-should-retry": "false"}
            return _status_of(reply.error), headers, _bytes(_failure(reply.error.message or ""))
        if not self.is_stream:
            return 200, {"content-type": "application/json"}, _bytes(self.write(reply))
        events = b"".join(map(_server_sent, self.events(self.write(reply))))
        return 200, {"content-type": "text/event-stream"}, events

    def reply_in(self, status: int, content: bytes) -> Reply:
        """The reply in a live response."""
        text = content.decode(errors="replace")
        if status < 400:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                if text.lstrip().startswith("{"):
                    return self.read(msgspec.json.decode(text))
                data = re.findall(r"^data: ?(\{.*)", text, re.M)
                return self.read(self.assemble([msgspec.json.decode(event) for event in data]))
        return Reply(error=Error(type=str(status), message=repr(parsed(text.strip()))[:2000]))


def call_id(call: Action) -> str:
    return call.call_id or f"call_{fresh_id(12)}"


def arguments_text(call: Action) -> str:
    return text_or_empty(call.arguments) or "{}"


def _status_of(error: Error) -> int:
    if found := _STATUS.search(error.type or "") or _STATUS.search(error.message or ""):
        return int(found[1])
    return next((status for word, status in _STATUS_BY_WORD.items() if word in (error.type or "")), 500)


def _failure(message: str) -> Json:
    """The body of a failed response. Clients quote it in their errors, so it can often be had again."""
    quoted = mapping(from_repr(message[message.find("{") :])) if "{" in message else {}
    return quoted if "error" in quoted else {"error": quoted or {"message": message}}


def _bytes(value: Json) -> bytes:
    return to_json(value).encode()


def _server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + _bytes(event) + b"\n\n"


def finish_reason_for(stated: object, names: dict[str, str]) -> str | None:
    """The finish reason that a provider's word stands for, given the provider's word for each."""
    return next((reason for reason, name in names.items() if name == stated), None)
