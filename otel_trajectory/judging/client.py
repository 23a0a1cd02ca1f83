"""Calls a judge's model through the Chat Completions API, at OpenAI or at any compatible address."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context

from otel_trajectory.errors import ConfigurationError, TrajectoryError
from otel_trajectory.host.sdk_patches import suppress_instrumentation
from otel_trajectory.judging.requests import Completion
from otel_trajectory.model.json_values import Json
from otel_trajectory.settings import Settings

_RETRIES = 5  # the client waits as long as a rate limit tells it to
_TIMEOUT_SECONDS = 600


class ModelUnavailable(TrajectoryError):
    """The judge's model cannot be used at all, so there is no point in asking about another run."""


class RequestFailed(Exception):
    """The model's server would not answer one request, and charged nothing for it."""


class ModelClient:
    """Safe to share between threads."""

    def __init__(self, model: str, settings: Settings) -> None:
        try:
            import openai  # of the `judge` extra
        except ImportError:
            raise ConfigurationError("Judging needs an extra: pip install 'otel-trajectory[judge]'") from None
        url = settings.judge_base_url or os.environ.get("OPENAI_BASE_URL")
        key = settings.judge_key or os.environ.get("OPENAI_API_KEY")
        if not (key or url):
            raise ConfigurationError("Set OPENAI_API_KEY, or give the address of a model with --base-url.")
        self._openai, self._model = openai, model
        self._client = openai.OpenAI(
            api_key=key or "none", base_url=url, max_retries=_RETRIES, timeout=_TIMEOUT_SECONDS
        )
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer one.
        is_openai = self._client.base_url.host.endswith((".openai.com", ".azure.com"))
        self._limit_name = "max_completion_tokens" if is_openai else "max_tokens"

    def complete(self, messages: list[Json], reply_tokens: int) -> Completion:
        body = {"model": self._model, "messages": messages, self._limit_name: reply_tokens}
        with self._translated_errors():
            token = suppress_instrumentation()
            try:
                # Some instrumentations trace `chat.completions.create` whatever the context says.
                reply: Any = self._client.post("/chat/completions", body=body, cast_to=object)
            except ValueError:  # it is not JSON
                reply = None
            finally:
                context.detach(token)
        return Completion.read(reply)

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        host = self._client.base_url.host
        try:
            yield
        except self._openai.APIStatusError as error:
            said = f"{host} answered {error.status_code}: {error.message[:300]}"
            if error.status_code in (401, 403, 404, 429):
                raise ModelUnavailable(said) from None
            raise RequestFailed(said) from None
        except self._openai.APIConnectionError as error:
            raise ModelUnavailable(f"{host} could not be reached: {error.message}") from None
