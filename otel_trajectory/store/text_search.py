"""`--search`: the words and quoted phrases that a person types, and where a run holds them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.tables import Chunk
from otel_trajectory.store.search import Occurrence, Prefilter, ValueSearch

if TYPE_CHECKING:
    from otel_trajectory.redaction.redactor import Redactor

MAX_TERMS = 32
_TERM = re.compile(r'(?<!\S)["“”]([^"“”]+)["“”](?!\S)|(\S+)')
# A phone or card number, whose groups would each be found in countless other numbers.
_ONE_NUMBER = re.compile(r"[+(][\d ()-]{8,}|\d{2,5}(?: \d{2,7}){2,5}")
_MIN_ID_PREFIX = 4  # anything shorter begins many ids by chance
_CONTEXT = 60


class Excerpt(NamedTuple):
    """The text that matched, with some of what stands around it."""

    before: str
    match: str
    after: str


class TextSearch:
    """Finds runs that hold every word, anywhere and in any order. What is in quotes must stand whole."""

    def __init__(self, redactor: Redactor, text: str) -> None:
        terms = [(quoted.strip() or word, bool(quoted)) for quoted, word in _TERM.findall(text)]
        whole = " ".join(term for term, _ in terms)
        self.id_prefix = whole if len(whole) >= _MIN_ID_PREFIX else None
        self.ways: list[list[ValueSearch]] = []
        """A run matches if it holds every value of any of these."""
        # A name or a phone number is one value, whose pseudonym none of its words would find.
        if len(terms) > 1 and not any(quoted for _, quoted in terms):
            self.ways.append([ValueSearch(redactor, whole, whole_words=False)])
        if len(terms) > MAX_TERMS and not self.ways:
            raise TrajectoryError(f"A search with quotes can have at most {MAX_TERMS} terms")
        if len(terms) <= MAX_TERMS and whole.strip() and not (self.ways and _ONE_NUMBER.fullmatch(whole)):
            self.ways.append([ValueSearch(redactor, term, whole_words=q) for term, q in terms if term])
        self._prefilter = Prefilter(value for values in self.ways for value in values)

    def find(self, run_id: str, chunks: list[Chunk]) -> tuple[bool, Excerpt | None] | None:
        """If the run matches: whether as whole words, and an excerpt unless it was by the start of its id."""
        if self.id_prefix and run_id.lower().startswith(self.id_prefix.lower()):
            return True, None
        records = [(json, self._prefilter.likely_in(json)) for json in map(json_of, chunks)]
        found = [occurrences for terms in self.ways if (occurrences := _each_in(terms, records))]
        if not found:
            return None
        best = max(found, key=lambda occurrences: all(each.is_whole for each in occurrences))
        return all(each.is_whole for each in best), _excerpt(best[0])


def _each_in(terms: list[ValueSearch], records: list[tuple[bytes, set[ValueSearch]]]) -> list[Occurrence]:
    """The best occurrence of each term, or none at all if one is missing."""
    likely = [[json for json, values in records if term in values] for term in terms]
    if not all(likely):
        return []
    found = []
    for term, its_records in zip(terms, likely, strict=True):
        best = None
        for occurrence in (each for some in its_records for each in term.occurrences(some)):
            best = occurrence if best is None or occurrence.is_whole else best
            if best.is_whole:
                break
        if best is None:
            return []
        found.append(best)
    return found


def _excerpt(occurrence: Occurrence) -> Excerpt:
    text, start, end, _ = occurrence
    before = "…" * (start > _CONTEXT) + text[max(start - _CONTEXT, 0) : start]
    after = text[end : end + 2 * _CONTEXT] + "…" * (len(text) > end + 2 * _CONTEXT)
    return Excerpt(before, text[start:end][: 4 * _CONTEXT], after)
