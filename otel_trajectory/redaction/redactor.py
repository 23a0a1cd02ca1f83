"""The redactor, which all telemetry passes before it is stored or sent.

The modules that load RE2 and the rules are imported on first use, which keeps them out of a host's start-up.
"""

from __future__ import annotations

import copy
import functools
import re
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.record import PSEUDONYM, Record
from otel_trajectory.model.span import Batch
from otel_trajectory.redaction.policy import ToolFieldFilter
from otel_trajectory.redaction.presidio import PresidioDetector
from otel_trajectory.redaction.pseudonyms import Pseudonyms
from otel_trajectory.redaction.stored_forms import StoredForm, stored_forms
from otel_trajectory.settings import Settings

if TYPE_CHECKING:
    from otel_trajectory.redaction.scanner import Detector
    from otel_trajectory.redaction.values import RedactionPolicy

MAX_RUN_ID_LENGTH = 200
_MAX_VALUES_IN_AN_ID = 3
_LONG_NUMBER = re.compile(r"[\d +().-]{10,}")
_RUN_DIGEST = re.compile(r"run-[0-9a-f]{24}")


class Redactor:
    """Replaces secrets and personal data with pseudonyms. Redacting a result again changes nothing.

    It is safe to share between threads and never changes its input.
    """

    def __init__(self, key: bytes, settings: Settings) -> None:
        self._key = key
        self._settings = settings
        self._pseudonyms = Pseudonyms(key)
        self._tool_fields = ToolFieldFilter(settings.drop_tool_fields) if settings.drop_tool_fields else None
        self._patterns: list[Detector] = []
        named = (*settings.detectors, *settings.slow_detectors)
        self._detectors: list[Detector] = [
            PresidioDetector() if each == "presidio" else each for each in named
        ]
        if not all(map(callable, self._detectors)):
            raise ConfigurationError(
                "A detector is presidio, a function of a text, or its name as module:function"
            )
        if settings.redact_patterns:
            from otel_trajectory.redaction.scanner import pattern_detector

            self._patterns = [pattern_detector(*entry) for entry in settings.redact_patterns.items()]
        self._stored_run_id = functools.lru_cache(maxsize=4096)(self._run_id_or_digest)
        self.key_id = self._pseudonyms.key_id
        self.content_on_spans = settings.keep_content and not settings.slow_detectors
        """If false, content must go to the writer alone, and not be redacted on the agent's thread."""

    @functools.cached_property
    def without_slow_detectors(self) -> Redactor:
        """This redactor without its slow detectors, for names that are needed on the agent's thread."""
        if not self._settings.slow_detectors:
            return self
        return Redactor(self._key, replace(self._settings, slow_detectors=()))

    def in_run(self, run_id: str | None, trace_id: str | None = None) -> Redactor:
        """This redactor for the content of one run, which either id may identify.

        A value that it finds under a sensitive name is replaced wherever it stands in that run from then on.
        `records` and `batch` do this unasked.
        """
        redactor = copy.copy(self)
        redactor._policy = self._policy.in_run(run_id, trace_id)
        return redactor

    def text(self, text: str) -> str:
        redacted: str = self._policy.content.whole(text)
        return redacted

    def value(self, value: Any) -> Any:
        """Redact a JSON value, keys included."""
        return self._policy.content.whole(value)

    def arguments(self, tool_name: str | None, value: Any) -> Any:
        """Redact a tool's arguments or its result, after applying `drop_tool_fields`."""
        return self.value(self._tool_fields.drop(tool_name, value) if self._tool_fields else value)

    def run_id(self, run_id: str) -> str:
        """The id itself or, if it is sensitive or unfit to travel in a header, its digest."""
        return self._stored_run_id(run_id)

    def run_id_forms(self, run_id: str) -> list[str]:
        """What the id may be stored as: `run_id`'s answer first, and then digests that earlier rules gave it.

        They took more numbers for phones and cards, and every `user@host` for an email address.
        """
        from otel_trajectory.redaction.rules.personal import ONCE_SENSITIVE

        pieces = ONCE_SENSITIVE.split(run_id[:MAX_RUN_ID_LENGTH], maxsplit=_MAX_VALUES_IN_AN_ID)
        choices = [
            (piece, self._pseudonyms.pseudonym("email" if "@" in piece else _number_kind(piece), piece))
            if index % 2
            else (piece,)
            for index, piece in enumerate(pieces)
        ]
        earlier = (
            self.without_slow_detectors.text("".join(each)) for each in islice(product(*choices), 1, None)
        )
        return [self.run_id(run_id), *(self._run_digest(each) for each in earlier)]

    def records(self, records: list[Record]) -> list[Record]:
        """The records as they may be stored. Each can be encoded as JSON, and lists its pseudonyms."""
        from otel_trajectory.redaction.records import redact_records

        return redact_records(records, self._policy)

    def batch(self, batch: Batch) -> Batch:
        """The spans and log records, in the same order, as they may leave this process."""
        from otel_trajectory.redaction.spans import redact_batch

        return redact_batch(batch, self._policy)

    def stored_forms(self, value: str) -> list[StoredForm]:
        """The forms in which a store may hold the value. A run holds it if it has every part of any one form.

        The first form has one part, the whole value: as each kind of pseudonym, a phone number with and
        without its country code, and a date in other layouts. The others are a name or an address in parts.
        """
        return stored_forms(value, self._pseudonyms, self.text)

    def digests(self, value: str) -> set[str]:
        """The digest that the value, just as it is written, would have as each kind."""
        return self._pseudonyms.digests(value)

    def attribute_forms(self, name: str, value: str) -> set[str]:
        """What a run's attribute may be stored as, since stored runs were redacted under other rules too."""
        [redacted] = self.value({name: value}).values()
        kinds = ("phone", "card") if _LONG_NUMBER.fullmatch(value) else ("email",) if "@" in value else ()
        return {value, redacted, *(self._pseudonyms.pseudonym(kind, value) for kind in kinds)}

    @functools.cached_property
    def _policy(self) -> RedactionPolicy:
        from otel_trajectory.redaction.values import RedactionPolicy, ValueRedactor

        settings = self._settings
        redactor = functools.partial(ValueRedactor, self._pseudonyms, settings.redact_allow)
        content = redactor(self._patterns)
        if self._detectors:
            content = redactor(self._patterns + self._detectors, for_code_names=content)
        return RedactionPolicy(
            content, redactor(), self.run_id, self._tool_fields, settings.keep_content, self.key_id
        )

    def _run_id_or_digest(self, run_id: str) -> str:
        if _RUN_DIGEST.fullmatch(run_id):
            return run_id
        redacted = self.without_slow_detectors.text(run_id)
        if PSEUDONYM.search(redacted):
            run_id = redacted  # so that it agrees with the same id redacted on its way here
        elif redacted == run_id and len(run_id) <= MAX_RUN_ID_LENGTH and run_id.isprintable():
            return run_id
        return self._run_digest(run_id)

    def _run_digest(self, run_id: str) -> str:
        return "run-" + self._pseudonyms.digest(run_id, 12)


def _number_kind(number: str) -> str:
    return "card" if re.fullmatch(r"[2-6]\d{12,}", number) else "phone"
