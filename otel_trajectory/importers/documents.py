"""The documents in a file, and the compression and binary framing around them."""

from __future__ import annotations

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import zstandard

from otel_trajectory.model.span import Batch

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

UNKNOWN_FORM = "not in a known form"
NOT_JSON = "not JSON"

MAX_DOCUMENT_BYTES = 128 * 1024 * 1024
TOO_LARGE = f"larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB for one piece"

_BUFFER = 64 * 1024
_ZSTD_STEP = 1024  # which can grow to no more than 32 MiB
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# Any empty records, four bytes of length, and then protobuf's first field, JSON or a zstd frame.
_LENGTH_PREFIXED = re.compile(rb"(?:\0{4})*(?!\0{4})[\0-\x08]...[\n{\x28]", re.DOTALL)
# A first field, its length, and a resource or a scope. Text can open so too, but has no such tag after it.
_BARE_PROTOBUF = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f](?:\x12|\n[^\x12]*\x12)")
_JSON_IN_ANY_ENCODING = re.compile(rb"[\xef\xbb\xbf\xfe\xff\0\s]*(?:[{\[]|\Z)")


class Document(NamedTuple):
    """One JSON document or protobuf request, and where in its file it is."""

    place: str
    data: bytes


class ParseError(NamedTuple):
    """A part of a file that cannot be read."""

    place: str
    cause: str


class ParsedDocument(NamedTuple):
    """The contents of one document, with the name of its format and its size in bytes."""

    batch: Batch
    form: str | None = None
    size: int = 0
    is_metrics: bool = False
    export_of: tuple[str, int] | None = None
    """The run's id and revision, if the document is one of our exports."""
    plain_reading: Trajectory | None = None
    """A log with each message in its stated role, as format 1 stored it, if it may now read otherwise."""
    is_session: bool = False
    """Whether it is from the file of an agent that may also have sent telemetry."""
    counts: tuple[int, int] | None = None
    """How many spans and log records it had, if its spans have since been read into records."""


Outcome = ParsedDocument | ParseError


class Piece(NamedTuple):
    """A part of a file that can be parsed apart from the rest, and so in another process."""

    size: int
    parse: Callable[[], Iterable[Outcome]]


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


class Decompressed:
    """A stream without its gzip or zstd. If that is damaged, `stream` ends early and `damage` says so."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.damage: ParseError | None = None
        self.stream = self._buffered(read)
        head = self.stream.peek(4)
        if head.startswith(_GZIP):
            self.stream = self._buffered(gzip.GzipFile(fileobj=self.stream).read1)
        elif head.startswith(_ZSTD):
            self.stream = self._buffered(_ZstdFrames(self.stream).read)

    def _buffered(self, read: Callable[[int], bytes]) -> io.BufferedReader:
        return io.BufferedReader(_UntilDamage(read, self._note_damage), _BUFFER)

    def _note_damage(self) -> None:
        self.damage = ParseError("the rest", "its compression is cut off or damaged")


class _ZstdFrames:
    """A reader of zstd that, unlike the library's, raises for a frame that was cut."""

    def __init__(self, source: io.BufferedReader) -> None:
        self._source = source
        self._decompressor = zstandard.ZstdDecompressor()
        self._frame = self._decompressor.decompressobj()
        self._output = io.BytesIO()

    def read(self, size: int) -> bytes:
        while not (data := self._output.read(size)):
            packed = self._frame.unused_data or self._source.read(_ZSTD_STEP)
            if not packed and self._frame.eof:
                break
            if not packed:
                raise EOFError
            if self._frame.eof:
                self._frame = self._decompressor.decompressobj()
            self._output = io.BytesIO(self._frame.decompress(packed))
        return data


class _UntilDamage(io.RawIOBase):
    """A stream that ends at the first fault. It fills each buffer, so a peek sees enough even of a pipe."""

    def __init__(self, read: Callable[[int], bytes], on_damage: Callable[[], None]) -> None:
        self._read: Callable[[int], bytes] | None = read
        self._on_damage = on_damage

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while self._read and filled < len(buffer):
            try:
                data = self._read(len(buffer) - filled)
            except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError):
                self._on_damage()
                data = b""
            if not data:
                self._read = None
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        return filled


def binary_documents(stream: io.BufferedReader) -> Iterator[Document | ParseError] | None:
    """The records of a Collector's binary file or of bare protobuf requests. `None` if it may be text."""
    head = stream.peek(_BUFFER)
    if _LENGTH_PREFIXED.match(head):
        return _records(stream, _length_prefixed)
    if _BARE_PROTOBUF.match(head):
        return _records(stream, _top_level_field)
    if b"\0" in head and not _JSON_IN_ANY_ENCODING.match(head):
        return iter([ParseError("the file", UNKNOWN_FORM)])
    return None


class _Unreadable(Exception):
    """A record whose end cannot be found, and so neither can the records after it."""


def _records(
    stream: io.BufferedReader, read_one: Callable[[io.BufferedReader], bytes]
) -> Iterator[Document | ParseError]:
    for number in itertools.count(1):
        if not stream.peek(1):
            return
        try:
            yield _uncompressed(Document(f"record {number}", read_one(stream)))
        except _Unreadable as cause:
            yield ParseError(f"record {number}{' and all after it' if stream.peek(1) else ''}", str(cause))
            return


def _length_prefixed(stream: io.BufferedReader) -> bytes:
    return _exactly(stream, int.from_bytes(_exactly(stream, 4), "big"))


def _top_level_field(stream: io.BufferedReader) -> bytes:
    """A request is a list of resources and nothing else, so each of those is a request too."""
    header, length = _exactly(stream, 1), 0
    for shift in range(0, 35, 7):
        header += _exactly(stream, 1)
        length |= (header[-1] & 0x7F) << shift
        if header[-1] < 0x80:
            break
    if not header.startswith(b"\n"):
        raise _Unreadable("not OTLP protobuf")
    return header + _exactly(stream, length)


def _exactly(stream: io.BufferedReader, length: int) -> bytes:
    if length > MAX_DOCUMENT_BYTES:
        raise _Unreadable(f"damaged, or {TOO_LARGE}")
    if len(data := stream.read(length)) < length:
        raise _Unreadable("cut off")
    return data


def _uncompressed(record: Document) -> Document | ParseError:
    """The Collector compresses each record by itself, unless a feature gate is on."""
    if not record.data.startswith(_ZSTD):
        return record
    decompressed, parts, size = Decompressed(io.BytesIO(record.data).read), [], 0
    while part := decompressed.stream.read1():
        parts.append(part)
        if (size := size + len(part)) > MAX_DOCUMENT_BYTES:
            return ParseError(record.place, TOO_LARGE)
    return (
        ParseError(record.place, decompressed.damage.cause)
        if decompressed.damage
        else Document(record.place, b"".join(parts))
    )
