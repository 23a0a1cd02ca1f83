"""An agent whose model is a script. Its calls, tools, budget and telemetry are all real."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from otel_trajectory.model.json_values import Json
from otel_trajectory.recording.model_call import ModelCall, model_call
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


LARGE = ScriptedModel("scripted-large", 3.0, 15.0, 0.02)
SMALL = ScriptedModel("scripted-small", 0.8, 4.0, 0.01)


@dataclass(frozen=True)
class Brief:
    """What the model is first sent."""

    task: str
    system_prompt: str | None
    tools: Sequence[Callable[..., Any]]
    history: Sequence[Json] = ()


class Overloaded(Exception):
    """What a provider raises when it has no capacity."""


@dataclass
class ToolRequest:
    """A tool call that the model has asked for."""

    tool: Callable[..., Any]
    arguments: dict[str, Any]
    call_id: str
    messages: list[Json]

    def execute(self) -> Any:
        """Call the tool, and add its result or its error to the conversation."""
        reply: Json = {"role": "tool", "tool_call_id": self.call_id}
        self.messages.append(reply)
        try:
            reply["content"] = result = self.tool(**self.arguments)
        except Exception as error:
            reply["content"] = str(error)
            raise
        return result


class ScriptedAgent:
    """Each method is one turn of the model, whose reply is given by the caller."""

    def __init__(self, run: Run, brief: Brief, model: ScriptedModel = LARGE) -> None:
        self.run, self.model, self._brief = run, model, brief
        self._messages: list[Json] = [*brief.history, {"role": "user", "content": brief.task}]

    def ask_for(self, tool: Callable[..., Any], thought: str | None = None, **arguments: Any) -> ToolRequest:
        request = ToolRequest(tool, arguments, f"call_{os.urandom(4).hex()}", self._messages)
        self._reply(thought, None, [{"id": request.call_id, "name": tool.__name__, "arguments": arguments}])
        return request

    def use(self, tool: Callable[..., Any], thought: str | None = None, **arguments: Any) -> Any:
        return self.ask_for(tool, thought, **arguments).execute()

    def tell(self, text: str) -> None:
        """Put text into the conversation, as an application does with what it has retrieved."""
        self._messages.append({"role": "system", "content": text})

    def say(self, message: str, thought: str | None = None) -> None:
        self._reply(thought, message, [])

    def answer(self, message: str, thought: str | None = None) -> str:
        self.say(message, thought)
        self.run.finish(message)
        return message

    def fail_overloaded(self) -> None:
        with self._call():
            time.sleep(self.model.seconds / 2)
            raise Overloaded("529: the model is overloaded")

    def _reply(self, thought: str | None, message: str | None, calls: list[dict[str, Any]]) -> None:
        self.run.check_budget()
        read, written = _TOOL_SCHEMA_TOKENS + _tokens(self._messages), _tokens([thought, message, calls])
        with self._call() as call:
            time.sleep(self.model.seconds)
            call.record(
                message=message,
                reasoning=thought,
                tool_calls=calls,
                input_tokens=read,
                output_tokens=written,
                cost_usd=(read * self.model.input_price + written * self.model.output_price) / 1e6,
            )
        self._messages.append({"role": "assistant", "content": message, "tool_calls": calls})

    def _call(self) -> ModelCall:
        return model_call(
            self.model.name,
            provider="scripted",
            messages=list(self._messages),
            system_prompt=self._brief.system_prompt,
            tools=self._brief.tools,
        )


def _tokens(content: object) -> int:
    return len(str(content)) // _CHARACTERS_PER_TOKEN
