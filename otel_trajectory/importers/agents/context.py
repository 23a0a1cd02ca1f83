"""The messages that an agent's model is sent, as prompts that each state only what they add."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

import msgspec

from otel_trajectory.model.record import Message, Prompt, ToolDefinition

# How much of a conversation each run repeats. With no limit, a store would grow as the square of a session.
EARLIER_RUNS = 8
MAX_HISTORY_BYTES = 256 * 1024
LEFT_OUT = (
    "missing_history",
    "The model was also sent older turns, which are only in the earlier runs of this conversation.",
)


class Context:
    """One agent's conversation. Its memory is bounded, however long that grows."""

    def __init__(self) -> None:
        self.system: str | None = None
        self.tools: tuple[ToolDefinition, ...] = ()
        self.is_whole = True
        self._history: deque[tuple[int, int, Message]] = deque()  # each with its run's number and its size
        self._size = self._run_number = self._length = 0
        self._base: Prompt | None = None  # the last prompt, with its whole system prompt and tools
        self._unsent: list[Message] = []

    def add(self, message: Message) -> None:
        self._unsent.append(message)
        self._history.append((self._run_number, size := len(msgspec.json.encode(message)), message))
        self._size += size
        while self._size > MAX_HISTORY_BYTES:
            self._forget_oldest()

    def replace(self, messages: Iterable[Message], kept: int = 0) -> None:
        """Go on from these messages, after the first `kept` of the last prompt."""
        self._history.clear()
        self._unsent, self._size, self._length, self.is_whole = [], 0, kept, True
        for message in messages:
            self.add(message)

    def begin_run(self) -> None:
        """The next prompt is whole, because nothing may be shared between runs."""
        self._run_number += 1
        while self._history and self._history[0][0] < self._run_number - EARLIER_RUNS:
            self._forget_oldest()
        self._base, self._length, self._unsent = None, 0, [message for *_, message in self._history]

    def prompt(self, prompt_id: str) -> Prompt:
        """What the model is sent now."""
        base, messages = self._base or Prompt(), tuple(self._unsent)
        system = None if self.system == base.system else self.system
        tools = () if self.tools == base.tools else self.tools
        prompt = Prompt(system, tools, messages, prompt_id, base.id, self._length)
        self._base, self._unsent = Prompt(self.system, self.tools, id=prompt_id), []
        self._length += len(messages)
        return prompt

    def _forget_oldest(self) -> None:
        self._size -= self._history.popleft()[1]
        self.is_whole = False
