"""Every figure on the overview links to exactly the runs that it counts, and its plots cover its period."""

import html
import math
import re
import time
from contextlib import closing
from itertools import pairwise
from random import Random
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from starlette.datastructures import QueryParams

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.rendering import wording
from otel_trajectory.server.api import run_filter
from otel_trajectory.settings import Settings
from support.sample_spans import recorded_run, tool_loop
from support.serving import serving

HOUR, DAY = 3600, 86_400
TENANTS = ["acme", "Acme", " a&b=c ", "", "订单", "x" * 300, "pat@example.com", 7]
LINK = re.compile(r'<a href="(/\?[^"]*|/\?)"[^>]*>(.*?)</a>', re.S)


def random_run(random, number, start):
    def steps(t, run):
        for tool in random.sample(["lookup", "refund", "search"], random.randint(0, 2)):
            tool_loop(t, run, "Help", tool=tool, model=random.choice(["gpt-4o", "gpt-4o-mini", "in-house"]))

    attributes = {"task": number} | ({"tenant": random.choice(TENANTS)} if random.random() < 0.8 else {})
    return recorded_run(
        f"run-{number}",
        reason=random.choice(["goal_achieved"] * 3 + ["error", "budget_exhausted", "interrupted"]),
        cause=random.choice([None, "timeout"]),
        agent=random.choice(["clerk", "buyer", None]),
        attributes=attributes,
        goal={"gen_ai.conversation.id": random.choice("ab")} if random.random() < 0.5 else {},
        start=start,
        steps=steps,
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    random, now, folder = Random(21), time.time(), tmp_path_factory.mktemp("overview") / "store"
    ages = [
        -45 * DAY,
        50 * DAY,
        500 * DAY,
        *(random.uniform(HOUR, 9 * DAY) ** 2 / (9 * DAY) + 600 for _ in range(42)),
    ]
    with closing(open_sink(Settings(store=str(folder)))) as sink:
        sink.ingest(Batch([span for n, age in enumerate(ages) for span in random_run(random, n, now - age)]))
        for author in ("ana", "bo"):
            for number in random.sample(range(len(ages)), 15):
                said = {"outcome": random.choice(["pass", "fail"]), "score": random.choice([0.2, 0.9])}
                sink.store.label(f"run-{number}", said, by=author)
        with serving(folder, "--no-grpc") as server, httpx.Client(base_url=server.url, timeout=60) as client:
            client.store = sink.store
            yield client


def runs_at(site, href):
    return list(site.store.summaries(run_filter(QueryParams(urlsplit(html.unescape(href)).query))))


def link(page, words):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{words}', page)[1])


def cost_of(runs, divisor=1):
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    partial = any(run.cost_usd is None or run.cost_partial for run in runs)
    return wording.money(round(sum(costs) / divisor, 9) if costs and divisor else None, partial)


def median_of(runs):
    seconds = sorted(run.seconds for run in runs)
    return wording.duration(seconds[math.ceil(len(seconds) / 2) - 1] if seconds else None)


def assert_row_links(site, headings, row, everything):
    """Each figure, worked out again from the summaries that its link lists."""
    _, *cells, terminations = re.findall(r"<td.*?</td>", row, re.S)
    of_row = runs_at(site, LINK.search(row)[1])
    assert {run.run_id for run in of_row} <= everything
    for heading, cell in zip(headings, cells, strict=True):
        if not (found := LINK.search(cell)):
            assert re.search(r">(0|0%)<", cell), (heading, cell)
            continue
        runs = runs_at(site, found[1])
        expected = {
            "Runs": (of_row, str(len(runs))),
            "Success": ([r for r in of_row if r.succeeded], wording.share(len(runs), len(of_row))),
            "Judged": ([r for r in of_row if r.judged], str(len(runs))),
            "Cost": (of_row, cost_of(runs)),
            "Per run": (of_row, cost_of(runs, len(runs))),
            "p50": (of_row, median_of(runs)),
            "Retries": ([r for r in of_row if r.retries], str(sum(r.retries for r in runs))),
            "Fallbacks": ([r for r in of_row if r.fallbacks], str(sum(r.fallbacks for r in runs))),
        }
        assert (runs, html.unescape(found[2])) == expected.get(heading, (of_row, found[2])), heading
    for href, count in LINK.findall(terminations):
        runs = runs_at(site, href)
        assert (len(runs), runs) == (int(count), [r for r in of_row if r.termination == runs[0].termination])


def test_every_figure_links_to_exactly_the_runs_that_it_counts(site):
    random = Random(7)
    filters = ["tool=lookup", "model=gpt-4o", "agent=clerk&agent=buyer", "where=tenant=acme&where=tenant=7"]
    filters += [
        "label=outcome=fail",
        "label=score<0.5",
        "failed=false",
        "without=conversation",
        "search=refund",
    ]
    periods = ["", "period=all", "since=1d", "since=7d", "since=7d&until=2d"]
    groupings = ["agent", "tool", "model", "tenant", "conversation", "label.outcome", "day", "hour", "cause"]
    groupings += ["termination", "failure", "tool&by=model", "tenant&by=agent"]
    pages = [f"{random.choice(filters)}&{random.choice(periods)}&by={by}" for by in groupings]
    pages += ["tool=lookup&by=tool", "label=outcome=fail&by=label.outcome", "period=all&by=tenant"]
    checked = 0
    for query in pages:
        page = site.get(f"/overview?{query}").text
        if "No run matches" in page:
            continue
        above, table = page.split('id="groups"')
        links = LINK.findall(above)
        everything = {run.run_id for run in runs_at(site, links[0][0])}
        for href, words in links:
            words = re.sub(r"<title>.*?: |<[^>]*>", "", words).strip()
            if count := re.fullmatch(r"(?:\S+ for )?(\d+)(?: (?!retr|fallb)[a-z ]+)?", words):
                listed = {run.run_id for run in runs_at(site, href)}
                assert len(listed) == int(count[1]) and listed <= everything, (query, words)
                checked += 1
        headings = re.findall(r'<th class="amount">(.*?)</th>', table)
        for row in re.findall(r"<tr>\s*(<td.*?)</tr>", table, re.S)[:8]:
            assert_row_links(site, headings, row, everything)
            checked += 1
    assert checked > 300


def test_the_overview_of_a_list_has_the_same_runs_however_they_are_dated(site):
    page = site.get(link(site.get("/").text, "Overview of these runs")).text
    assert LINK.search(page)[2] == "45"
    assert "1 run dated in the future" in page and "1 earlier run" in page
    assert LINK.search(site.get("/overview").text)[2] == "43"


@pytest.mark.parametrize(("period", "unit", "slots"), [("1d", "hour", 25), ("7d", "day", 8)])
def test_the_plots_cover_the_period_that_was_asked_for(site, period, unit, slots):
    page = site.get(f"/overview?since={period}").text
    outcomes = re.search(rf"Outcomes by {unit}.*?</figure>", page, re.S)[0]
    assert set(re.findall(r'width="([\d.]+)%"', outcomes)) == {str(round(72 / slots, 2))}
    assert sum(map(int, re.findall(r": (\d+) ", outcomes))) + 1 == int(LINK.search(page)[2])  # one is ahead
    assert 3 <= outcomes.count("<text") <= 6


def test_totals_by_any_attribute_are_a_click_away_and_paged(site):
    address, seen = link(site.get("/overview?period=all").text, "By task"), []
    while address:
        table = site.get(address).text.split('id="groups"')[1]
        seen += re.findall(r"<tr>\s*<td><a [^>]*>(\d+)", table)
        address = ">Next<" in table and link(table, "Next")
    assert sorted(map(int, seen)) == list(range(45))


def follow(page, words, within="body"):
    with page.expect_navigation():
        page.locator(within).get_by_role("link", name=words, exact=True).click()


@pytest.mark.parametrize(
    ("query", "by", "group"),
    [
        ("tool=lookup", "tool", "refund"),
        ("model=gpt-4o", "model", "in-house"),
        ("", "conversation", "(none)"),
    ],
)
def test_clicking_a_group_lists_the_runs_that_it_counted(page, site, query, by, group):
    page.goto(f"{site.base_url}/overview?period=all&{query}&by={by}")
    row = page.locator("#groups tr").filter(has=page.get_by_role("link", name=group, exact=True))
    counted = int(row.locator(".amount").first.inner_text())
    follow(page, group, "#groups")
    assert 0 < counted < 45
    expect(page.locator(".runs .task code")).to_have_count(counted)


def test_a_person_goes_from_the_list_through_the_pages_of_totals_to_a_period(page, site):
    page.goto(str(site.base_url))
    follow(page, "Overview of these runs")
    expect(page.locator(".totals b").first).to_have_text("45")
    follow(page, "By task")
    follow(page, "Next", "#groups")
    expect(page.locator("#groups .pager")).to_contain_text("21 to 40 of 45")
    for period, unit in [("7 days", "day"), ("24 hours", "hour")]:
        follow(page, period)
        expect(page.locator(".plot h2").first).to_have_text(f"Outcomes by {unit}")
        ticks = [tick.bounding_box() for tick in page.locator(".plot").first.locator("text").all()]
        assert len(ticks) >= 3 and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(ticks))
