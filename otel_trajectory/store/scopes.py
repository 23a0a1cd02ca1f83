"""The instrumentation scopes whose telemetry looked like an agent's and yielded no run, for `doctor`."""

from __future__ import annotations

import time

from otel_trajectory.storage.database import Database

_NAME = "unread_scopes"
_KEPT, _KEPT_SECONDS = 50, 7 * 86_400


class UnreadScopes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def this_week(self) -> list[str]:
        noted = self._database.meta(_NAME) or {}
        return sorted(scope for scope, at in noted.items() if at > time.time() - _KEPT_SECONDS)

    def note(self, scope: str, *, is_read: bool) -> None:
        noted = self._database.meta(_NAME) or {}
        if noted.pop(scope, None) or not is_read:
            latest = [*noted.items(), *([] if is_read else [(scope, int(time.time()))])]
            self._database.set_meta(_NAME, dict(latest[-_KEPT:]))
