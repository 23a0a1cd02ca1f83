"""Finds the files that a user names, and those that belong with them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from otel_trajectory.importers.agents.openhands import STATE_FILE, event_files
from otel_trajectory.importers.atif_document import files_referred_to


class InputFile(NamedTuple):
    path: Path
    was_named: bool
    """A named file must be readable. One that merely lies in a named folder may be anything."""


def input_files(paths: Iterable[Path], leaving_out: Path) -> list[InputFile]:
    """Each file once, in order. Hidden files, and those that are read with another, are left out."""
    found: dict[Path, InputFile] = {}
    for path in paths:
        folder = path
        if path.is_dir() and path.name == "events" and (state := path.with_name(STATE_FILE)).is_file():
            found[state.resolve()] = InputFile(state, was_named=True)
        elif not path.is_dir():
            found[path.resolve()] = InputFile(path, was_named=True)
            folder = path.parent / path.stem / "subagents"  # where Claude Code keeps a transcript's
        for file in _files_under(folder, leaving_out.resolve()) if folder.is_dir() else ():
            if not (file.parent.name == "subagents" and file.name.endswith(".meta.json")):
                found.setdefault(file.resolve(), InputFile(file, was_named=False))
    if len(found) > 1:
        for real_path, source in list(found.items()):
            if real_path in found:
                for referred in (*files_referred_to(source.path), *event_files(real_path)):
                    found.pop(referred, None)
    return list(found.values())


def _files_under(folder: Path, leaving_out: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(f for f in folders if f[0] != "." and Path(parent, f).resolve() != leaving_out)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(files) if name[0] != "."))
