"""Line up two sequences, keeping their order."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

Keys = Sequence[Hashable | None]

# The table of a longest common subsequence is quadratic, so longer sequences go through a window.
_WINDOW = 8192


def align(levels: Sequence[tuple[Keys, Keys]], a: range, b: range) -> Iterator[tuple[int | None, int | None]]:
    """Each position of `a` and of `b` once, in order, paired with its counterpart or with `None`.

    Each level gives both sides' keys. Equal keys are paired, and what lies between those pairs goes on to
    the next level. An item whose key is `None` sits that level out.
    """
    if not (levels and a and b):
        yield from ((i, None) for i in a)
        yield from ((None, j) for j in b)
        return
    (keys_a, keys_b), later = levels[0], levels[1:]
    taking_a = [i for i in a if keys_a[i] is not None]
    taking_b = [j for j in b if keys_b[j] is not None]
    next_i, next_j = a.start, b.start
    for x, y in _common([keys_a[i] for i in taking_a], [keys_b[j] for j in taking_b]):
        i, j = taking_a[x], taking_b[y]
        if i > next_i or j > next_j:
            yield from align(later, range(next_i, i), range(next_j, j))
        yield i, j
        next_i, next_j = i + 1, j + 1
    yield from align(later, range(next_i, a.stop), range(next_j, b.stop))


def _common(a: Keys, b: Keys) -> Iterator[tuple[int, int]]:
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            yield i, j
            i, j = i + 1, j + 1
            continue
        pairs = _longest_common(a[i : i + _WINDOW], b[j : j + _WINDOW])
        if max(len(a) - i, len(b) - j) <= _WINDOW:
            yield from ((i + x, j + y) for x, y in pairs)
            return
        # Pairs near the window's far edge were chosen without sight of what follows.
        sure = [(x, y) for x, y in pairs if max(x, y) < _WINDOW // 2]
        yield from ((i + x, j + y) for x, y in sure)
        x, y = pairs[len(sure)] if len(sure) < len(pairs) else (_WINDOW // 2, _WINDOW // 2)
        i, j = i + x, j + y


def _longest_common(a: Keys, b: Keys) -> list[tuple[int, int]]:
    """The earliest longest common subsequence, with a whole row of the table in one integer.

    `difflib` takes seconds on runs that repeat a few calls thousands of times. The table is built from the
    ends backwards: a set bit in `rows[i]` says that `a[i:]` loses nothing by skipping that item of `b`.
    """
    places: dict[Hashable, int] = {}
    for bit, key in enumerate(reversed(b)):
        places[key] = places.get(key, 0) | 1 << bit
    row = full = (1 << len(b)) - 1
    rows = []
    for key in reversed(a):
        if matched := row & places.get(key, 0):
            row = ((row + matched) | (row - matched)) & full
        rows.append(row)
    rows.reverse()
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[i] >> (len(b) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return pairs
