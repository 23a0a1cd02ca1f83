"""The files to read, out of the files and folders that a user names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from otel_trajectory.formats.atif_document import files_referred_to


class Source(NamedTuple):
    path: Path
    was_named: bool
    """A named file must be readable. One that merely lies in a named folder may be anything."""


def sources(paths: Iterable[Path], leaving_out: Path) -> list[Source]:
    """Each file once, in order. Hidden files, and ATIF files that another one brings along, are left out."""
    found: dict[Path, Source] = {}
    for path in paths:
        if path.is_dir():
            for file in _files_under(path, leaving_out.resolve()):
                found.setdefault(file.resolve(), Source(file, was_named=False))
        else:
            found[path.resolve()] = Source(path, was_named=True)
    if len(found) > 1:
        for real_path, source in list(found.items()):
            if real_path in found:
                for referred in files_referred_to(source.path):
                    found.pop(referred, None)
    return list(found.values())


def _files_under(folder: Path, leaving_out: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(f for f in folders if f[0] != "." and Path(parent, f).resolve() != leaving_out)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(files) if name[0] != "."))
