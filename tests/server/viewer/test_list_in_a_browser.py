"""The list and the overview as a person uses them, in real Chromium."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings
from support.sample_spans import recorded_run
from support.serving import serving

NOTES = ["It refunded the wrong order after two look-ups.", "It refunded the wrong order without asking."]
TOKENS = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "write")}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A server, and the way into its store."""
    folder, now = tmp_path_factory.mktemp("shop") / "store", time.time()
    runs = [
        recorded_run("f00dcafe", "Refund order A-52 today", agent="support", start=1_767_268_800),
        *(
            recorded_run(
                f"near-{n}",
                f"Refund order A-52{n}",
                agent=["buyer", "clerk"][n % 2],
                attributes={"tenant": ["acme", "globex", "initech"][n % 3]},
                start=now - 600 - n * 4000,
            )
            for n in range(55)
        ),
    ]
    with closing(open_sink(Settings(store=str(folder)))) as sink, serving(folder, "--no-grpc") as server:
        sink.ingest(Batch([span for spans in runs for span in spans]))
        yield server, sink


def listed(page):
    return page.locator(".runs .task code").all_inner_texts()


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def apply(page, **fields):
    page.get_by_text("Filters", exact=True).click()
    for name, value in fields.items():
        page.locator(f".filters [name={name}]").last.fill(value)
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()


def test_a_search_finds_its_own_runs_first_and_shows_where(page, shop):
    page.goto(shop[0].url)
    search(page, "A-52 ")
    assert listed(page)[:2] == ["f00dcafe", "near-0"]
    expect(page.locator(".excerpt").first).to_have_text("Refund order A-52 today")
    expect(page.locator("tr:nth-child(2).divider")).to_contain_text("only inside longer words")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".runs .task code")).to_have_text([f"near-{n}" for n in range(49, 55)])
    for typed in ('"A-52"', "today a-52", "F00D"):
        search(page, typed)
        assert listed(page) == ["f00dcafe"], typed


def test_filters_are_understood_as_people_type_them(page, shop):
    url = shop[0].url
    page.goto(f"{url}/?utm_source=mail")
    expect(page.locator("#known-where option").first).to_have_attribute("value", "tenant=acme")
    apply(page, agent="Support", since="2026-01-01", until="2026-01-01")
    assert listed(page) == ["f00dcafe"]
    expect(page.get_by_text("2026-01-01 12:00:00 UTC")).to_be_visible()

    page.goto(url)
    apply(page, where="tenant = acme")
    apply(page, where="tenant=globex", min_cost="$0.001", min_seconds="2s")
    assert len(listed(page)) == 37
    apply(page, min_steps="9" * 400)
    expect(page.get_by_role("alert")).to_contain_text("is not a number of steps")


def test_a_filter_that_was_left_by_going_back_does_not_join_a_search(page, shop):
    page.goto(shop[0].url)
    apply(page, agent="buyer")
    page.go_back()
    search(page, "today")
    expect(page).to_have_url(f"{shop[0].url}/?search=today")


@pytest.mark.parametrize("query", ["search={}", "after=9999999999999999:z&agent={}"])
def test_any_list_follows_a_run_that_is_killed_and_resumed(page, live_site, query):
    name = f"crasher{len(query)}"

    def attempt(number, **options):
        return Batch(recorded_run(name, name, agent=name, attempt=number, **options))

    url, sink = live_site
    sink.ingest(attempt(1, reason=None, start=time.time() - 3600))
    page.goto(f"{url}/?{query.format(name)}")
    row = page.locator(".runs tbody tr")
    expect(row).to_contain_text(re.compile(r"abandoned\s+last heard \d+m ago"))
    sink.ingest(attempt(2, start=time.time() - 60))
    expect(row).to_contain_text("goal achieved")
    expect(row.locator("[data-unit=' attempts']")).to_have_text("2")


def test_a_list_that_is_not_updating_says_why(page, store_folder):
    with (
        closing(open_sink(Settings(store=str(store_folder)))) as sink,
        serving(store_folder, "--no-grpc", **TOKENS) as server,
    ):
        sink.ingest(Batch(recorded_run("first", reason=None, start=time.time() - 100)))
        page.clock.install()
        page.set_viewport_size({"width": 320, "height": 640})
        page.goto(server.url)
        page.get_by_label("Token").fill(TOKENS["read_token"])
        page.keyboard.press("Enter")
        expect(page.locator(".runs tbody tr")).to_contain_text(re.compile(r"running\s+last heard 1m ago"))
        notice = page.locator("#connection")

        page.locator(".runs .task code").select_text()
        sink.ingest(Batch(recorded_run("second")))
        expect(notice).to_contain_text("while text is selected")
        page.get_by_role("link", name="Runs", exact=True).select_text()
        expect(page.locator(".row-link")).to_have_count(2)
        expect(notice).to_be_hidden()

        server.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(2):
                page.clock.fast_forward(10_000)
            expect(notice).to_contain_text("taking a long time")
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(notice).to_be_hidden()

        page.context.clear_cookies()
        expect(notice).to_contain_text("your session has ended")
        for shown in (notice, *page.locator(".bar a, .bar button, .tabs a").all()):
            expect(shown).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        notice.get_by_role("link", name="Sign in").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_welcome_pages_snippets_work_as_they_stand(page, store_folder):
    with serving(store_folder, "--no-grpc", **TOKENS) as server:
        page.set_viewport_size({"width": 320, "height": 640})
        page.set_extra_http_headers({"authorization": f"Bearer {TOKENS['read_token']}"})
        page.goto(server.url)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        python, exports, _ = page.locator("pre").all_inner_texts()
        subprocess.run([sys.executable, "-c", python], check=True)
        expect(page.locator(".runs .state")).to_contain_text("goal achieved")
        page.get_by_role("link", name="Overview", exact=True).click()
        expect(page.locator(".totals")).to_contain_text("100%")

        send = (
            "from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Exporter;"
            "print(Exporter().export([]).name)"
        )
        environment = os.environ | {"OTEL_TRAJECTORY_WRITE_TOKEN": TOKENS["write_token"]}
        script = f"{exports}\n{sys.executable} -c '{send}'"
        assert subprocess.check_output(["sh", "-c", script], env=environment, text=True) == "SUCCESS\n"


def test_failure_classes_are_renamed_and_merged_on_the_overview(page, shop):
    server, sink = shop
    for number, note in enumerate([*NOTES, *["It quoted a price that no tool gave."] * 2]):
        sink.store.label(f"near-{number}", {"outcome": "fail"}, comment=note)
    page.goto(f"{server.url}/overview?since=1d")
    expect(page.get_by_role("heading", name="Outcomes by hour")).to_be_visible()
    rows = page.locator(".failures tbody tr")
    for old in ("refunded the wrong", "quoted a price"):
        expect(rows).to_have_count(2)
        rows.filter(has_text=old).get_by_text("Rename or merge").click()
        rows.filter(has_text=old).get_by_label("New name").fill("Wrong facts")
        page.keyboard.press("Enter")
        expect(rows.filter(has_text=old)).to_have_count(0)
    expect(page).to_have_url(f"{server.url}/overview?since=1d#failures")
    page.get_by_role("link", name="Wrong facts").click()
    expect(page.locator(".runs .task code")).to_have_text([f"near-{n}" for n in range(4)])
