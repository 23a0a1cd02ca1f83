"""The `judge` command and function, against a scripted model through the real `openai` client."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import otel_trajectory as trajectory
from otel_trajectory.judging.sampling import SampleJudge
from otel_trajectory.settings import load_settings
from otel_trajectory.store.database import DatabaseStore
from support.scripted_http import scripted_server
from support.scripted_judge import PASS, completion, fail, prompt_of, scripted_judge
from support.serving import serving
from support.store_files import everything_in

WRONG_AMOUNT = fail("4", '"amount": 99')


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_proved_failure_is_stored_and_counts_wherever_checks_do(cli, ingest):
    ingest("r")
    with scripted_judge([WRONG_AMOUNT]) as model:
        (verdict,) = lines(cli("judge", "r", *model.options, "--json", exit_code=1))
    step = lines(cli("show", "r", "--json"))[0]["steps"][3]
    assert (verdict["check"], verdict["model"], verdict["steps"]) == ("task_done", "gpt-4o", [step["id"]])
    assert lines(cli("check", "r", "--json", exit_code=1))[-1] == verdict
    assert lines(cli("check", "r", "-c", "task_done", "--json", exit_code=1)) == [verdict]
    assert [run["run_id"] for run in lines(cli("list", "--failed-check", "task_done", "--json"))] == ["r"]


def test_a_verdict_is_paid_for_once_for_each_content_question_and_model(cli, ingest, tmp_path):
    ingest("r")
    question = tmp_path / "polite.md"
    with scripted_judge([PASS]) as model:

        def calls_after(text, *more):
            question.write_bytes(text)
            cli("judge", "--judge", question, *model.options, *more)
            return len(model.prompts)

        assert calls_after(b"Was it polite?\n") == 1
        cli("label", "r", "seen=yes")
        assert calls_after("Was it\r\npolite?".encode("utf-16")) == 1
        assert calls_after(b"Was it polite?", "--model", "gpt-4o-mini") == 2
        assert calls_after(b"Was it polite?") == 2
        assert lines(cli("check", "r", "--json"))[-1]["model"] == "gpt-4o"
        assert calls_after(b"Was it kind?") == 3
        ingest(
            "r", extra=[{"role": "user", "content": "Thanks"}, {"role": "assistant", "content": "Go away"}]
        )
        assert "polite" not in [verdict["check"] for verdict in lines(cli("check", "r", "--json"))]
        assert calls_after(b"Was it kind?") == 4


def test_a_failure_without_its_quotation_is_asked_once_more_and_is_then_unknown(cli, ingest):
    ingest("r")
    unproved = fail("4", "amount: 250")
    with scripted_judge([unproved]) as model:
        for _ in range(2):
            assert lines(cli("judge", *model.options, "--json"))[0]["verdict"] == "unknown"
        assert ["Answer again" in prompt for prompt in model.prompts] == [False, True]
    with scripted_judge([unproved, WRONG_AMOUNT]) as model:
        cli("judge", *model.options, "--retry-unknown", exit_code=1)


@pytest.mark.parametrize(
    ("reply", "reason"), [(completion("Fine."), "not the JSON"), ((400, {}), "answered 400")]
)
def test_a_bad_reply_is_unknown_with_its_cause(cli, ingest, reply, reason):
    ingest("r")
    with scripted_judge([reply]) as model:
        (line,) = lines(cli("judge", *model.options, "--json"))
    assert line["verdict"] == "unknown" and reason in line["reason"]


def test_it_waits_out_a_rate_limit_stops_on_a_bad_key_and_resumes(cli, ingest):
    ingest("a", "b", "c")
    with scripted_judge([(429, {"retry-after-ms": 50}), PASS, (401, {})]) as model:
        assert "answered 401" in cli("judge", *model.options, "--concurrency", 1, exit_code=2).stderr
        assert model.requests[1].at - model.requests[0].at >= 0.05
    with scripted_judge([PASS]) as model:
        assert len(lines(cli("judge", *model.options, "--json"))) == 3
        assert len(model.prompts) == 2


@pytest.mark.parametrize("name", ["gpt-4o", "a-model-with-no-price"])
@pytest.mark.parametrize("cap", [0, 0.03, 0.5])
def test_the_cap_holds_when_every_reply_is_as_dear_as_it_could_be(cli, ingest, name, cap):
    ingest(*(f"r{n}" for n in range(24)))
    prices, spent = (2.5, 10) if name == "gpt-4o" else (15, 75), []

    def dearest(prompt):
        limit = max(json.loads(request.body)["max_tokens"] for request in model.requests[-1:])
        spent.append((len(prompt) * prices[0] + limit * prices[1]) / 1e6)
        return completion(PASS, tokens=(len(prompt), limit))

    with scripted_judge(dearest) as model:
        result = cli("judge", *model.options, "--model", name, "--max-cost", cap)
    assert sum(spent) <= cap and "to stay under --max-cost" in result.stderr
    assert spent or cap < 0.5


def test_nothing_is_sent_on_a_dry_run_or_with_no_model(cli, ingest):
    ingest("a", "b")
    with scripted_judge([PASS]) as model:
        (estimate,) = lines(cli("judge", *model.options, "--dry-run", "--json"))
        assert "--model" in cli("judge", *model.options[2:], exit_code=2).stderr
    assert (estimate["requests"], model.prompts) == (2, []) and 0.005 < estimate["cost_usd"] < 0.05
    assert "OPENAI_API_KEY" in cli("judge", "--model", "gpt-4o", exit_code=2).stderr


def test_judges_share_a_prefix_and_see_no_label_and_no_secret(cli, ingest):
    ingest("r", extra=[{"role": "user", "content": "Mail ana@example.com"}], reward=0.0)
    cli("label", "r", "note=PLANTED")
    with scripted_judge([PASS]) as model:
        cli("judge", "--judge", "task_done", "--judge", "actions_needed", *model.options)
    first, second = (prompt.partition("the question]") for prompt in model.prompts)
    assert first[0] == second[0] and first[2] != second[2] and "I have refunded 99" in first[0]
    assert not any(word in model.prompts[0] for word in ("PLANTED", "reward", "ana@example.com"))
    assert "tools" not in json.loads(model.requests[0].body)


def test_a_batch_is_written_answered_and_read_with_one_more_round_for_an_unproved_failure(
    cli, ingest, tmp_path
):
    ingest("good", "bad", "vague", "lost")
    requests, replies = tmp_path / "in.jsonl", tmp_path / "out.jsonl"

    def round_of(answers, exit_code):
        cli("judge", "--model", "gpt-4o", "--write-batch", requests)
        asked = [json.loads(line) for line in requests.read_text("utf-8").splitlines()]
        assert {(line["method"], line["url"]) for line in asked} == {("POST", "/v1/chat/completions")}
        assert all("Refund order A-17" in prompt_of(line["body"]) for line in asked)
        out = []
        for line in asked:
            answer = answers[json.loads(line["custom_id"])[0]]
            response = answer and {"status_code": 200, "body": completion(answer)}
            out.append({"custom_id": line["custom_id"], "response": response, "error": {"code": "expired"}})
        replies.write_text("\r\n".join(map(json.dumps, out)), "utf-8-sig")
        read = lines(cli("judge", "--read-batch", replies, "--json", exit_code=exit_code))
        return {line["run_id"]: line["verdict"] for line in read}

    first = {"good": PASS, "bad": WRONG_AMOUNT, "vague": fail("4", "no such words"), "lost": None}
    assert round_of(first, 1) == {"good": "pass", "bad": "fail", "vague": "unknown", "lost": "unknown"}
    cli("judge", "--read-batch", replies, exit_code=1)
    assert [j["cost_usd"] for j in lines(cli("show", "bad", "--json"))[0]["judgements"]] == [0.00175]
    assert round_of(first | {"lost": PASS}, 0) == {"vague": "unknown", "lost": "pass"}
    assert "Wrote 0 requests" in cli("judge", "--model", "gpt-4o", "--write-batch", tmp_path / "none").stderr
    assert "output file" in cli("judge", "--read-batch", requests, exit_code=2).stderr


def test_forget_reaches_a_verdict(cli, ingest, store_folder):
    ingest("r")
    with scripted_judge([WRONG_AMOUNT | {"cause": "A-CAUSE-TO-FIND"}]) as model:
        cli("judge", *model.options, exit_code=1)
    cli("stats", "--by", "failure")
    assert "A-CAUSE-TO-FIND" in everything_in(store_folder)
    cli("forget", "r", "--yes")
    assert "A-CAUSE-TO-FIND" not in everything_in(store_folder)


def test_python_judges_through_a_server_and_a_token_that_may_not_store_a_verdict_buys_none(
    cli, ingest, store_folder, monkeypatch
):
    ingest("r")
    monkeypatch.setenv("OTEL_TRAJECTORY_TOKEN", "r" * 20)
    with (
        serving(store_folder, "--no-grpc", read_token="r" * 20, change_token="c" * 20) as server,
        scripted_judge([WRONG_AMOUNT]) as model,
        trajectory.open_store(server.url, token="c" * 20) as store,
    ):
        assert "refused access" in cli("judge", *model.options, "--store", server.url, exit_code=2).stderr
        assert model.prompts == []
        for _ in range(2):
            (verdict,) = trajectory.judge(store.find(), model="m", base_url=model.options[3], store=store)
        assert (verdict.verdict, store.verdicts("r")[-1], len(model.prompts)) == ("fail", verdict, 1)


def test_a_server_judges_a_sample_under_a_daily_cap_that_outlasts_a_restart(ingest):
    ingest(*(f"r{n}" for n in range(40)))
    soon = datetime.now(UTC) + timedelta(minutes=1)
    with scripted_judge([completion(PASS, tokens=(4000, 1000))]) as model:  # two cents each

        def judged(**more):
            settings = load_settings(
                judge_model="gpt-4o", judge_base_url=model.options[3], judge_sample=0.5, **more
            )
            with DatabaseStore(settings) as store:
                SampleJudge(store).once(soon)
            return len(model.prompts)

        assert 3 <= judged(judge_daily_cost=0.1) == judged(judge_daily_cost=0.1) <= 5
        assert 12 <= judged(judge_daily_cost=5) <= 28


def test_an_outage_costs_a_server_nothing_and_its_runs_are_judged_afterwards(ingest):
    ingest("a", "b")
    soon, replies = datetime.now(UTC) + timedelta(minutes=1), [(429, {"retry-after": 0})]
    with scripted_judge(lambda _: replies[-1]) as model:
        given = {"judge_base_url": model.options[3], "judge_sample": 1, "judge_daily_cost": 0.1}
        with DatabaseStore(load_settings(judge_model="gpt-4o", **given)) as store:
            sampler = SampleJudge(store)
            with pytest.raises(trajectory.TrajectoryError, match="429"):
                sampler.once(soon)
            replies.append(PASS)
            sampler.once(soon)
            assert [run.judges for run in store.summaries()] == [("task_done",)] * 2


def test_a_lost_reply_counts_as_spent_and_is_not_sent_again(cli, ingest):
    ingest("r")
    with scripted_server(lambda request: None) as server:
        result = cli("judge", "--model", "gpt-4o", "--base-url", server.url)
    assert len(server.requests) == 1 and "was lost" in result.stderr and "It cost $0.09" in result.stderr
    assert (
        "cannot be used"
        in cli("judge", "--model", "m", "--base-url", "http://127.0.0.1:x", exit_code=2).stderr
    )


def test_a_bad_reply_does_not_undo_a_proved_failure(cli, ingest):
    ingest("r")
    with scripted_judge([WRONG_AMOUNT, completion("Hmm")]) as model:
        cli("judge", *model.options, exit_code=1)
        cli("judge", *model.options, "--model", "weak")
    assert lines(cli("check", "r", "--json", exit_code=1))[-1]["model"] == "gpt-4o"


def test_a_verdict_that_comes_after_sampling_brings_no_content_back(cli, ingest, store_folder):
    ingest("r", amount=25)
    with trajectory.open_store() as store, scripted_judge([PASS | {"reason": "A-REASON-TO-FIND"}]) as model:
        run = store.get("r")
        cli("retention", "set", "--sample-successes", "0", "--grace", "0s", "--yes")
        cli("prune")
        for _ in range(2):
            trajectory.judge(run, model="m", base_url=model.options[3], store=store)
    assert len(model.prompts) == 1 and "A-REASON-TO-FIND" not in everything_in(store_folder)


def test_agreement_scores_judges_and_rules_and_leaves_out_the_examples(cli, ingest):
    truth = {
        "caught": "fail",
        "missed": "fail",
        "alarm": "pass",
        "fine": "pass",
        "quiet": "pass",
        "shown": "fail",
    }
    for number, (run_id, outcome) in enumerate(truth.items()):
        ingest(run_id, amount=99 if number % 2 == 0 and run_id != "quiet" else 25)
        cli("label", run_id, f"outcome={outcome}")
    with scripted_judge(
        lambda p: WRONG_AMOUNT if "refunded 99" in p.partition("ends here")[0] else PASS
    ) as model:
        cli("judge", *model.options, "--example", "shown", exit_code=1)
    assert sum("found this example's result wrong" in prompt for prompt in model.prompts) == 5
    rows = {row["check"]: row for row in lines(cli("agreement", "--json"))}
    row = rows["task_done"]
    assert (row["runs"], row["precision"], row["recall"], rows["any rule"]["runs"]) == (5, 0.5, 0.5, 6)
    assert (row["balanced_accuracy"], row["false_alarms"], row["missed"]) == (
        pytest.approx(7 / 12),
        ["alarm"],
        ["missed"],
    )
    assert row["intervals"]["recall"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    assert "task_done missed: missed" in cli("agreement").stdout


def test_a_fault_in_the_middle_of_a_run_that_is_longer_than_the_window_is_found(cli, ingest, monkeypatch):
    turns = [("user", f"Question {n} " + "and so on " * 30) for n in range(120)]
    turns.insert(60, ("assistant", "Filler. " * 40 + "Go away, you fool."))
    turns.append(("assistant", "Goodbye."))
    ingest("r", extra=[{"role": role, "content": text} for role, text in turns])
    monkeypatch.setenv("OTEL_TRAJECTORY_JUDGE_WINDOW", "8000")
    with scripted_judge(lambda prompt: fail("66", "you fool") if "you fool" in prompt else PASS) as model:
        (verdict,) = lines(cli("judge", *model.options, "--json", exit_code=1))
    assert verdict["quotes"] == ["you fool"] and len(model.prompts) > 1


def test_sampling_leaves_a_verdict_without_its_words(cli, ingest, store_folder):
    ingest("r", amount=25)
    said = PASS | {"reason": "A-REASON-TO-FIND", "evidence": [{"step": "5", "quote": "refunded 25 dollars"}]}
    with scripted_judge([said]) as model:
        cli("judge", *model.options)
        cli("retention", "set", "--sample-successes", "0", "--grace", "0s", "--yes")
        cli("prune")
        (verdict,) = lines(cli("judge", *model.options, "--json"))
    assert (verdict["verdict"], verdict["quotes"], len(model.prompts)) == ("pass", [], 1)
    assert "A-REASON-TO-FIND" not in everything_in(store_folder)


def test_a_judged_run_can_be_compared_with_one_that_is_not(cli, ingest):
    ingest("judged", "other")
    with scripted_judge([WRONG_AMOUNT]) as model:
        cli("judge", "judged", *model.options, exit_code=1)
    assert lines(cli("diff", "judged", "other", "--json"))[0]["changes"] == []
