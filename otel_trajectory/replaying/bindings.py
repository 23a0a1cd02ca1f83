"""Translation between the live values of a replay and the pseudonyms of its recording."""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory.model.json_values import leaves
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.fake_values import FakeValues, map_leaves

_MAX_PLAIN_VALUES = 4  # in one call, which bounds the search for them


def without_kinds(text: str) -> str:
    """One value may have pseudonyms of several kinds, so only the key and the digest identify it."""
    return PSEUDONYM.sub(lambda token: f"[x:{token['key_id']}:{token['digest']}]", text)


class PseudonymBindings:
    """Pairs live values with recorded pseudonyms.

    Under the recording's key, equal values have equal pseudonyms. Under another key, a recorded pseudonym is
    bound to the first live one that stands in its place, and from then on matches no other.
    """

    def __init__(self, redactor: Redactor, said: str) -> None:
        """`said` is what the user said in the recording."""
        self.fakes = FakeValues()
        self._redactor, self._said = redactor, said
        self._recorded_for: dict[str, str] = {}
        self._taken: set[str] = set()
        self._values: dict[str, str] = {}

    def redacted(self, value: Any, tool: str | None = None) -> Any:
        """A live value as the recording would hold it. `tool` is the one whose arguments it is."""
        value = self.fakes.mapped_back(value)
        return self._redactor.value(value) if tool is None else self._redactor.arguments(tool, value)

    def revealed(self, value: Any) -> Any:
        """A copy of a recorded value, with the live values that the agent has shown, and else fake ones."""
        return map_leaves(value, self._leaf_revealed)

    def without_fakes(self, value: Any) -> Any:
        """A redacted value, with the recorded pseudonym for each fake value and for its pseudonym."""
        recorded = {d: token for fake, token in self.fakes.given() for d in self._digests(fake)}

        def original(token: re.Match[str]) -> str:
            return f"[{token['kind']}:{recorded.get(token['digest'], token[0]).partition(':')[2]}"

        def restored(leaf: Any) -> Any:
            return PSEUDONYM.sub(original, leaf) if isinstance(leaf, str) else leaf

        return self.fakes.mapped_back(map_leaves(value, restored))

    def translated(self, live: str) -> str:
        """Redacted live text, with the recorded pseudonyms for those that are bound."""
        return PSEUDONYM.sub(lambda token: self._recorded_for.get(token[0], token[0]), live)

    def has_unbound(self, live: str) -> bool:
        """Whether translated text has a pseudonym that may yet be bound."""
        return any(token["key_id"] == self._redactor.key_id for token in PSEUDONYM.finditer(live))

    def bind(self, live: str, recorded: str) -> bool:
        """Pair the pseudonyms of two texts that differ only in those, unless a binding forbids it."""
        new: dict[str, str] = {}
        for ours, theirs in zip(PSEUDONYM.finditer(live), PSEUDONYM.finditer(recorded), strict=False):
            if ours[0] == theirs[0]:
                continue
            is_foreign = ours["key_id"] == self._redactor.key_id != theirs["key_id"]
            if not is_foreign or theirs[0] in self._taken or new.setdefault(ours[0], theirs[0]) != theirs[0]:
                return False
        if len(set(new.values())) < len(new):
            return False
        self._recorded_for |= new
        self._taken.update(new.values())
        return True

    def bind_plain(self, live: str, recorded: str) -> bool:
        """Pair recorded pseudonyms with the plain text in their places, if that is all that differs.

        A name is replaced only once a run has shown it to be one, so the task may still hold it.
        """
        tokens = [token for token in PSEUDONYM.finditer(recorded) if token[0] not in live]
        if not 0 < len(tokens) <= _MAX_PLAIN_VALUES:
            return False
        edges = [0, *(edge for token in tokens for edge in token.span()), len(recorded)]
        around = (
            re.escape(recorded[start:stop]) for start, stop in zip(edges[::2], edges[1::2], strict=True)
        )
        if (found := re.fullmatch(r'([^"]{1,60}?)'.join(around), live)) is None:
            return False
        pairs = list(zip(tokens, found.groups(), strict=True))
        if not all(self._may_stand_for(token, value) for token, value in pairs):
            return False
        self._values |= {token[0]: value for token, value in pairs}
        return True

    def learn(self, raw: Any, redacted: Any) -> None:
        """Note the arguments that were redacted whole, to put them back where results repeat them."""
        if raw != redacted:
            raws, tokens = list(leaves(raw)), list(leaves(redacted))
            for (_, value), (_, token) in zip(raws, tokens, strict=True) if len(raws) == len(tokens) else ():
                if isinstance(value, str) and isinstance(token, str) and PSEUDONYM.fullmatch(token):
                    self._values.setdefault(self.translated(token), value)

    def _may_stand_for(self, token: re.Match[str], value: str) -> bool:
        if token["key_id"] == self._redactor.key_id:
            return token["digest"] in self._digests(value)
        return value in self._said and self._values.get(token[0], value) == value

    def _digests(self, value: str) -> frozenset[str]:
        return self._redactor.stored_forms(value)[0][0].digests

    def _leaf_revealed(self, leaf: Any) -> Any:
        if not isinstance(leaf, str) or "[" not in leaf:
            return leaf
        return self.fakes.in_text(PSEUDONYM.sub(lambda token: self._values.get(token[0], token[0]), leaf))
