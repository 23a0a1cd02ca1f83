"""The one redactor. Nothing is stored or sent without passing it."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.policy import RedactionPolicy, ToolFields
from otel_trajectory.redaction.pseudonyms import Pseudonyms

if TYPE_CHECKING:
    from collections.abc import Sequence

    from otel_trajectory.model.record import Record
    from otel_trajectory.model.span import Batch
    from otel_trajectory.redaction.scanner import Detector
    from otel_trajectory.redaction.values import Cleaner
    from otel_trajectory.settings import Settings

MAX_RUN_ID_LENGTH = 200
_RUN_DIGEST = re.compile(r"run-[0-9a-f]{24}")


class Redactor:
    """Replaces secrets and personal data with pseudonyms. Redacting a result again changes nothing.

    It is safe to share between threads and never changes what it is given. RE2 is loaded on first use.
    """

    def __init__(self, key: bytes, settings: Settings) -> None:
        self._key = key
        self._settings = settings
        self._pseudonyms = Pseudonyms(key)
        self._tool_fields = ToolFields(settings.drop_tool_fields) if settings.drop_tool_fields else None
        self._patterns: list[Detector] = []
        self._detectors: list[Detector] = [*settings.detectors, *settings.slow_detectors]
        if not all(map(callable, self._detectors)):
            raise ConfigurationError("A detector is a function of a text, or its name as module:function")
        if settings.redact_patterns:
            from otel_trajectory.redaction.scanner import pattern_detectors

            self._patterns = pattern_detectors(settings.redact_patterns)
        self._stored_run_id = functools.lru_cache(maxsize=4096)(self._run_id_or_digest)
        self.key_id = self._pseudonyms.key_id
        self.content_on_spans = settings.keep_content and not settings.slow_detectors
        """If false, content must go to the writer alone, and not be redacted on the agent's thread."""

    @functools.cached_property
    def quick(self) -> Redactor:
        """This redactor without its slow detectors, for names that are needed on the agent's thread."""
        if not self._settings.slow_detectors:
            return self
        return Redactor(self._key, replace(self._settings, slow_detectors=()))

    def text(self, text: str) -> str:
        return self._content.text(text)

    def value(self, value: Any) -> Any:
        """Redact a JSON value, keys included."""
        return self._content.value(value)

    def arguments(self, tool_name: str | None, value: Any) -> Any:
        """Redact a tool's arguments or its result, after applying `drop_tool_fields`."""
        return self.value(self._tool_fields.drop(tool_name, value) if self._tool_fields else value)

    def run_id(self, run_id: str) -> str:
        """The id itself or, if it is sensitive or unfit to travel in a header, its digest."""
        return self._stored_run_id(run_id)

    def records(self, records: list[Record]) -> list[Record]:
        """The records as they may be stored. Each can be encoded as JSON, and notes its pseudonyms."""
        from otel_trajectory.redaction.records import redact_record

        return redact_record(records, self._policy)

    def batch(self, batch: Batch) -> Batch:
        """The spans and log records, in the same order, as they may leave this process."""
        from otel_trajectory.redaction.spans import redact_batch

        return redact_batch(batch, self._policy)

    def digests(self, value: str) -> set[str]:
        """The digests in every pseudonym that this value may have been given, whatever it was taken for."""
        return self._pseudonyms.digests(value)

    @functools.cached_property
    def _policy(self) -> RedactionPolicy:
        identifiers, keep_content = self._cleaner(()), self._settings.keep_content
        return RedactionPolicy(self._content, identifiers, self.run_id, self._tool_fields, keep_content)

    @functools.cached_property
    def _content(self) -> Cleaner:
        by_patterns = self._cleaner(self._patterns)
        return (
            self._cleaner(self._patterns + self._detectors, by_patterns) if self._detectors else by_patterns
        )

    def _cleaner(self, detectors: Sequence[Detector], for_code_names: Cleaner | None = None) -> Cleaner:
        from otel_trajectory.redaction.pseudonyms import Replacer
        from otel_trajectory.redaction.values import Cleaner

        return Cleaner(Replacer(self._pseudonyms, detectors, self._settings.redact_allow), for_code_names)

    def _run_id_or_digest(self, run_id: str) -> str:
        if _RUN_DIGEST.fullmatch(run_id):
            return run_id
        redacted = self.quick.text(run_id)
        if PSEUDONYM.search(redacted):
            run_id = redacted  # so that it agrees with the same id redacted on its way here
        elif redacted == run_id and len(run_id) <= MAX_RUN_ID_LENGTH and run_id.isprintable():
            return run_id
        return "run-" + self._pseudonyms.digest(run_id, 12)
