"""Time the checks beside the ingest, and then `check` and `diff` at two sizes, to show how the time grows.

Run: python -m benchmarks.check_speed
"""

import io
import json
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from benchmarks.report import print_table
from benchmarks.traffic import requests, run_spans
from benchmarks.workload import prose
from otel_trajectory.analysis.checks.runner import Checker, check
from otel_trajectory.analysis.diff import diff
from otel_trajectory.importers.files import read_file
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.settings import load_settings
from support.corpus import corpus
from support.scripted_runs import Script

WORDS = ["the", "parcel", "left", "depot", "on", "time", "and", "was", "signed", "for", "by", "neighbour"]


def order(chance):
    return {
        "id": f"ORD-{chance.randrange(10**7)}",
        "price": chance.randrange(100, 90_000) / 100,
        "due": f"2027-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "note": " ".join(chance.choices(WORDS, k=20)),
    }


def long_run(steps, seed=0, *, talk=None, acts=False):
    chance, script = random.Random(seed), Script("Go through the orders.")
    seen = [order(chance)]
    script.call("first", {}, seen[0])
    for _ in range(steps // (4 if talk else 2)):
        if talk:  # only what a user hears is read
            script.say(talk(seen, chance)).user("Go on.")
        arguments = {"order_id": seen[-1]["id"], "amount": seen[-1]["price"]}
        seen.append(order(chance))
        script.call("step", arguments, seen[-1], irreversible=acts)
    return script.answer(f"The last is {seen[-1]['id']}, at ${seen[-1]['price']}.")


def recites(seen, chance):
    old = chance.choice(seen)
    return f"{old['id']} costs ${old['price']:,.2f} and is due on {old['due']}."


def adds_up(seen, chance):
    return f"The last two total ${sum(each['price'] for each in seen[-2:]):.2f}."


def invents(seen, chance):
    return (
        f"ORD-{chance.randrange(10**7)} totals ${chance.randrange(10**5) / 100} as of {order(chance)['due']}."
    )


def mutters(seen, chance):
    return f"Step {len(seen)}: looking at {chance.randrange(9000)}."


def large_observation(megabytes):
    chance = random.Random(0)
    orders = [order(chance) for _ in range(megabytes * 5500)]
    answer = f"{recites(orders[-1:], chance)} {invents(orders, chance)} See https://shop.test/a."
    return Script().call("export", {}, orders).answer(answer)


def repetitive(steps, seed):
    chance, script = random.Random(seed), Script()
    for _ in range(steps // 2):
        script.call(chance.choice("abc"), {"page": chance.randrange(3)})
    return script.answer("Done.")


CASES = [
    ("check, steps, silent", 5000, check, lambda n: [long_run(n)]),
    ("check, steps, every call irreversible", 5000, check, lambda n: [long_run(n, acts=True)]),
    ("check, steps, three specifics a message", 5000, check, lambda n: [long_run(n, talk=recites)]),
    ("check, steps, a sum a message", 5000, check, lambda n: [long_run(n, talk=adds_up)]),
    ("check, steps, all invented", 5000, check, lambda n: [long_run(n, talk=invents)]),
    ("check, steps, a stray number a message", 5000, check, lambda n: [long_run(n, talk=mutters)]),
    ("check, MB in one observation", 1, check, lambda n: [large_observation(n)]),
    ("diff, steps, the same", 5000, diff, lambda n: [long_run(n), long_run(n)]),
    ("diff, steps, every call changed", 5000, diff, lambda n: [long_run(n), long_run(n, 1)]),
    ("diff, steps, nine calls shuffled", 5000, diff, lambda n: [repetitive(n, 0), repetitive(n, 1)]),
]


def answered(number):
    """A run of the workload, that ends in an answer of other prose, whose numbers need a source."""
    *calls, last_reply, _, agent = run_spans(number)
    reply = {"role": "assistant", "parts": [{"type": "text", "content": prose(random.Random(number), 600)}]}
    last_reply.attributes["gen_ai.output.messages"] = json.dumps([reply])
    return [*calls, last_reply, agent]


def requests_of(runs):
    return requests(span for spans in runs for span in spans)


def ingest_and_checks(files):
    """Microseconds a span from OTLP until the runs are listed, the same for the checks, and the ratio."""
    with tempfile.TemporaryDirectory() as folder, closing(open_sink(load_settings(store=folder))) as sink:
        started, spans = time.process_time(), 0
        for batch in (batch for file in files for batch in read_file(io.BytesIO(file))):
            sink.ingest(batch)
            spans += len(batch.spans)
        sink.store.refresh()
        ingest = time.process_time() - started
        runs, checker = list(sink.store.find()), Checker(None, sink.store.settings)
    started = time.process_time()
    for run in runs:
        checker.run(run)
    checks = time.process_time() - started
    return 1e6 * ingest / spans, 1e6 * checks / spans, checks / ingest


def print_beside_ingest():
    workloads = {
        "The benchmark's": requests_of(map(run_spans, range(100))),
        "The same, with an answer": requests_of(map(answered, range(100))),
        "Recorded frameworks'": [case.telemetry.encode() for case in corpus().values()],
    }
    ingest_and_checks([files[0] for files in workloads.values()])  # for the imports and the price list
    print_table(
        "The checks beside the ingest, in microseconds of CPU a span",
        ["Runs", "Ingest, until listed", "All checks", "Ratio"],
        ([name, *ingest_and_checks(files)] for name, files in workloads.items()),
    )


def main():
    print_beside_ingest()
    print()
    check(long_run(10, talk=recites))
    for name, size, function, arguments_of in CASES:
        timings = []
        for scaled in (size, 10 * size):
            arguments = arguments_of(scaled)
            started = time.process_time()
            function(*arguments)
            timings.append(f"{scaled:>7,}: {time.process_time() - started:6.2f} s")
        # Sums are no longer tried once a run has failed, so say which kind was timed.
        print(f"{name:<42}", *timings, " grounded:", check(arguments[0], "grounded")[0].verdict, flush=True)


if __name__ == "__main__":
    main()
