"""An agent whose model is a script. Its calls, tools, budget and telemetry are all real."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otel_trajectory.recording.model_call import model_call
from otel_trajectory.recording.run import Run

_CHARACTERS_PER_TOKEN = 4
_TOOL_SCHEMA_TOKENS = 600


@dataclass(frozen=True)
class ScriptedModel:
    """No model is called. The prices, in dollars for a million tokens, are made up."""

    name: str
    input_price: float
    output_price: float
    seconds: float


LARGE = ScriptedModel("scripted-large", 3.0, 15.0, 0.04)
SMALL = ScriptedModel("scripted-small", 0.8, 4.0, 0.02)


class Overloaded(Exception):
    """What a provider raises when it has no capacity."""


@dataclass
class ToolRequest:
    """A tool call that the model has asked for."""

    tool: Callable[..., Any]
    arguments: dict[str, Any]
    call_id: str

    def execute(self) -> Any:
        return self.tool(**self.arguments)


class ScriptedAgent:
    """Each method is one turn of the model, whose reply is given by the caller."""

    def __init__(self, run: Run, model: ScriptedModel = LARGE) -> None:
        self.run, self.model = run, model
        self._context_tokens = _TOOL_SCHEMA_TOKENS

    def ask_for(self, tool: Callable[..., Any], thought: str | None = None, **arguments: Any) -> ToolRequest:
        request = ToolRequest(tool, arguments, f"call_{os.urandom(4).hex()}")
        self._reply(thought, None, [{"id": request.call_id, "name": tool.__name__, "arguments": arguments}])
        return request

    def use(self, tool: Callable[..., Any], thought: str | None = None, **arguments: Any) -> Any:
        result = self.ask_for(tool, thought, **arguments).execute()
        self._context_tokens += _tokens(result)
        return result

    def say(self, message: str, thought: str | None = None) -> None:
        self._reply(thought, message, [])

    def answer(self, message: str, thought: str | None = None) -> str:
        self.say(message, thought)
        self.run.finish(message)
        return message

    def fail_overloaded(self) -> None:
        with model_call(self.model.name, provider="scripted"):
            time.sleep(self.model.seconds / 2)
            raise Overloaded("529: the model is overloaded")

    def _reply(self, thought: str | None, message: str | None, calls: list[dict[str, Any]]) -> None:
        self.run.check_budget()
        read, written = self._context_tokens, _tokens([thought, message, calls])
        with model_call(self.model.name, provider="scripted") as call:
            time.sleep(self.model.seconds)
            call.record(
                message=message,
                reasoning=thought,
                tool_calls=calls,
                input_tokens=read,
                output_tokens=written,
                cost_usd=(read * self.model.input_price + written * self.model.output_price) / 1e6,
            )
        self._context_tokens += written


def _tokens(content: object) -> int:
    return len(str(content)) // _CHARACTERS_PER_TOKEN
