"""Exact percentiles of millions of numbers, which SQLite gives as one text, with few of them sorted.

A random sample brackets each percentile, and one pass keeps what lies in the brackets.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random

import msgspec

_SAMPLE_SIZE = 20_000
_SAMPLE_MARGIN = 300  # over four standard deviations of a rank in the sample
_PIECE_LENGTH = 50_000  # whose numbers stay in the processor's cache


def median_and_p95(joined: str) -> tuple[int, int]:
    """Those of whole numbers that commas separate, by nearest rank."""
    count = joined.count(",") + 1
    ranks = [math.ceil(count * share / 100) - 1 for share in (50, 95)]
    found = []
    if count > 2 * _SAMPLE_SIZE:
        sample = _sorted_sample(joined, _SAMPLE_SIZE / count)
        places = [rank * len(sample) // count for rank in ranks]
        brackets = [(sample[place - _SAMPLE_MARGIN], sample[place + _SAMPLE_MARGIN]) for place in places]
        found = _at_ranks(joined, ranks, brackets)
    if len(found) < len(ranks):
        numbers = sorted(number for piece in _pieces(joined) for number in piece)
        found = [numbers[rank] for rank in ranks]
    return found[0], found[1]


def _sorted_sample(joined: str, share: float) -> list[int]:
    choices = Random(0).choices
    samples = (choices(piece, k=math.ceil(len(piece) * share)) for piece in _pieces(joined))
    return sorted(number for sample in samples for number in sample)


def _at_ranks(joined: str, ranks: list[int], brackets: list[tuple[int, int]]) -> list[int]:
    """The number at each of these rising ranks, unless it lies outside its bracket."""
    offsets, kept = ranks.copy(), [list[int]() for _ in ranks]
    for numbers in _pieces(joined):
        count = len(numbers)
        for place, (low, high) in enumerate(brackets):
            numbers = [number for number in numbers if number >= low]
            offsets[place] -= count - len(numbers)
            kept[place] += [number for number in numbers if number <= high]
    return [sorted(near)[at] for near, at in zip(kept, offsets, strict=True) if 0 <= at < len(near)]


def _pieces(joined: str) -> Iterator[list[int]]:
    start = 0
    while (end := joined.find(",", start + _PIECE_LENGTH)) >= 0:
        yield msgspec.json.decode(f"[{joined[start:end]}]")
        start = end + 1
    yield msgspec.json.decode(f"[{joined[start:]}]")
