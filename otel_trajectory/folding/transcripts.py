"""Rebuilds whole prompts from stored ones, without copying the history that they share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from otel_trajectory.model.record import Message, Prompt, ToolDefinition

_MAX_NEW_MESSAGES = 4096


class Transcript(Struct, eq=False):
    """A whole prompt: the first `kept` messages of `base`, then `added`."""

    system: str | None
    tools: tuple[ToolDefinition, ...]
    added: tuple[Message, ...]
    opening: Message | None
    base: Transcript | None = None
    kept: int = 0
    is_whole: bool = True

    @property
    def length(self) -> int:
        return self.kept + len(self.added)

    def backwards(self) -> Iterator[Message]:
        part: Transcript | None = self
        length = self.length
        while part is not None:
            for position in range(length - part.kept - 1, -1, -1):
                yield part.added[position]
            length = part.kept
            part = part.base

    def messages(self, start: int = 0) -> list[Message]:
        if start >= self.kept:
            return list(self.added[start - self.kept :])
        return list(islice(self.backwards(), self.length - start))[::-1]

    def shared_with(self, other: Transcript) -> int:
        """How many leading messages both are known to have, from the way they are stored alone."""
        one, two, shared = self, other, min(self.length, other.length)
        # Merging two spans of one call copies a transcript, but not its parts.
        while not (one.added is two.added and one.base is two.base and one.kept == two.kept):
            if one.kept < two.kept:
                one, two = two, one
            if one.base is None:
                return 0
            one, shared = one.base, min(shared, one.kept)
        return shared

    def new_messages(self) -> tuple[Message | None, list[Message]]:
        """The model's own last message, and the messages that follow it."""
        following: list[Message] = []
        for message in self.backwards():
            if message.role == "assistant":
                return message, following[::-1]
            following.append(message)
            if len(following) == _MAX_NEW_MESSAGES:
                break
        return None, following[::-1]

    def continues(self, other: Transcript) -> bool:
        """Whether both prompts belong to one conversation."""
        return self.system == other.system and self.opening == other.opening


def transcript_of(prompt: Prompt, *, is_whole: bool = True) -> Transcript:
    opening = prompt.messages[0] if prompt.messages else None
    return Transcript(prompt.system, prompt.tools, prompt.messages, opening, None, 0, is_whole)


class Transcripts:
    """Resolves the prompts of one run against each other."""

    def __init__(self, prompts: Iterable[Prompt]) -> None:
        self._by_id: dict[str, Transcript] = {}
        extending: dict[str | None, list[Prompt]] = {}
        for prompt in prompts:
            if prompt.id is not None:
                extending.setdefault(prompt.extends, []).append(prompt)
        # Working outwards from the whole prompts never reaches a cycle, or a prompt whose base is lost.
        ready = extending.pop(None, [])
        while ready:
            prompt = ready.pop()
            if prompt.id is not None and prompt.id not in self._by_id:
                self._by_id[prompt.id] = self.of(prompt)
                ready += extending.pop(prompt.id, ())

    def of(self, prompt: Prompt) -> Transcript:
        if prompt.id in self._by_id:
            return self._by_id[prompt.id]
        if prompt.extends is None:
            return transcript_of(prompt)
        base = self._by_id.get(prompt.extends)
        if base is None or prompt.kept > base.length:
            return transcript_of(prompt, is_whole=False)
        system = base.system if prompt.system is None else prompt.system
        opening = base.opening if prompt.kept else next(iter(prompt.messages), None)
        return Transcript(
            system,
            prompt.tools or base.tools,
            prompt.messages,
            opening,
            _nearest_base(base, prompt.kept),
            prompt.kept,
        )


def _nearest_base(base: Transcript | None, kept: int) -> Transcript | None:
    """The nearest transcript that itself adds one of the first `kept` messages."""
    while kept and base is not None and base.kept >= kept:
        base = base.base
    return base if kept else None
