"""Calls a judge's model through the Chat Completions API, at OpenAI or at any compatible address."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from opentelemetry import context

from otel_trajectory.errors import ConfigurationError, MissingExtra, TrajectoryError
from otel_trajectory.host.sdk_patches import suppress_instrumentation
from otel_trajectory.judging.requests import Completion
from otel_trajectory.model.json_values import Json
from otel_trajectory.settings import Settings

_RETRIES = 5
_MAX_WAIT_SECONDS = 60.0
_TIMEOUT_SECONDS = 600


class RequestFailed(TrajectoryError):
    """One request got no answer. If it `may_have_cost`, it was sent and its reply was lost."""

    def __init__(self, message: str, *, may_have_cost: bool = False) -> None:
        super().__init__(message)
        self.may_have_cost = may_have_cost


class ModelUnavailable(RequestFailed):
    """The judge's model cannot be used at all, so there is no point in asking about another run."""


class ModelClient:
    """Safe to share between threads."""

    def __init__(self, model: str, settings: Settings) -> None:
        try:
            import openai  # of the `judge` extra
        except ImportError:
            raise MissingExtra("Judging", "judge") from None
        url = settings.judge_base_url or os.environ.get("OPENAI_BASE_URL")
        key = settings.judge_key or os.environ.get("OPENAI_API_KEY")
        if not (key or url):
            raise ConfigurationError("Set OPENAI_API_KEY, or give the address of a model with --base-url.")
        self._openai, self._model = openai, model
        try:
            # The client would also repeat a request whose reply was lost, which may be paid for twice.
            self._client = openai.OpenAI(
                api_key=key or "none", base_url=url, max_retries=0, timeout=_TIMEOUT_SECONDS
            )
        except Exception as error:  # of whichever HTTP library it uses
            raise ConfigurationError(f"The judge's address cannot be used: {error}") from None
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer one.
        is_openai = self._client.base_url.host.endswith((".openai.com", ".azure.com"))
        self._limit_name = "max_completion_tokens" if is_openai else "max_tokens"

    def complete(self, messages: list[Json], reply_tokens: int) -> Completion:
        body = {"model": self._model, "messages": messages, self._limit_name: reply_tokens}
        host = self._client.base_url.host
        tries = 0
        while True:
            try:
                return Completion.read(self._post(body))
            except self._openai.APIStatusError as error:
                if tries < _RETRIES and (error.status_code == 429 or error.status_code >= 500):
                    time.sleep(_pause(error.response.headers, tries))
                    tries += 1
                    continue
                kind = ModelUnavailable if error.status_code in (401, 403, 404, 429) else RequestFailed
                raise kind(f"{host} answered {error.status_code}: {error.message[:300]}") from None
            except self._openai.APIConnectionError as error:
                if type(error.__cause__).__name__ in (
                    "ConnectError",
                    "ConnectTimeout",
                    "UnsupportedProtocol",
                ):
                    raise ModelUnavailable(f"{host} could not be reached: {error.__cause__}") from None
                raise RequestFailed(f"The reply of {host} was lost.", may_have_cost=True) from None

    def close(self) -> None:
        self._client.close()

    def _post(self, body: Json) -> Any:
        token = suppress_instrumentation()
        try:
            # Some instrumentations trace `chat.completions.create` whatever the context says.
            return self._client.post("/chat/completions", body=body, cast_to=object)
        except ValueError:  # it is not JSON
            return None
        finally:
            context.detach(token)


def _pause(headers: Mapping[str, str], tries: int) -> float:
    """The seconds that a rate limit asks for, or else more each time."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (asked := float(headers[name]) * unit) >= 0:
                return min(asked, _MAX_WAIT_SECONDS)
    return random.uniform(0.25, 0.5) * 2.0**tries
