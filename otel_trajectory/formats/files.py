"""Files in any form that we read, as a stream of batches."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from otel_trajectory.formats.otlp_json import read_otlp_json
from otel_trajectory.model.span import Batch


def read_file(source: str | Path | BinaryIO) -> Iterator[Batch]:
    if isinstance(source, str | Path):
        with Path(source).open("rb") as stream:
            yield from read_file(stream)
    else:
        yield from (read_otlp_json(line) for line in source if line.strip())
