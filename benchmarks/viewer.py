"""How long the viewer's pages take to open in Chromium, on a large store and on long runs."""

import shutil
import time
from contextlib import closing

from playwright.sync_api import expect, sync_playwright

from benchmarks.report import median_seconds, print_table, seconds
from benchmarks.servers import Ours
from benchmarks.traffic import requests, run_spans
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.record import Prompt
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings

RUNS = 2000
DAYS = 30
LONG_RUN_STEPS = 5000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"

PAGES = {
    f"The list over {RUNS:,} runs": "/",
    "The same, filtered": "/?agent=researcher&tool=read_page&since=7d",
    "A run of 40 steps": f"/runs/run-{RUNS}",
    "Two short runs compared": "/compare?a=run-1&b=run-2",
    f"A run of {LONG_RUN_STEPS:,} steps, with whole-history prompts": f"/runs/run-{RUNS + 1}",
    "Its last page": f"/runs/run-{RUNS + 1}?from={LONG_RUN_STEPS}",
    "Its last model call's input": f"/step?run=run-{RUNS + 1}&id={LONG_RUN_STEPS - 1}",
    "Another such run": f"/runs/run-{RUNS + 2}",
    "Those two compared": f"/compare?a=run-{RUNS + 1}&b=run-{RUNS + 2}",
    "Two such runs compared, of which neither has been opened": f"/compare?a=run-{RUNS + 3}&b=run-{RUNS + 4}",
    f"The overview of {RUNS:,} runs": "/overview",
}


def spans():
    for number in range(RUNS):
        earlier = number * DAYS * 86_400 * 10**9 // RUNS
        for span in run_spans(number, rounds=1):
            span.start, span.end = span.start - earlier, span.end - earlier
            yield span
    yield from run_spans(RUNS)


def store_long_run(number, folder):
    """Each prompt holds all before it. As spans that is 5 GB, so it is given in the form that is stored."""
    settings = Settings(store=str(folder))
    records = Reader(settings).records(Batch(run_spans(number, rounds=LONG_RUN_STEPS // 2)))
    before, length = None, 0
    for record in records:
        if record.kind == "model":
            messages = (*([before.reply] if before else []), *record.prompt.messages)
            base = before and before.span_id
            record.prompt = Prompt(messages=messages, id=record.span_id, extends=base, kept=length)
            before, length = record, length + len(messages)
    with closing(open_sink(settings)) as sink:
        sink.ingest(Batch(records=records))


def fill(server):
    for body in requests(spans()):
        server.send(body)
    for number in range(RUNS + 1, RUNS + 5):
        store_long_run(number, server.folder / ".trajectories")
    # Asking for failures has every run folded and checked, so that no such work is left to compete.
    server.call("/api/stats", {"by": "failure"})
    time.sleep(2)


def timings(server, tab, path):
    def fetch():
        assert server.http.request("GET", path).status == 200

    def open_page():
        assert tab.goto(f"http://127.0.0.1:{server.port}{path}").ok
        tab.evaluate(PAINTED)

    first = seconds(open_page)
    expect(tab.locator("#pending")).to_have_count(0, timeout=60_000)  # the checks would compete
    return [1000 * time for time in (first, median_seconds(open_page), median_seconds(fetch))]


def main(peers=False):
    with Ours() as server, sync_playwright() as playwright:
        fill(server)
        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET) as browser:
            tab = browser.new_page()
            tab.goto(f"http://127.0.0.1:{server.port}/static/icon.svg")
            print_table(
                "The viewer, in milliseconds from navigation to paint",
                ["Page", "First time", "Median of 5", "The server's part"],
                ([name, *timings(server, tab, path)] for name, path in PAGES.items()),
            )


if __name__ == "__main__":
    main()
