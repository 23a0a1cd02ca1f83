"""The viewer as a person uses it: real Chromium, a real server, and runs recorded by real processes."""

import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from playwright.sync_api import expect

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings
from support.sample_spans import recorded_run
from support.serving import serving

MARKUP = "</dd></div><script>alert(1)</script><img src=x onerror=alert(2)><a href=javascript:alert(3)>go</a>"
AGENT_FED_BY_STDIN = """
import sys
import otel_trajectory as trajectory

@trajectory.tool
def fetch(page):
    return page

trajectory.install()
with trajectory.run(sys.argv[1], run_id=sys.argv[1]) as run:
    for line in sys.stdin:
        fetch(line.strip())
    run.finish("Done.")
"""


def run_ids(page):
    return [text.partition("-")[0] for text in page.locator(".runs .task code").all_inner_texts()]


def test_two_clicks_lead_from_the_list_to_the_step_where_the_crashed_run_was_killed(page, demo_site):
    page.goto(demo_site)
    page.get_by_role("row").filter(has_text="crashed-").get_by_role("link").click()
    for above_the_fold in ("h1", ".why .state", ".budget >> nth=0"):
        expect(page.locator(above_the_fold)).to_be_in_viewport()

    page.get_by_role("link", name="Look first at step 4").click()
    step = page.locator(".step:target")
    expect(step).to_be_in_viewport()
    expect(step).to_contain_text(re.compile("refund.*irreversible.*never finished.*A-52", re.S))
    expect(page.locator(".step:target + .break")).to_contain_text("Attempt 1 went silent")
    span_link = step.get_by_role("link", name="Jaeger").get_attribute("href")
    assert re.fullmatch(r"http://localhost:16686/trace/[0-9a-f]{32}\?uiFind=[0-9a-f]{16}", span_link)


def test_a_model_steps_whole_input_and_its_fork_command_are_a_click_away(page, live_site):
    url, sink = live_site
    sink.ingest(Batch(recorded_run("4471", "Count them", results=range(40))))
    page.goto(f"{url}/runs/4471")
    step = page.locator(".kind-model").last
    step.get_by_text("fork", exact=True).click()
    expect(step.get_by_text("replay 4471 --agent MODULE:FUNCTION --from-step 81")).to_be_visible()
    step.get_by_role("link", name="input").click()
    expect(page.locator(".message.new h4 span")).to_have_text(["80 · new", "81 · new"])
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator(".message.user")).to_contain_text("Count them")


def test_a_link_to_a_call_outlives_the_late_arrival_of_its_model_span(page, live_site):
    spans = recorded_run("late", results=["line\n" * 40 + "END"])
    models = [span for span in spans if "gen_ai.request.model" in span.attributes]
    url, sink = live_site
    sink.ingest(Batch([span for span in spans if span not in models]))
    page.goto(f"{url}/runs/late")
    fragment = page.locator(".kind-tool .number").get_attribute("href")
    expect(page.locator(".step")).to_have_count(1)
    sink.ingest(Batch(models))
    for address in (fragment, fragment.replace("#step-", "?step=")):
        page.goto("about:blank")
        page.goto(f"{url}/runs/late{address}")
        expect(page.locator(".step:is(.target, :has(> :target)) .number")).to_have_text("2")

    result = page.locator(".part.got .value")
    folded = result.bounding_box()["height"]
    page.get_by_label("Expand all").check()
    assert result.bounding_box()["height"] > 3 * folded

    page.goto(f"{url}/runs/late#step-gone")
    expect(page.get_by_role("alert")).to_contain_text("has no step 'gone'")


def test_filters_and_search_combine_and_live_in_the_address(page, demo_site):
    page.goto(demo_site)
    page.get_by_role("link", name="Goal achieved").click()
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Attribute").fill("tenant=globex")
    page.get_by_role("button", name="Apply").click()
    expect(page).to_have_url(f"{demo_site}/?termination=goal_achieved&where=tenant%3Dglobex")
    assert run_ids(page) == ["fallback", "delegated"]

    page.get_by_role("searchbox").fill("NORTHGATE")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("search=NORTHGATE"))
    assert run_ids(page) == ["delegated"]

    page.get_by_role("link", name="Remove the filter where").click()
    expect(page).to_have_url(f"{demo_site}/?termination=goal_achieved&search=NORTHGATE")


def test_comparing_shows_the_look_up_that_the_lucky_guess_skipped(page, demo_site):
    page.goto(f"{demo_site}/runs/refund")
    page.locator(".actions").get_by_role("link", name="Compare").click()
    page.get_by_role("row").filter(has_text="guessed-").get_by_role("link").click()
    expect(page.locator(".pair.dropped").filter(has_text="lookup_order")).to_contain_text(
        ["asked for lookup_order", "They part here"]
    )
    expect(page.get_by_role("row").filter(has_text="check.grounded")).to_contain_text(
        re.compile("✓ pass\\s+✗ fail")
    )
    left, right = (side.bounding_box() for side in page.locator(".pair.same").first.locator(".step").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]


def test_a_run_can_be_labelled_held_and_downloaded(page, demo_site):
    page.goto(f"{demo_site}/runs/fallback")
    page.get_by_text("Label", exact=True).click()
    page.get_by_role("button", name="Wrong").click()
    page.get_by_text("Hold", exact=True).click()
    page.get_by_role("button", name="Hold this run").click()
    expect(page.locator(".actions .tag")).to_have_text("held")

    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Report").click()
    assert "outcome=fail" in Path(download.value.path()).read_text("utf-8")

    page.get_by_role("link", name="outcome=fail").click()
    expect(page.get_by_role("row").filter(has_text="fallback-")).to_contain_text("held")
    assert run_ids(page) == ["fallback"]


def test_the_overviews_bars_and_failure_classes_lead_to_their_runs(page, demo_site):
    page.goto(f"{demo_site}/overview")
    page.locator(".area .series.budget_exhausted").click()
    expect(page).to_have_url(re.compile("termination=budget_exhausted"))
    assert run_ids(page) == ["looping"]

    page.go_back()
    page.get_by_role("link", name="tool print_return_label").click()
    expect(page).to_have_url(re.compile("failure="))
    assert run_ids(page) == ["failed"]


def test_the_keyboard_alone_gets_from_the_list_to_a_steps_permalink(page, demo_site):
    page.goto(f"{demo_site}/?search=red+kettle")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/runs/looping-*")
    for key in ("j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step:target .number")).to_have_text("2")


def test_each_page_fits_a_phone_and_loads_nothing_from_elsewhere(page, demo_site):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/runs/delegated", "/compare?a=refund&b=guessed", "/overview", "/compare?a=refund"):
        page.goto(demo_site + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    assert [url for url in requested if not url.startswith(demo_site)] == []


def test_a_live_run_appears_grows_and_ends_with_its_markup_shown_as_text(page, store_folder):
    with serving(store_folder, "--no-grpc") as server:
        page.goto(server.url)
        expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        command = [sys.executable, "-c", AGENT_FED_BY_STDIN, MARKUP]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, bufsize=1) as agent:
            page.get_by_role("row").filter(has_text="running").get_by_role("link").click()
            expect(page.locator("h1")).to_have_text(MARKUP)

            print("line " * 600, file=agent.stdin)
            page.locator(".part.got").get_by_text("Show all").click()
            print(MARKUP, file=agent.stdin)
            expect(page.locator(".part.got .value").nth(1)).to_have_text(MARKUP)
            expect(page.locator(".part.got").get_by_text("Show less")).to_be_visible()
        expect(page.locator(".why .state")).to_contain_text("goal achieved")
        assert page.locator("main").locator("script, img, a[href^=javascript]").count() == 0


def test_the_list_takes_in_a_new_run_without_disturbing_a_reader_and_says_when_it_cannot(page, store_folder):
    with (
        closing(open_sink(Settings(store=str(store_folder)))) as sink,
        serving(store_folder, "--no-grpc") as server,
    ):
        sink.ingest(Batch(recorded_run("first")))
        page.goto(server.url)
        page.get_by_role("searchbox").fill("half a wor")
        sink.ingest(Batch(recorded_run("second")))
        expect(page.locator(".row-link")).to_have_count(2)
        expect(page.get_by_role("searchbox")).to_have_value("half a wor")
        expect(page.get_by_role("searchbox")).to_be_focused()
        server.kill()
        expect(page.get_by_text("Not updating")).to_be_visible()


def test_with_tokens_a_reader_signs_in_to_look_and_needs_another_to_label(page, demo_store, store_folder):
    shutil.copytree(demo_store, store_folder)
    tokens = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "change", "write")}
    with serving(store_folder, "--no-grpc", **tokens) as server:
        page.goto(f"{server.url}/runs/failed")
        expect(page.get_by_text("jacket")).to_have_count(0)
        page.get_by_label("Token").fill(tokens["read_token"])
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("jacket")

        page.get_by_role("link", name="Sign in to label").click()
        page.get_by_label("Token").fill(tokens["change_token"])
        page.keyboard.press("Enter")
        expect(page.get_by_text("Label", exact=True)).to_be_visible()


def test_long_runs_are_compared_at_once_and_their_verdicts_follow(page, live_site):
    url, sink = live_site
    for name, goal in (("within", {}), ("beyond", {"trajectory.budget.steps": 1})):
        sink.ingest(Batch(recorded_run(name, results=range(260), goal=goal)))
    assert "Wait for the checks" in page.goto(f"{url}/compare?a=within&b=beyond").text()
    expect(page.get_by_role("row").filter(has_text="check.within_budget")).to_contain_text("fail")
    expect(page.locator("#pending")).to_have_count(0)
