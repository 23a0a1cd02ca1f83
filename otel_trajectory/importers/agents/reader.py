"""What the readers of agents' line-by-line files have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from otel_trajectory.dialects.values import count
from otel_trajectory.importers.agents.session import Session
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.record import Tokens
from otel_trajectory.model.span import Batch


class SessionReader(ABC):
    """Reads one agent's file, an entry at a time. Its sessions write to `out`."""

    form: ClassVar[str]
    agent: ClassVar[str]

    def __init__(self, out: Batch) -> None:
        self.out = out
        self.main = Session(self.out, self.agent, None)
        self._sub_agents: dict[str, Session] = {}

    @staticmethod
    @abstractmethod
    def recognises(entry: Json) -> bool:
        """Whether an entry near the start of a file shows it to be this agent's."""

    @abstractmethod
    def read(self, entry: Json) -> None:
        """Read an entry. One of an unknown type, or with unexpected values, is passed over."""

    def close(self) -> None:
        for session in (self.main, *self._sub_agents.values()):
            session.close()
        self._sub_agents = {}

    def begin(self, conversation_id: str | None, sub_agent_id: str | None = None) -> Session:
        """Start on another transcript, since several may be given end to end."""
        self.close()
        self.main = Session(self.out, self.agent, conversation_id, sub_agent_id)
        return self.main

    def sub_agent(self, sub_agent_id: str) -> Session:
        """The session of a sub-agent whose entries are among its caller's."""
        if sub_agent_id not in self._sub_agents:
            self._sub_agents[sub_agent_id] = Session(
                self.out, self.agent, self.main.conversation_id, sub_agent_id
            )
        return self._sub_agents[sub_agent_id]

    def sessions(self) -> Iterable[Session]:
        return self.main, *self._sub_agents.values()


def tokens_named(usage: Json, *names: str) -> Tokens | None:
    """The counts under the given names for input, output, cache reads, cache writes and reasoning."""
    given, produced, *parts = (count(usage.get(name)) for name in names)
    cached, written, reasoning = (part or 0 for part in parts)
    return None if given is None and produced is None else Tokens(given, produced, cached, written, reasoning)
