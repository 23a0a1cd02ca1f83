"""A store's folder: private to its owner, ignored by git, and home to its pseudonym key."""

from __future__ import annotations

import os
from pathlib import Path

from msgspec.structs import replace

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.settings import Settings

MIN_KEY_LENGTH = 16
DATABASE_FILE = "trajectories.sqlite3"
KEY_FILE = "pseudonym.key"
_OUR_FILES = b"\n/trajectories.*\n/pseudonym.*\n"


def is_remote(settings: Settings) -> bool:
    return settings.store.startswith(("http://", "https://"))


def is_folder(settings: Settings) -> bool:
    return "://" not in settings.store


def with_absolute_store(settings: Settings) -> Settings:
    """The settings with their folders' full paths, since the process may later change directory."""
    if settings.spool is not None:
        settings = replace(settings, spool=str(Path(settings.spool).expanduser().absolute()))
    if not is_folder(settings):
        return settings
    return replace(settings, store=str(Path(settings.store).expanduser().absolute()))


def is_read_only(folder: Path) -> bool:
    database = folder / DATABASE_FILE
    return os.access(database, os.R_OK) and not (os.access(folder, os.W_OK) and os.access(database, os.W_OK))


def prepare_folder(folder: Path) -> None:
    """Make the folder if it is not there. Only our own files are ignored, as it may hold the user's too."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    ignored = ignore.read_bytes() if ignore.exists() else b"/.gitignore"
    if _OUR_FILES not in ignored:
        ignore.write_bytes(ignored + _OUR_FILES)


def create_private(path: Path) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))


def pseudonym_key(settings: Settings, if_missing: bytes | None = None) -> bytes:
    """The key that was set, or else the one in the store's folder, which by default is made on first use."""
    if settings.key is not None:
        if len(settings.key) < MIN_KEY_LENGTH:
            raise ConfigurationError(
                f"OTEL_TRAJECTORY_KEY needs at least {MIN_KEY_LENGTH} characters, or it could be guessed. "
                "Make one with: openssl rand -hex 32"
            )
        return settings.key.encode()
    if not is_folder(settings):
        raise ConfigurationError(
            "A shared store needs OTEL_TRAJECTORY_KEY, the same in every process, so that all of them give "
            "a value the same pseudonym. Use the server's: its OTEL_TRAJECTORY_KEY, or the text of "
            f"{KEY_FILE} in its store folder. For a new fleet, make one with: openssl rand -hex 32"
        )
    path = Path(settings.store).expanduser() / KEY_FILE
    try:
        if not path.exists():
            key = if_missing or os.urandom(32).hex().encode()
            if is_read_only(path.parent):  # nothing will be stored under it
                return key
            _save_key(path, key)
        return path.read_bytes().strip()
    except OSError as error:
        raise StoreUnavailable(f"Cannot use the store's key at {path}: {error.strerror}") from error


def _save_key(path: Path, key: bytes) -> None:
    from filelock import FileLock  # it imports asyncio, and a key is made only once

    prepare_folder(path.parent)
    with FileLock(path.with_name("pseudonym.lock"), mode=0o600):
        if path.exists():  # another process got here first
            return
        draft = path.with_suffix(".new")
        create_private(draft)
        with draft.open("wb") as file:
            file.write(key)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
