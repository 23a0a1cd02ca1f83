"""Where a span's CPU time goes, in the receiver and in a recording process."""

import gc
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch

from benchmarks import subjects
from benchmarks.report import print_table
from benchmarks.traffic import SPANS_PER_RUN, requests, whole_runs
from benchmarks.workload import spans_of
from otel_trajectory.dialects.prompts import History
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.indexing import arrival
from otel_trajectory.indexing import runs as indexed_runs
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.otlp import protobuf
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import load_settings
from otel_trajectory.store.database import DatabaseStore

RUNS, WARM_UP_RUNS = 500, 12
AGENT = "The agent's own thread: the SDK, copying its spans, opening and closing runs"
STAGES = {
    "Protobuf to a plain span": [(protobuf, "decode_protobuf")],
    "Dialect": [(Reader, "records")],
    "Storing history once": [(History, "shorten")],
    "Redaction": [(Redactor, "records")],
    "Compressing and committing": [(DatabaseStore, "append")],
    "Reading the records back": [(arrival, "unpack")],
    "The fold, with prices": [(indexed_runs, "fold_lazily")],
    "The summary": [(indexed_runs, "summarise")],
}


@contextmanager
def profile():
    """Gives the microseconds a span of each stage, once the block has ended."""
    spent = Counter()

    def timed(stage, function):
        def call(*arguments, **keywords):
            started = time.thread_time()
            result = function(*arguments, **keywords)
            spent[stage] += time.thread_time() - started
            return result

        return call

    gc.freeze()  # as the server does, and so that the prepared input is not walked
    with ExitStack() as patches:
        for stage, places in STAGES.items():
            for owner, name in places:
                patches.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        started = time.process_time()
        yield spent
        total = time.process_time() - started
    spent.update({"The rest": total - spent.total(), "In all": total})
    for stage in spent:
        spent[stage] *= 1e6 / (RUNS * SPANS_PER_RUN)


def in_the_receiver(folder):
    def take(bodies):
        for body in bodies:
            sink.ingest(protobuf.decode_protobuf(body, "traces"))
        sink.store.refresh()

    bodies = requests(whole_runs(range(WARM_UP_RUNS, WARM_UP_RUNS + RUNS)))
    with closing(open_sink(load_settings(store=folder))) as sink:
        take(requests(whole_runs(range(WARM_UP_RUNS))))
        with profile() as spent:
            take(bodies)
    return spent


def in_process(folder):
    def take(some):
        for run in some:
            record(run, subjects.ThreadClock())
        flush()

    runs = [list(spans_of(seed, whole_history=False)) for seed in range(WARM_UP_RUNS + RUNS)]
    with patch.dict("os.environ", OTEL_TRAJECTORY_STORE=folder):
        record, flush = subjects.ours(sink=None)
    take(runs[:WARM_UP_RUNS])
    with profile() as spent:
        started = time.thread_time()
        take(runs[WARM_UP_RUNS:])
        spent[AGENT] = time.thread_time() - started
    return spent


def main(peers):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        columns = in_the_receiver(one), in_process(other)
    rows = (
        [stage, *(round(spent[stage]) or "" for spent in columns)]
        for stage in (AGENT, *STAGES, "The rest", "In all")
    )
    print_table("µs of CPU a span, new message only", ["Stage", "Receiver", "In process"], rows)
