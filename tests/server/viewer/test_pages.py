"""What the pages say for stores and addresses that a browser test would be slow to cover."""

import html
import re
import time

import httpx
import pytest

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.rendering.links import run_url
from otel_trajectory.settings import Settings
from support.sample_spans import recorded_run
from support.serving import serving

DAY = 86_400
NOON = (time.time() // DAY - 100) * DAY + DAY / 2
ODD_IDS = ["a/b?c#d&e f", "..", "订单%2F", '"><i>']
MARKUP = "<script>alert(1)</script>"
CHAT = {"gen_ai.conversation.id": "a/b&c"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / "store"
    results = [f"result {number}" for number in range(300)]
    runs = [
        recorded_run("long", results=results, start=NOON),
        recorded_run("long-twin", results=[*results[:200], "another", *results[201:]], start=NOON),
        recorded_run("huge", results=["word " * 6000 + "END"], start=NOON),
        recorded_run("marked", MARKUP, agent=MARKUP, tool=MARKUP, attributes={MARKUP: MARKUP}, start=NOON),
        recorded_run("old", reason="error", start=NOON - 40 * DAY),
        recorded_run("turn-1", "First things", goal=CHAT, start=NOON - 9),
        recorded_run("turn-2", "And then", goal=CHAT, start=NOON - 8),
        recorded_run("same-task", "First things", start=NOON - 10),
        *(recorded_run(run_id, start=NOON) for run_id in ODD_IDS),
        *(recorded_run(f"bulk{n}", agent="bulk", start=NOON - n % 3 * 2 * DAY + n) for n in range(60)),
    ]
    sink = open_sink(Settings(store=str(folder)))
    sink.ingest(Batch([span for spans in runs for span in spans]))
    sink.close()
    with serving(folder, "--no-grpc") as server, httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


def link(response, words):
    (href,) = set(re.findall(rf'<a [^>]*href="([^"]*)"[^>]*>\s*{words}', response.text))
    return html.unescape(href)


def listed(response):
    return re.findall(r'class="row-link" id="run-([^"]*)"', response.text)


def numbers(response):
    return [int(number) for number in re.findall(r'class="number"[^>]*>(\d+)<', response.text)]


def test_paging_keeps_the_filter_and_meets_every_run_once(site):
    first = site.get("/?agent=bulk")
    second = site.get(link(first, "Older"))
    assert (len(listed(first)), "Older" in second.text) == (50, False)
    assert sorted(listed(first) + listed(second)) == sorted(f"bulk{n}" for n in range(60))


def test_a_long_run_is_paged_and_a_steps_link_opens_its_page(site):
    first = site.get("/runs/long")
    assert numbers(first) == list(range(1, 151))
    assert numbers(site.get(link(first, "Last"))) == [601]
    assert numbers(site.get(link(first, "show all"))) == list(range(1, 602))
    step_id = site.get("/api/runs/long").json()["steps"][399]["id"]
    assert f'id="step-{step_id}"' in site.get("/runs/long", params={"step": step_id}).text


def test_a_long_runs_page_does_not_wait_for_its_checks_but_then_remembers_them(site):
    first = site.get("/runs/long-twin")
    assert "within_budget" not in first.text
    assert "within_budget" in site.get(link(first, "Wait for the checks")).text
    assert "within_budget" in site.get("/runs/long-twin?from=150").text


def test_a_value_too_long_for_the_page_is_one_link_away(site):
    page = site.get("/runs/huge")
    assert "END" not in page.text
    assert "word END" in site.get(link(page, "Open it whole")).text


def test_a_comparison_skips_long_stretches_that_are_the_same(site):
    page = site.get("/compare?a=long&b=long-twin")
    assert "The paths part at step 402." in page.text
    assert re.findall(r"(\d+) steps match", page.text) == ["401", "199"]
    assert numbers(site.get(link(page, "199 steps match")))[0] == 403


def test_the_chooser_offers_the_same_task_first_searches_and_survives_a_mistyped_id(site):
    assert listed(site.get("/compare?a=turn-1"))[0] == "same-task"
    assert listed(site.get("/compare?a=turn-1&search=And+then")) == ["turn-2"]
    page = site.get("/compare?a=turn-1&b=nothing")
    assert page.status_code == 404 and 'value="nothing"' in page.text and "same-task" in listed(page)


def test_a_conversation_is_one_dialogue_and_leads_to_each_turns_steps(site):
    page = site.get(link(site.get("/runs/turn-2"), "Conversation"))
    assert re.findall(r"First things|And then|Turn \d", page.text) == [
        "Turn 1",
        "First things",
        "Turn 2",
        "And then",
    ]
    assert re.findall(r'href="/runs/([^"]*)"', page.text) == ["turn-1", "turn-2"]


def test_a_runs_page_shows_each_hold_and_a_label_given_since_it_was_last_opened(site):
    assert "Legal case 77" not in site.get("/runs/same-task").text
    for reason in ("Legal case 77", "Audit"):
        site.post("/hold", data={"run": "same-task", "reason": reason})
    site.post("/label", data={"run": "same-task", "name": "tone", "value": "curt"})
    page = site.get("/runs/same-task").text
    assert re.search(r"Legal case 77.*?since \d{4}-.*?Audit.*?Release all 2 holds", page, re.S)
    assert "tone=curt" in page


@pytest.mark.parametrize("run_id", ODD_IDS)
def test_any_run_id_has_a_page_and_downloads_as_the_apis_json(site, run_id):
    page = site.get(run_url(run_id))
    download = site.get(link(page, "Trajectory"))
    assert download.json()["run_id"] == run_id
    assert re.fullmatch(r'attachment; filename="run-\w+\.json"', download.headers["content-disposition"])


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/runs/marked",
        "/compare?a=marked",
        "/step?run=marked&id=1",
        "/compare?a=marked&b=huge",
        f"/overview?by={MARKUP}",
    ]
    + [f"{page}{MARKUP}" for page in ("/?search=", "/?since=", "/runs/", "/overview?agent=")],
)
def test_stored_and_typed_markup_stays_text_on_every_page(site, path):
    page = site.get(path).text
    assert MARKUP not in page and html.escape(MARKUP) in page


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/nothing", 404, "No run has an id that starts with"),
        ("/runs/bulk", 404, "Several run ids start with"),
        ("/runs/long?from=x", 400, "whole number"),
        ("/?since=yesterday", 400, "is not a time such as"),
        ("/?colour=red", 400, "colour"),
        ("/?agent=nobody", 200, "No run matches"),
        ("/overview?agent=nobody", 200, "No run matches"),
        ("/step?run=long&id=nothing", 404, "has no step"),
        ("/runs/huge?step=nothing", 200, "has no step"),
        ("/conversation?id=nothing", 404, "No run is part of"),
        ("/download", 400, "needs a value"),
    ],
)
def test_a_mistake_in_the_address_gets_a_page_that_names_it(site, path, status, words):
    response = site.get(path)
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert words in response.text


def test_an_unchanged_run_costs_a_watcher_no_page(site):
    version = f"{site.get('/api/runs/huge').json()['revision']}-goal_achieved"
    assert site.get("/runs/huge", params={"seen": version}).status_code == 204
    assert site.get("/runs/huge", params={"seen": "0-running"}).status_code == 200


def test_a_label_is_set_and_removed_by_a_form_but_not_by_another_sites_form(site):
    def labels_after(value, **headers):
        site.post("/label", data={"run": "old", "name": "评分", "value": value}, headers=headers)
        return site.get("/api/runs/old").json()["labels"]

    assert labels_after("好", origin="http://elsewhere.example") == {}
    assert labels_after("好") == {"评分": "好"}
    assert labels_after("") == {}
