"""Groups the one-sentence causes of failures by their words, and names each group."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from otel_trajectory.model.record import PSEUDONYM

_MIN_SIMILARITY = 0.12  # the mean cosine between a cause and the others of its class
_PASSES = 4
_STEM = 5
_MAX_NAME_LENGTH = 100
# Chinese, Japanese and Korean are read as overlapping pairs of characters.
_TERM = re.compile(r"(?=([\u3040-\u9fff\uac00-\ud7af]{2}))|([^\W\d_\u3040-\u9fff\uac00-\ud7af]{2,})")
_PARTICULAR = re.compile(rf"{PSEUDONYM.pattern}|\S*\d\S*")
_COMMON = re.compile(
    "agents?|assistant|model|the|an|its?|they|them|their|this|that|these|those|and|or|but|so|then|than|as|of|"
    "to|in|on|at|by|for|from|with|into|is|was|were|be|been|had|has|have|did|does|which|what|when|not"
)

_Vector = dict[str, float]


def assign_classes(causes: Sequence[str], classes: Mapping[str, Sequence[str]]) -> list[str | None]:
    """The class of each cause: one of `classes`, a new one that two or more causes share, or `None`.

    `classes` has some causes of each existing class. They never move, so classes are stable as runs arrive.
    """
    fixed = [(name, cause) for name, members in classes.items() for cause in members]
    texts = [*causes, *(cause for _, cause in fixed)]
    counts = Counter(term for text in texts for term in set(_terms(text)))
    vectors = [_vector(text, counts, len(texts)) for text in texts]
    groups = _Groups()
    for (name, _), vector in zip(fixed, vectors[len(causes) :], strict=True):
        groups.add(name, vector, 1)
    places: list[str | int | None] = [None] * len(causes)
    for turn in range(_PASSES):
        for number, vector in enumerate(vectors[: len(causes)]):
            if (place := places[number]) is not None:
                groups.add(place, vector, -1)
            nearest = groups.nearest(vector)
            places[number] = place = turn * len(causes) + number if nearest is None else nearest
            groups.add(place, vector, 1)
    members: dict[str | int | None, list[int]] = defaultdict(list)
    for number, place in enumerate(places):
        members[place].append(number)
    names: dict[str | int | None, str] = {name: name for name in classes}
    for place, numbers in members.items():
        if isinstance(place, int) and len(numbers) > 1:
            central = max(numbers, key=lambda number: groups.similarities(vectors[number]).get(place, 0))
            names[place] = _name(causes[central], Counter(w for text in texts for w in set(_words(text))))
    return [names.get(place) for place in places]


class _Groups:
    """The sum of each group's vectors, by term, so that a cause meets only the groups that share one."""

    def __init__(self) -> None:
        self._weights: dict[str, dict[str | int, float]] = defaultdict(lambda: defaultdict(float))
        self._sizes: Counter[str | int] = Counter()

    def add(self, group: str | int, vector: _Vector, sign: int) -> None:
        self._sizes[group] += sign
        for term, weight in vector.items():
            self._weights[term][group] += sign * weight
            if self._weights[term][group] < 1e-9:
                del self._weights[term][group]

    def similarities(self, vector: _Vector) -> dict[str | int, float]:
        totals: dict[str | int, float] = defaultdict(float)
        for term, weight in vector.items():
            for group, summed in self._weights[term].items():
                totals[group] += weight * summed / self._sizes[group]
        return totals

    def nearest(self, vector: _Vector) -> str | int | None:
        """The best group that is similar enough. Size counts a little, or there would be many pairs."""
        similar = {g: s for g, s in self.similarities(vector).items() if s >= _MIN_SIMILARITY}
        return max(similar, key=lambda group: similar[group] * self._sizes[group] ** 0.25, default=None)


def _words(text: str) -> list[str]:
    return [pair or word for pair, word in _TERM.findall(_PARTICULAR.sub(" ", text).casefold())]


def _terms(text: str) -> list[str]:
    return [word[:_STEM] for word in _words(text) if not _COMMON.fullmatch(word)]


def _vector(text: str, counts: Counter[str], total: int) -> _Vector:
    """TF-IDF, of unit length."""
    weights = {term: math.log((1 + total) / (1 + counts[term])) + 1 for term in _terms(text)}
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


def _name(cause: str, counts: Counter[str]) -> str:
    """A cause as the name of its class. Other runs keep the name, so it must lose this one's details."""

    def is_particular(position: int, word: str) -> bool:
        may_be_a_name = not word.isascii() or (word[0].isupper() and position > 0) or "@" in word
        is_rare = any(counts[part] < 2 for part in _words(word))
        return bool(_PARTICULAR.search(word)) or (may_be_a_name and is_rare)

    words = ["…" if is_particular(n, word) else word for n, word in enumerate(cause.split())]
    name = re.sub("…( …)+", "…", " ".join(words)).rstrip(".。")
    return name if len(name) <= _MAX_NAME_LENGTH else name[:_MAX_NAME_LENGTH].rpartition(" ")[0] + "…"
