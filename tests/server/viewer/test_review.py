"""The review queue, as a reviewer uses it in real Chromium."""

import json
from contextlib import closing
from random import Random

import pytest
from playwright.sync_api import expect

from otel_trajectory import open_store
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.server.viewer.queue import Queues, mixed
from otel_trajectory.settings import Settings
from support.sample_spans import recorded_run, tool_run
from support.serving import serving

TOKEN = "a" * 20


def store_runs(folder, *runs):
    with closing(open_sink(Settings(store=str(folder)))) as sink:
        sink.ingest(Batch([span for run in runs for span in run]))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review") / "store"
    plain = [recorded_run(f"plain-{number}") for number in range(3)]
    doubted = recorded_run("over-budget", goal={"trajectory.budget.steps": 1})
    store_runs(
        folder, *plain, doubted, recorded_run("going", reason=None, start=2**31), tool_run("long", 200)
    )
    with (
        serving(folder, "--no-grpc", reviewer_tokens=json.dumps({"ana": TOKEN})) as server,
        open_store(folder) as store,
    ):
        yield server.url, store


def sign_in(page, address):
    page.goto(address)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.wait_for_url("**/runs/**")


def press_and_move_on(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_keys_take_a_reviewer_through_a_filter_and_then_through_the_disagreements(page, site):
    url, store = site
    sign_in(page, f"{url}/review?agent=clerk")
    expect(page.locator("#review")).to_contain_text("1 of 4 · agent clerk")
    expect(page.locator("#identity")).to_contain_text("over-budget")
    press_and_move_on(page, "r")

    second = page.locator("#identity code").inner_text()
    page.keyboard.type("jjxnwrong shelf <b>\n")
    press_and_move_on(page, "w")
    [label] = (run := store.get(second)).feedback
    assert (label.value, label.by, label.comment, label.step) == (
        "fail",
        "ana",
        "wrong shelf <b>",
        run.steps[1].id,
    )

    press_and_move_on(page, "b")
    expect(page.locator("#review [aria-pressed=true]")).to_have_text("✗ Wrong")
    expect(page.locator("#unmark")).to_contain_text("at step 2")
    for key in "ssr":
        press_and_move_on(page, key)
    page.get_by_role("link", name="1 run still to review").click()
    page.wait_for_url("**/runs/**")
    press_and_move_on(page, "r")
    expect(page.locator("main")).to_contain_text("25% wrong (5 to 70%) in a random sample of 4")

    page.get_by_role("link", name="agree with the reviews").click()
    page.get_by_role("row").filter(has_text="any rule").get_by_text("1 false alarm, 1 missed").click()
    expect(page.locator("#identity")).to_contain_text("over-budget")
    page.wait_for_load_state()
    press_and_move_on(page, "w")
    expect(page.locator("#identity")).to_contain_text(second)
    assert store.get("over-budget").labels == {"outcome": "fail"}


def test_labelling_keeps_the_place_in_a_long_run(page, site):
    url, store = site
    sign_in(page, f"{url}/runs/long?from=150")
    page.get_by_label("Step 180 went wrong").check()
    page.get_by_label("Note").fill("It read the same page")
    step = page.locator(".step:has(:checked)")
    before = step.bounding_box()["y"]
    page.locator("#review").get_by_role("button", name="Wrong").click()
    expect(page.locator("#label-menu summary")).to_have_text("Label: wrong")
    expect(step.locator(".tag")).to_contain_text("outcome")
    assert step.bounding_box()["y"] == pytest.approx(before, abs=1)
    run = store.get("long")
    assert (run.feedback[0].step, run.feedback[0].comment) == (run.step(180).id, "It read the same page")


def test_a_note_and_the_queue_survive_turning_the_page_of_a_long_run(page, site):
    url, store = site
    store.label("long", {"outcome": None}, by="ana")
    sign_in(page, f"{url}/review?agent=finder")
    page.keyboard.type("jxnLost\n")
    page.get_by_role("link", name="Later").first.click()
    expect(page.locator("#review")).to_contain_text("1 of 1")
    expect(page.locator("#unmark")).to_contain_text("at step 1")
    expect(page.get_by_label("Note")).to_have_value("Lost")


def test_two_reviewers_get_different_runs_and_suspicious_ones_do_not_bias_the_rate(store_folder):
    store_runs(store_folder, *(tool_run(f"r{number}") for number in range(60)))
    with open_store() as store:
        wrong = {f"r{number}" for number in range(12)}
        for run_id in wrong:
            store.label(run_id, {"thumbs": "down"})
        queues = Queues(store)
        queue = queues.get("began=1")
        assert [queues.next_run(queue, None, name) for name in ("ana", "bo", "ana")] == [
            queue.order[i] for i in (0, 1, 0)
        ]
        assert set(queue.order[:4]) <= wrong <= set(queue.order[:15])
        for run_id in queue.order[:25]:
            store.label(run_id, {"outcome": "fail" if run_id in wrong else "pass"})
        found, size = queues.sample(queue)
        assert size >= 5
        assert found == len(wrong.intersection(queue.shuffled[:size])) < len(wrong)


def test_older_runs_get_their_turn_once_the_newest_are_reviewed(store_folder, monkeypatch):
    monkeypatch.setattr("otel_trajectory.server.viewer.queue.MAX_RUNS", 2)
    store_runs(store_folder, *(tool_run(f"r{number}", start=10**9 + number) for number in range(5)))
    with open_store() as store:
        for run_id in ("r3", "r4"):
            store.label(run_id, {"outcome": "pass"})
        queue = Queues(store).get("began=1")
        assert (sorted(queue.order), queue.is_cut) == (["r1", "r2"], True)


def test_every_fifth_run_is_the_next_of_the_random_order():
    ranked = [str(number) for number in range(200)]
    shuffled = Random(1).sample(ranked, len(ranked))
    order = mixed(ranked, shuffled)
    assert sorted(order) == sorted(ranked)
    for place in range(4, 200, 5):
        assert order[place] == next(each for each in shuffled if each not in order[:place])
