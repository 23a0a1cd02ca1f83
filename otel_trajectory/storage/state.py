"""Small JSON values kept beside the records: holds, the retention policy, work still to do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from otel_trajectory.storage.engine import Changes, Engine, slices

_KEYS_PER_QUERY = 1000

encode = msgspec.json.encode


class State:
    """A value is found by its kind and key. The store's own kinds keep several items under one key."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def get(self, kind: str, key: str) -> Any:
        """The value, or `None`."""
        return self.under(kind, [key]).get(key, {}).get("")

    def put(self, kind: str, key: str, value: Any) -> None:
        self._engine.write(Changes(entries={(kind, key, ""): encode(value)}))

    def delete(self, kind: str, key: str) -> None:
        self._engine.write(Changes(dropped_entries=[(kind, key, "")]))

    def items(self, kind: str) -> list[tuple[str, Any]]:
        """Every key of a kind with its value, in the order of the keys."""
        rows = self._engine.query("SELECT key, value FROM state WHERE kind = ? ORDER BY key", kind)
        return [(key, msgspec.json.decode(value)) for key, value in rows]

    def under(self, kind: str, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The items and values under each of these keys that has any."""
        found: dict[str, dict[str, Any]] = {}
        for some in slices(keys, _KEYS_PER_QUERY):
            rows = self._engine.query(
                "SELECT key, item, value FROM state WHERE kind = ? AND key IN ?", kind, some
            )
            for key, item, value in rows:
                found.setdefault(key, {})[item] = msgspec.json.decode(value)
        return found

    def key_pages(self, kind: str, size: int) -> Iterator[list[str]]:
        """The keys of a kind, a page at a time. Keys may be added and removed meanwhile."""
        last = ""
        sql = "SELECT DISTINCT key FROM state WHERE kind = ? AND key > ? ORDER BY key LIMIT ?"
        while keys := [key for (key,) in self._engine.query(sql, kind, last, size)]:
            yield keys
            if len(keys) < size:
                return
            last = keys[-1]
