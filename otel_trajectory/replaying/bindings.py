"""Which live value each recorded pseudonym stands for, with or without the key that made it."""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory.analysis.calls import leaves
from otel_trajectory.model.pseudonym import PSEUDONYM


class Bindings:
    """Under the recording's key, equal values have equal pseudonyms. Under another key, a recorded pseudonym
    is bound to the first live one that stands in its place, and from then on matches no other."""

    def __init__(self, key_id: str) -> None:
        self._live_key = key_id
        self._recorded_for: dict[str, str] = {}
        self._taken: set[str] = set()
        self._values: dict[str, str] = {}

    def translated(self, live: str) -> str:
        """Redacted live text, with the recorded pseudonyms for those that are bound."""
        return PSEUDONYM.sub(lambda token: self._recorded_for.get(token[0], token[0]), live)

    def is_open(self, live: str) -> bool:
        """Whether translated text has a pseudonym that may yet be bound."""
        return any(token["key_id"] == self._live_key for token in PSEUDONYM.finditer(live))

    def bind(self, live: str, recorded: str) -> bool:
        """Pair the pseudonyms of two texts that differ only in those, unless a binding forbids it."""
        new: dict[str, str] = {}
        for ours, theirs in zip(PSEUDONYM.finditer(live), PSEUDONYM.finditer(recorded), strict=False):
            if ours[0] == theirs[0]:
                continue
            is_free = ours["key_id"] == self._live_key != theirs["key_id"] and theirs[0] not in self._taken
            if not is_free or new.setdefault(ours[0], theirs[0]) != theirs[0]:
                return False
        if len(set(new.values())) < len(new):
            return False
        self._recorded_for |= new
        self._taken.update(new.values())
        return True

    def learn(self, raw: Any, redacted: Any) -> None:
        """Note the arguments that were redacted whole, to put them back where results repeat them."""
        if raw != redacted:
            raws, tokens = list(leaves(raw)), list(leaves(redacted))
            for (_, value), (_, token) in zip(raws, tokens, strict=True) if len(raws) == len(tokens) else ():
                if isinstance(value, str) and isinstance(token, str) and PSEUDONYM.fullmatch(token):
                    self._values.setdefault(self.translated(token), value)

    def revealed(self, value: Any) -> Any:
        """A copy of a recorded value, with the live values that the agent has shown it knows."""
        if isinstance(value, dict):
            return {self.revealed(key): self.revealed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.revealed(item) for item in value]
        return PSEUDONYM.sub(self._value_of, value) if self._values and isinstance(value, str) else value

    def _value_of(self, token: re.Match[str]) -> str:
        return self._values.get(token[0], token[0])
