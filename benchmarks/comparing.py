"""`compare`: how often it is wrong or right in seeded simulations, and how long it takes on large groups."""

import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random

from msgspec.structs import replace

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from benchmarks.report import print_table
from otel_trajectory.analysis.comparing.groups import compare_metrics
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.tables import Facet, Transaction, batched
from support.releases import release_run
from support.simulated_groups import TIMEOUT, Release, paired, simulate, unpaired

DESIGNS = {
    "300, all different tasks": (unpaired(300, 300), 1000),
    "300, the same 300 tasks": (paired(300, 300), 400),
    "300, the same 30 tasks": (paired(300, 30), 400),
    "300, the same 5 tasks": (paired(300, 5), 400),
    "300, the same 30 tasks, whose trials go well or badly together": (paired(300, 30, drift=0.7), 400),
    "300, in conversations of 5": (unpaired(300, 300, turns=5), 400),
    "1,000 against 30": (unpaired(1000, 30), 400),
    "30": (unpaired(30, 30), 400),
}
WORSE = Release(timeouts=0.15, price=1.2)


def simulation_row(name, design, times):
    same = [compare_metrics(*groups) for groups in simulate(design, Release(), times, "same")]
    risen = (
        compare_metrics(*groups) for groups in simulate(design, Release(timeouts=0.15), times // 2, "risen")
    )
    found = [any(each.subject == TIMEOUT and each.worse for each in one.findings) for one in risen]
    shares = ([bool(one.findings) for one in same], [one.worse for one in same], found)
    return name, times, *(f"{sum(some) / len(some):.1%}" for some in shares)


def fill(sink, groups):
    """Rows made from a real run's, with simulated metrics. Ingest would take several minutes."""
    for release, runs in zip(("v1", "v2"), groups, strict=True):
        sink.ingest(Batch(release_run(release, 0)))
        sink.store.run_checks()
        template = sink.store.database.summaries.rows([f"{release}-0"])[f"{release}-0"]
        random, measures = Random(release), template.measures
        for some in batched(runs, 10_000):
            transaction = Transaction()
            for run in some:
                measures = measures._replace(started_at=measures.started_at + 1000)
                run_id = random.randbytes(16).hex()
                tools = [key.partition(" ")[2] for key in run.values if key.startswith("tool_use")]
                transaction.summaries[run_id] = replace(
                    template,
                    summary=replace(template.summary, run_id=run_id),
                    measures=measures,
                    facets=template.facets + [Facet("tool", tool) for tool in tools if tool != "refund"],
                    metrics=replace(run, run_id=run_id),
                )
            sink.store.database.commit(transaction)


def timing_row(name, design):
    with tempfile.TemporaryDirectory() as folder, closing(open_sink(load_settings(store=folder))) as sink:
        fill(sink, design(Random(1), WORSE))
        program = Path(sys.executable).with_name("otel-trajectory")
        command = [program, "compare", "release=v1", "release=v2", "--store", folder]

        def processor_seconds():
            before = sum(os.times()[2:4])
            assert subprocess.run(command, capture_output=True).stdout.startswith("✗".encode())
            return sum(os.times()[2:4]) - before

        return name, statistics.median(processor_seconds() for _ in range(3))


def main(peers):
    sizes = {
        "300": unpaired(300, 300),
        "50,000, all different tasks": unpaired(50_000, 50_000),
        "50,000, the same 50,000 tasks": paired(50_000, 50_000),
    }
    print_table(
        "`compare`, the whole process",
        ["Runs in each group", "CPU seconds"],
        (timing_row(name, design) for name, design in sizes.items()),
    )
    print_table(
        "Identical releases, and half as many comparisons with one failure class up from 5% to 15%",
        [
            "Runs in each group",
            "Comparisons",
            "Any finding, if identical",
            "Worse, if identical",
            "The rise is found",
        ],
        (simulation_row(name, *each) for name, each in DESIGNS.items()),
    )
