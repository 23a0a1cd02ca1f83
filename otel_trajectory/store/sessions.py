"""The browsers' sessions that were signed out, which every server of a store must turn away."""

from __future__ import annotations

import time

from otel_trajectory.storage.database import Database
from otel_trajectory.storage.tables import EndedSession


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def end(self, session_id: str, expires_at: int) -> None:
        database = self._database
        database.put(EndedSession(session_id, expires_at))
        database.delete(*(old for old in database.find(EndedSession) if old.expires_at < time.time()))

    def has_ended(self, session_id: str) -> bool:
        return bool(self._database.find(EndedSession, id=session_id))
