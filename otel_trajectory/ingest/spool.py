"""The spool: files on this machine that hold redacted batches until their store can take them.

Each store has a folder, and each batch a file that appears whole or not at all, so writers need no lock. A
file holds the batch's outline and then the batch. Past a bound, only the outline is kept.
"""

from __future__ import annotations

import errno
import hashlib
import math
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
from msgspec.structs import replace

from otel_trajectory.errors import StoreUnavailable, WarnOnce
from otel_trajectory.model.span import fresh_id
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import KEY_FILE, create_private, is_folder, pseudonym_key

WHOLE_SHARE = 0.9
"""The share of `spool_bytes` that whole batches may take. The rest is for outlines."""

_WHOLE, _OUTLINE, _DRAFT = ".batch", ".outline", ".draft"
_NAME_FILE = "store.txt"
_LENGTH_BYTES = 8
_BLOCK_BYTES = 4096
_TRIM_EVERY_SECONDS = 60.0
_TRIMS_WHILE_FILLING = 64  # other processes add to the folder too
_REFUSED_SECONDS = 10.0
_STALE_DRAFT_SECONDS = 600.0

_FULL = "otel-trajectory is giving up steps, because its spool has reached OTEL_TRAJECTORY_SPOOL_BYTES."
_EXPIRED = "otel-trajectory gave up steps that had waited in its spool for over OTEL_TRAJECTORY_SPOOL_AGE."


class SpoolEntry(NamedTuple):
    """An encoded batch, and its outline: the starts and ends of its runs, with a gap for the rest."""

    outline: bytes
    batch: bytes = b""


class Spool:
    """What waits for the store that `settings` name. The folder is made only when something must wait."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store_name = os.fsencode(_store_name(settings))
        self.folder = _root(settings) / hashlib.sha256(self._store_name).hexdigest()[:24]
        self._used = self._added = 0
        self._trimmed_at = -math.inf
        self._warn_once = WarnOnce()
        self.refused: dict[Path, float] = {}
        """The entries that the store would not take, and when, on the monotonic clock."""

    def waiting(self) -> list[Path]:
        """The entries' files, oldest first."""
        return files_in(self.folder)

    def due(self) -> list[Path]:
        """Those that are waiting, but for any that the store refused a moment ago."""
        since = time.monotonic() - _REFUSED_SECONDS
        self.refused = {path: at for path, at in self.refused.items() if at > since}
        return [path for path in self.waiting() if path not in self.refused]

    def other_stores(self) -> list[str]:
        """The names of the other stores for which something waits on this machine."""
        names = []
        for path in self.folder.parent.glob(f"*/{_NAME_FILE}"):
            if path.parent != self.folder and files_in(path.parent):
                with suppress(OSError):
                    names.append(_read_own(path).decode(errors="replace"))
        return sorted(names)

    def add(self, entry: SpoolEntry) -> tuple[Path, bool]:
        """Durable on return. Gives its file and whether that is whole, or raises `StoreUnavailable`."""
        limit = self._settings.spool_bytes
        self.trim()
        if entry.batch and self._used + self._added + _size(entry) > limit * WHOLE_SHARE:
            entry = SpoolEntry(entry.outline)
        if self._used + self._added + _size(entry) > limit:
            raise StoreUnavailable("The spool is full.")
        path = self.folder / f"{time.time_ns():020}-{fresh_id(4)}{_WHOLE if entry.batch else _OUTLINE}"
        try:
            self._make_folder()
            write_entry(path, entry)
        except OSError as error:
            raise StoreUnavailable(f"Cannot write the spool at {self.folder}: {error.strerror}.") from None
        self._added += _size(entry)
        if not entry.batch:
            self._warn_once(_FULL)
        return path, bool(entry.batch)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._trimmed_at = -math.inf

    def trim(self) -> None:
        """Cut what is too old down to its outline, and measure the rest, unless that was done just now."""
        has_grown = self._added * _TRIMS_WHILE_FILLING > self._settings.spool_bytes
        if not has_grown and time.monotonic() < self._trimmed_at + _TRIM_EVERY_SECONDS:
            return
        self._trimmed_at, used = time.monotonic(), 0
        for path in files_in(self.folder, (_WHOLE, _OUTLINE, _DRAFT)):
            with suppress(OSError):  # another process has delivered it
                status = path.stat()
                age = time.time() - status.st_mtime
                if path.suffix == _DRAFT and age > _STALE_DRAFT_SECONDS:
                    path.unlink()
                elif path.suffix == _WHOLE and age > self._settings.spool_age:
                    write_entry(path.with_suffix(_OUTLINE), SpoolEntry(read_entry(path).outline))
                    path.unlink()
                    self._warn_once(_EXPIRED)
                else:
                    used += status.st_size + _BLOCK_BYTES
        self._used, self._added = used, 0

    def saved_key(self) -> bytes | None:
        """The key that `make_key` made, which the store should take if it has none yet."""
        with suppress(OSError):
            return _read_own(self.folder / KEY_FILE)
        return None

    def make_key(self) -> bytes:
        """A pseudonym key for a store whose folder cannot give its own."""
        with suppress(OSError, StoreUnavailable):
            if self._settings.spool_bytes:
                self._make_folder()
                pseudonym_key(replace(self._settings, store=str(self.folder)))
        return self.saved_key() or fresh_id(32).encode()

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        # Anyone could have made a default folder under `/tmp` first.
        for folder in (self.folder,) if self._settings.spool else (self.folder, self.folder.parent):
            _require_own(folder.lstat())
        if not (name := self.folder / _NAME_FILE).exists():
            create_private(name)
            name.write_bytes(self._store_name)


def files_in(folder: Path, suffixes: tuple[str, ...] = (_WHOLE, _OUTLINE)) -> list[Path]:
    with suppress(OSError):
        return sorted((path for path in folder.iterdir() if path.suffix in suffixes), key=str)
    return []


def read_entry(path: Path) -> SpoolEntry:
    data = _read_own(path)
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    return SpoolEntry(data[_LENGTH_BYTES:end], data[end:])


def write_entry(path: Path, entry: SpoolEntry) -> None:
    """Make or replace a file that only its owner can read, in one step that outlasts a power cut."""
    descriptor, draft = tempfile.mkstemp(_DRAFT, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines([len(entry.outline).to_bytes(_LENGTH_BYTES), *entry])
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    except OSError:
        Path(draft).unlink()
        raise
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _read_own(path: Path) -> bytes:
    """Refuses another user's file, which would reach the store under our token."""
    with path.open("rb") as file:
        _require_own(os.fstat(file.fileno()))
        return file.read()


def _require_own(status: os.stat_result) -> None:
    if not _is_own(status):
        raise PermissionError(errno.EPERM, "It belongs to another user")


def _is_own(status: os.stat_result) -> bool:
    return os.name != "posix" or status.st_uid == os.geteuid()


def _size(entry: SpoolEntry) -> int:
    return len(entry.outline) + len(entry.batch) + _BLOCK_BYTES


def _root(settings: Settings) -> Path:
    """Containers and serverless functions often have no home that can be written, but do have `/tmp`."""
    if settings.spool is not None:
        return Path(settings.spool).expanduser().absolute()
    with suppress(RuntimeError):  # there is no home at all
        state = platformdirs.user_state_path("otel-trajectory", appauthor=False)
        nearest = next(filter(os.path.exists, (state, *state.parents)))
        if state.is_absolute() and os.access(nearest, os.W_OK) and _is_own(nearest.stat()):
            return state / "spool"
    user = os.geteuid() if os.name == "posix" else "user"
    return Path(os.environ.get("TMPDIR") or "/tmp", f"otel-trajectory-spool-{user}")


def _store_name(settings: Settings) -> str:
    """The store's name, however it was written, and without its password."""
    if is_folder(settings):
        return os.path.realpath(Path(settings.store).expanduser())
    scheme, _, rest = settings.store.partition("://")
    host, slash, path = rest.rpartition("@")[2].partition("?")[0].partition("/")
    return f"{scheme}://{host.lower()}{slash}{path}".rstrip("/").removesuffix("/v1/traces")
