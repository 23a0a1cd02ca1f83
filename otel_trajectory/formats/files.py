"""Files in any form that we read, as a stream of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.chat_messages import is_message
from otel_trajectory.formats.containers import LARGEST_PIECE, TOO_LARGE, Unpacked, binary_pieces
from otel_trajectory.formats.forms import KNOWN_FORMS, is_lone_message, recognise
from otel_trajectory.formats.found import NOT_JSON, UNKNOWN_FORM, Damage, Found, Piece
from otel_trajectory.formats.json_stream import JsonStream
from otel_trajectory.model.span import Batch

GIVE_UP_AFTER = 1000
"""A file is not telemetry if it opens with this many pieces that cannot be read."""


def read_file(source: str | Path | BinaryIO) -> Iterator[Batch]:
    """The telemetry in a file or a binary stream, a piece at a time.

    What had to be left out is in `Batch.rejected`, with its line. Raises `FormatError` if nothing in the
    file can be read.
    """
    if isinstance(source, str | Path):
        with Path(source).open("rb") as stream:
            yield from (found.batch for found in read_stream(stream.read, Path(source)))
    else:
        yield from (found.batch for found in read_stream(source.read, None))


def read_stream(read: Callable[[int], bytes], path: Path | None) -> Iterator[Found]:
    """As `read_file`, with what else is known of each piece. `path` is where to find files it refers to."""
    outcomes = _outcomes(read, path)
    opening: list[Damage] = []
    for outcome in outcomes:
        if isinstance(outcome, Found):
            yield from map(_as_rejection, opening)
            yield outcome
            yield from (_as_rejection(rest) if isinstance(rest, Damage) else rest for rest in outcomes)
            return
        opening.append(outcome)
        if len(opening) == GIVE_UP_AFTER:
            break
    if opening:
        raise FormatError(_why_unreadable(opening))


def _outcomes(read: Callable[[int], bytes], path: Path | None) -> Iterator[Found | Damage]:
    unpacked = Unpacked(read)
    for piece in binary_pieces(unpacked.stream) or _gathered(JsonStream(unpacked.stream, is_message)):
        if isinstance(piece, Piece):
            yield from _read_piece(piece, path)
        else:
            yield piece
    if unpacked.damage:
        yield unpacked.damage


def _gathered(pieces: Iterable[Piece | Damage]) -> Iterator[Piece | Damage]:
    """The pieces, unless the first is one message: then the file is one conversation."""
    pieces = iter(pieces)
    first = next(pieces, None)
    if not (isinstance(first, Piece) and is_lone_message(first.data)):
        yield from chain(filter(None, [first]), pieces)
        return
    messages = bytearray(first.data)
    for piece in pieces:
        if isinstance(piece, Damage):
            yield piece
            continue
        messages += b"," + piece.data
        if len(messages) > LARGEST_PIECE:
            yield Damage(first.place, TOO_LARGE)
            return
    yield Piece(first.place, b"[" + messages + b"]")


def _read_piece(piece: Piece, path: Path | None) -> Iterator[Found | Damage]:
    try:
        for found in recognise(piece.data, path):
            found.batch.rejected = [f"{piece.place}: {reason}" for reason in found.batch.rejected]
            yield found
    except FormatError as error:
        yield Damage(piece.place, str(error))


def _as_rejection(damage: Damage) -> Found:
    return Found(Batch(rejected=[f"{damage.place}: {damage.cause}"]))


def _why_unreadable(damages: list[Damage]) -> str:
    telling = next((damage for damage in damages if damage.cause not in (NOT_JSON, UNKNOWN_FORM)), None)
    if telling is None or damages[0].cause == NOT_JSON:
        return f"{UNKNOWN_FORM}. The known ones are {KNOWN_FORMS}."
    return f"{telling.place}: {telling.cause}. Nothing was read; the known forms are {KNOWN_FORMS}."
