"""What a span of each producer in the test corpus costs, from OTLP JSON to a trajectory, with no store."""

import tarfile
from pathlib import Path

from benchmarks.report import median_seconds, print_table
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.settings import Settings

CORPUS = Path(__file__).parents[1] / "tests" / "corpus" / "cases.tar.xz"


def requests_by_producer():
    producers = {}
    with tarfile.open(CORPUS) as archive:
        for member in archive:
            if member.name.endswith(".otlp.jsonl"):
                lines = archive.extractfile(member).read().splitlines()
                producers.setdefault(member.name.partition("/")[0], []).extend(lines)
    return producers


def fold(requests):
    batches = list(map(decode_json, requests))
    whole = Batch([span for b in batches for span in b.spans], [log for b in batches for log in b.logs])
    assert fold_batch(whole, Settings())
    return len(whole.spans)


def rows():
    for producer, requests in sorted(requests_by_producer().items()):
        spans = fold(requests)
        took = median_seconds(lambda requests=requests: fold(requests), times=9)
        yield producer, sum(map(len, requests)) / spans / 1e3, took / spans * 1e6


def main(peers):
    print_table("Real producers", ["Producer", "KB a span", "µs a span"], rows())
