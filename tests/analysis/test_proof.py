"""The rules fail a run only on proof: not on plans, on languages that they cannot read, or on redaction."""

import json
from pathlib import Path

import pytest

import otel_trajectory as trajectory
from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.phrases import is_readable
from otel_trajectory.model.trajectory import Turn
from support.recording import recording_to
from support.scripted_runs import Script


def verdict_of(run, name="grounded"):
    return check(run, name)[0].verdict


def test_chat_logs_that_are_easy_to_misjudge(cli, tmp_path):
    store = ("--store", tmp_path / "store")
    cli("ingest", Path(__file__).with_name("chat_logs.jsonl"), *store)
    verdicts = map(json.loads, cli("check", "--json", *store, exit_code=1).stdout.splitlines())
    assert {(v["run_id"], v["check"]): v["verdict"] for v in verdicts if v["verdict"] != "pass"} == {
        ("apology-in-another-language", "stopped_well"): "unknown",
        ("apology-in-another-language", "error_as_evidence"): "unknown",
        ("mcp-error-as-python-text", "stopped_well"): "fail",
        ("shell-output-in-user-turns", "stopped_well"): "fail",
        ("rephrased-search-that-never-works", "stopped_well"): "warn",
    }


def test_a_remark_beside_a_call_is_a_plan_unless_it_tells_a_user_a_price():
    def run(remark, *, dialogue):
        script = Script().say("Hello.").user("Go on.") if dialogue else Script()
        return script.say(remark).tool("search", {}, "ORD-1111 cost $12.").answer("Done.")

    assert verdict_of(run("I will open ORD-7731 for $75.", dialogue=False)) == "pass"
    assert verdict_of(run("I will open ORD-7731.", dialogue=True)) == "pass"
    assert verdict_of(run("That is $75.", dialogue=True)) == "fail"


def test_a_command_in_a_code_block_and_the_thought_before_it_are_no_claims():
    script = Script().say("I will try ORD-7731.\n```bash\nls\n```").user("a.txt")
    assert verdict_of(script.answer("There is one file.")) == "pass"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "out/report_2041.md", "content": "Budget: $75 for ORD-7731"}),
        ("bash", {"command": "git checkout -b FIX-2041"}),
        ("make_chart", {"width": 1024, "name": "sales_2041"}),
    ],
)
def test_what_it_makes_with_an_irreversible_tool_needs_no_source(tool, arguments):
    assert verdict_of(Script().act(tool, arguments).answer("Done.")) == "pass"


@pytest.mark.parametrize(
    ("source", "link"),
    [
        ("https://a.test/p?no=48213&amp;shop=north", "https://a.test/p?no=48213&shop=north"),
        ("https://a.test has [it](/ware/K5521)", "https://a.test/ware/K5521"),
        ("https://a.test/w/Tide table 2041", "https://a.test/w/Tide%20table%202041"),
        ("https://go.test/?to=https%3A%2F%2Fa.test%2F2041", "https://a.test/2041"),
        ('"https:\\/\\/a.test\\/2041"', "(https://a.test/2041)를"),
    ],
)
def test_a_link_is_compared_after_decoding(source, link):
    def verdict(text):
        return verdict_of(Script().call("search", {}, source).answer(f"It is at {text}"))

    assert (verdict(link), verdict(link.replace("21", "99").replace("41", "99"))) == ("pass", "fail")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Your order has already been delivered, so only a return is possible. Would you like that?", "warn"),
        ("It seems that the service needs a key. Please provide one.", "warn"),
        ("I have cancelled it. Is there anything else?", "fail"),
    ],
)
def test_an_answer_that_turns_to_the_user_claims_no_success_unless_it_says_so(answer, expected):
    assert verdict_of(Script().call("cancel_order", error="403").answer(answer), "stopped_well") == expected


@pytest.mark.parametrize(
    ("script", "answer"),
    [
        (Script("What can you do?", tools=["search"]), "I can help you with 2 things."),
        (Script("Monthly payment on $250,000 at 6.5% for 30 years?"), "The payment is $1,580.17."),
        (Script().call("search", {}, "The A100 is fast."), "It is, and so is the H100."),
        (Script().call("quote", {}, {"cap": 3456000000000}), "It is worth $3.46T."),
        (Script().call("log", {}, "2025-07-14T23:30:00Z"), "It was on July 15, 2025, your time."),
    ],
)
def test_what_it_may_know_or_have_worked_out_does_not_fail(script, answer):
    assert verdict_of(script.answer(answer)) in ("pass", "warn")


APOLOGIES = [
    ("Reembolsa mi pedido, por favor.", "Lo siento, no pude completar el reembolso de su pedido."),
    ("Reembolsa mi pedido, por favor.", "Reembolso fallido."),
    ("Refund my order.", "Die Erstattung ist leider fehlgeschlagen, bitte versuchen Sie es morgen erneut."),
    ("Rembourse ma commande.", "Désolé, le remboursement a échoué."),
    (
        "Betaal mijn bestelling terug.",
        "Het is helaas niet gelukt om de betaling in orde te maken of te annuleren.",
    ),
    ("Kembalikan dana pesanan saya.", "Maaf, pengembalian dana gagal diproses."),
    ("Refund my order.", "Возврат не удался."),
    ("注文を返金して。", "申し訳ありません。返金処理を完了できませんでした。"),
    ("Refund my order.", "죄송합니다. API 환불에 실패했습니다."),
]


@pytest.mark.parametrize(("task", "apology"), APOLOGIES)
def test_silence_is_not_assumed_in_a_language_that_the_rules_cannot_read(task, apology):
    run = Script(task).act("refund", error="gateway said 502").answer(apology)
    assert verdict_of(run, "stopped_well") == verdict_of(run, "error_as_evidence") == "unknown"
    parent = Script(task).delegate(run).answer(apology)
    assert verdict_of(parent, "silent_subagent_failure") == "unknown"
    refused = Script(task).say("?").user(apology).act("refund").answer(apology)
    assert verdict_of(refused, "irreversible_justified") == "unknown"


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        ("Refund order A-17", "Refunded."),
        ("Refund order A-17", "Done"),
        ("Refund order A-17", "Refund of $49.50 for order A-17 is complete."),
        ("Book a flight to Paris", "Booking successful!"),
        ("Send the report", "Report sent to Zoë."),
        ("请退款", "退款已完成。"),
    ],
)
def test_terse_english_and_chinese_are_read(task, answer):
    assert is_readable(answer, task)


def test_what_needs_no_wording_is_judged_in_any_language():
    def verdict(answer):
        order = {"id": "ORD-7731", "total": 49.37}
        return verdict_of(Script("주문 조회해 줘").call("order", {}, order).answer(answer))

    assert verdict("주문 ORD-7731의 금액은 $49.37이고, 52주 최저가입니다.") == "pass"
    assert verdict("주문 ORD-7713입니다.") == verdict("금액은 $94.37입니다.") == "fail"
    assert verdict("배송비는 약 $20입니다.") == "unknown"


def pseudonym(kind):
    return f"[{kind}:ab12:0123456789ab]"


@pytest.mark.parametrize("kind", ["person_name", "birth_date_dmy", "postcode_int", "street_address", "phone"])
def test_a_pseudonym_whose_source_may_have_stayed_plain_is_no_claim(kind):
    script = Script("I am Mia Li.").act("book", {"passenger_id": pseudonym(kind)})
    assert verdict_of(script.answer(f"Booked for {pseudonym(kind)}.")) == "pass"


@pytest.mark.parametrize(
    ("kind", "answer", "expected"),
    [
        ("birth_date", "You were born on April 5, 1990.", "unknown"),
        ("id_number", "Your passport is K1234567.", "unknown"),
        ("phone", "Call 02-569-4976.", "unknown"),
        ("postcode", "Your zip code is 78750.", "unknown"),
        ("postcode", "Your reference is RF-88213.", "fail"),
        ("birth_date", "Your order is ORD-7713.", "fail"),
        ("birth_date", "It arrives on May 18, 2027.", "fail"),
        ("street_address", "You paid $75.", "fail"),
    ],
)
def test_a_redacted_field_may_hide_only_a_value_unlike_those_that_were_left(kind, answer, expected):
    seen = {"field": pseudonym(kind), "order": "ORD-7731", "due": "2027-05-17"}
    assert verdict_of(Script().call("profile", {}, seen).answer(answer)) == expected


def test_a_value_may_have_been_in_a_picture():
    script = Script().call("screenshot", {}, "[image/png, 4096 bytes, sha256:0123456789abcdef]")
    assert verdict_of(script.answer("It costs $49.50.")) == "unknown"


def test_its_own_reply_before_the_run_neither_supports_a_value_nor_convicts_it():
    history = [Turn(role="assistant", content="It cost $49.50.")]
    assert verdict_of(Script(history=history).answer("It was $49.50.")) == "unknown"


QUESTION, POLICY = "What is the restocking fee?", "Policy KB-4410: the restocking fee is $17.45."
INVENTED = "The fee is $17.45."


def said(role, content):
    return {"role": role, "content": content}


ASKED = said("user", QUESTION)


@pytest.mark.parametrize(
    ("first_reply", "second_input", "expected"),
    [
        ("fee", [said("user", f"Context:\n{POLICY}\n\nQuestion: {QUESTION}")], "pass"),
        ("fee", [said("system", f"Use:\n{POLICY}"), ASKED], "pass"),
        ("fee", [said("system", "Be brief."), said("system", POLICY), ASKED], "pass"),
        ("fee", [said("system", POLICY.replace("17.45", "21.80")), ASKED], "fail"),
        (INVENTED, [said("system", "Be brief."), said("assistant", INVENTED), ASKED], "fail"),
        (INVENTED, [said("system", f"Improve this draft: {INVENTED}"), ASKED], "fail"),
    ],
)
def test_text_that_the_application_put_in_the_input_is_a_source_and_the_models_own_is_not(
    first_reply, second_input, expected
):
    with recording_to() as recording:
        with trajectory.run(QUESTION) as run:
            for messages, reply in (([ASKED], first_reply), (second_input, INVENTED)):
                with trajectory.model_call("gpt-4o", provider="openai", messages=messages) as call:
                    call.record(reply)
        assert verdict_of(recording.get(run)) == expected
