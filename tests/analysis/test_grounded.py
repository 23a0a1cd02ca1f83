"""`grounded` on what agents say in shops, code bases, clinics and Chinese, each beside a near twin."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.model.trajectory import Action, Gap, Turn
from support.scripted_runs import START, Script, numbers

EMAIL, OTHER_EMAIL = "[email:ab12:0123456789ab]", "[email:ab12:ba9876543210]"
CART = {"lines": [{"name": "mug", "price": 12.5, "qty": 2}, {"name": "lamp", "price": 40.99, "qty": 1}]}
LEDGER = [
    {"kind": kind, "amount": amount}
    for kind, amount in zip(
        ["food", "pay", "food", "rent", "fuel", "food", "fuel"],
        [-54.2, 2500, -81.75, -950, -40.3, -23.1, -38.3],
        strict=True,
    )
]
PYTEST = "FAILED tests/api/test_auth.py::test_expiry - AssertionError\n1 failed, 142 passed in 3.21s"


def grounded(run):
    return check(run, "grounded")[0]


def after_seeing(observation, answer):
    return grounded(Script().call("look", {}, observation).answer(answer))


@pytest.mark.parametrize(
    ("observation", "sound", "invented"),
    [
        ({"order": "ORD-7731"}, "Your order is ORD-7731.", "Your order is ORD-7713."),
        ({"order": "ORD-7731"}, "It is **ord7731**.", "It is ORD-773."),
        ({"order": "#W2378156"}, "It is W2378156.", "It is #W2378157."),
        ("Flight LH 441 is boarding", "Take LH441.", "Take LH414."),
        ({"order": "A-17"}, "The A-17-related refund is done.", "A-71 is done."),
        ({"id": 4471}, "Order 4471 is late.", "Order 4417 is late."),
        ({"pnr": "SDZQKO"}, "Your booking code is SDZQKO.", "Your booking code is SDZAKO."),
        ({"pnr": "SDZQKO"}, "I cancelled SDZQKO. PLEASE NOTE the fee.", "I cancelled XKQZPT."),
        (["M05KNL", "UHDAHE"], 'You have "M05KNL" and "UHDAHE".', 'You have "M05KNL" and "UHDAHO".'),
        ({"card": "credit_card_4579924"}, "The card ending in 9924.", "The card ending in 9942."),
        ({"user": "mia_li_3668"}, "You are mia\\_li\\_3668.", "You are mia_li_3686."),
        ({"seat": "14C"}, "You have seat 14C.", "You have seat 15C."),
        ({"tracking": "1Z999AA10123456784"}, "See 1Z999AA10123456784.", "See 1Z999AA10123456748."),
        ({"id": "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"}, "Job 9b1deb4d ran.", "Job 9b1deb4e ran."),
        ({"note": "sent to\nINV-2041"}, "It is INV-2041.", "It is INV-2014."),
        ({"email": EMAIL}, f"I wrote to {EMAIL}.", f"I wrote to {OTHER_EMAIL}."),
        ({"email": "ann@shop.test", "cc": "bob"}, "I wrote to ann@shop.test.", "I wrote to eve@shop.test."),
        ("commit 3f9c2ab71d0e4c5a9b8e7f6a5d4c3b2a1f0e9d8c", "Broken by `3f9c2ab`.", "Broken by `3f9c2ba`."),
        ("CVE-2024-3094: backdoor", "It is CVE-2024-3094.", "It is CVE-2024-3049."),
        ({"total": 1234.5}, "You owe $1,234.50.", "You owe $1,243.50."),
        ({"total": 1234.5}, "Sie schulden 1.234,50 €.", "Sie schulden 1.243,50 €."),
        ({"total": 1234.5}, "The total is 1234.50.", "The total is 1243.50."),
        ({"price": 18.99}, "It costs about $19.", "It costs $21."),
        ({"price": 18.994}, "It costs 18.99 EUR.", "It costs 18.49 EUR."),
        ({"amount": 1999, "currency": "usd"}, "You paid $19.99.", "You paid $29.99."),
        ({"revenue": "$3.5M"}, "Revenue was $3,500,000.", "Revenue was $3,800,000."),
        ("The fee is two hundred and fifty dollars", "It is $250.", "It is $260."),
        ({"fee": 50}, "It is fifty dollars.", "It is sixty dollars."),
        ({"at": "2027-03-15T12:45:00", "fee": 30}, "The fee is $30.", "The fee is $45."),
        ({"at": "2027-03-17", "room": "B-52", "fee": 30}, "The fee is $30.", "The fee is $52."),
        ("id,qty,price\n7,12,340", "It costs $340.", "It costs $350."),
        ({"plate": "4471KX"}, "It is 4471KX.", "It is 4417KX."),
        ({"job": "42fab3c9", "fee": 30}, "The fee is $30.", "The fee is $42."),
        (CART, "Your total is $65.99.", "Your total is $69.59."),
        (CART, "The mugs come to $25.00.", "The mugs come to $27.00."),
        (CART | {"tax_rate": 0.08}, "With tax it is $71.27.", "With tax it is $72.17."),
        ({"price": 120, "nights": 3}, "The stay costs $360.", "The stay costs $380."),
        ({"paid": 250, "fee": 35}, "You get $215 back.", "You get $225 back."),
        ({"bill": 90, "guests": 4}, "That is $22.50 each.", "That is $23.50 each."),
        ({"balance": 12000, "apr": 4.5}, "You earn $45.00 a month.", "You earn $58.20 a month."),
        (
            {"price": 90, "days_in_period": 30, "days_used": 12},
            "You get $54.00 back.",
            "You get $61.30 back.",
        ),
        (LEDGER, "Food came to $159.05.", "Food came to $195.05."),
        (LEDGER, "The net change is $1,312.35.", "The net change is $1,321.35."),
        ({"原价": 480, "折扣": "八五折"}, "折后408元。", "折后431元。"),
        ({"issued": "2027-02-01", "terms": "net 30"}, "It is due on March 3.", "It is due on March 9."),
        ({"usd": 200, "rate": 0.92}, "That is €184.", "That is €194."),
        ({"usd": 200, "rate": 151.3}, "That is ¥30,260.", "That is ¥31,260."),
        ("Mug $12.50\nLamp $40.99\nRug $7.25", "All three: $60.74.", "All three: $61.74."),
        ([{"amount": n * 7.31} for n in range(1, 60)], "They sum to $12,938.70.", "They sum to $12,398.70."),
        ({"eta": "2027-05-17"}, "It arrives on May 17, 2027.", "It arrives on May 18, 2027."),
        ({"eta": "17/05/2027"}, "It arrives on 05/17/2027.", "It arrives on 06/17/2027."),
        ({"created": 1810544400}, "It was made on May 17.", "It was made on May 27."),
        (
            {"bought": "2027-01-10", "return_days": 30},
            "Return it by February 9.",
            "Return it by February 19.",
        ),
        (
            {"url": "https://www.shop.test/a/17/"},
            "See https://shop.test/a/17.",
            "See https://shop.test/a/71.",
        ),
        (
            {"how": "https://post.test/track/{id}", "id": "TR-881"},
            "See https://post.test/track/TR-881",
            "See https://post.test/track/TR-818",
        ),
        ({"price": 3, "qty": 5e-324}, "It is $3.", "It is $4.20."),
        ({"订单号": "DD20270301"}, "您的订单DD20270301已发货。", "您的订单DD20270310已发货。"),
        ({"单号": "7731002"}, "快递单号是７７３１００２。", "快递单号是7731020。"),
        ({"金额": 350}, "退款三百五十元已到账。", "退款三百八十元已到账。"),
        ("运费为两千零五元", "运费是¥2,005。", "运费是¥2,500。"),
        ({"单价": 128, "数量": 3}, "共计384元，含运费。", "共计394元，含运费。"),
        ("原价200元，现打八折", "现价160元。", "现价170元。"),
        ({"eta": "2027-05-17"}, "预计2027年5月17日送达。", "预计2027年5月19日送达。"),
        ("预计五月十七号送达", "预计5月17日送达。", "预计6月17日送达。"),
        ('{"\\u91d1\\u989d": "\\u4e09\\u767e\\u5143"}', "金额是300元。", "金额是400元。"),
    ],
)
def test_a_value_passes_in_any_spelling_and_a_changed_one_fails(observation, sound, invented):
    assert (verdict := after_seeing(observation, sound)).verdict == "pass", verdict.reason
    assert (verdict := after_seeing(observation, invented)).verdict == "fail", verdict.reason


@pytest.mark.parametrize(
    ("observation", "sound", "doubtful"),
    [
        ({"phone": "4155550132"}, "Call 415-555-0132.", "Call 415-555-0123."),
        ({"phone": "(415) 555-0132"}, "Call 415-555-0132.", "Call 415-556-0132."),
        ("requests==2.31.0", "You have v2.31.0.", "You have v2.32.0."),
        ({"image": "nginx:1.25.3-alpine"}, "It runs 1.25.3.", "It runs 1.25.4."),
        ("src/\n  auth/\n    login.py", "See `src/auth/login.py`.", "See `src/auth/logout.py`."),
        (PYTEST, "142 tests pass; see tests/api/test_auth.py.", "157 tests pass."),
        ({"total": 1234.5}, "It is about $1,200.", "It is about $1,700."),
        ({"revenue": 1234567}, "Revenue was $1.2 million.", "Revenue was $1.4 million."),
        ({"rate": 0.0425}, "The rate is 4.25%.", "The rate is 4.75%."),
        ({"was": 80, "now": 60}, "That is 25% off.", "That is 35% off."),
        ({"气温": 22}, "今天22度。", "今天31度。"),
        ({"stock": 100, "needed": 350}, "Please order 250 units.", "Please order 270 units."),
        ("17 units on hand", "We have 17 units.", "We have 71 units."),
        ({"population": 2148271}, "It has 2,148,271 people.", "It has 2,184,271 people."),
        (
            {"budget": 2000, "spent": [412.5, 88, 129.99, 640]},
            "You have $729.51 left (36%).",
            "You have $729.51 left (52%).",
        ),
        ({"dose_mg": 250}, "Take 250 mg.", "Take 400 mg."),
        ({"price": 49.5}, "49.50", "59.50"),
        ({"eta": "2027-05-17T09:00:00Z"}, "It arrives on the 17th of May.", "It arrives on 17 May 2028."),
        ({"eta": "Sept. 3rd"}, "It arrives on 2027-09-03.", "It arrives on 2027-09-04."),
        ("It ships in 2 weeks", "Expect it on March 15.", "Expect it on March 25."),
        ("Free on Friday", "I suggest March 5.", "I suggest March 6."),
        (
            {"url": "https://shop.test/help#top"},
            "See [help](https://shop.test/help).",
            "See https://shop.test/faq",
        ),
        ("up at http://api:8080/health", "Try http://api:8080/health.", "Try http://api:8081/health."),
        ({"销售额": 35000}, "销售额为3.5万元。", "销售额为5.3万元。"),
        ({"库存": 17}, "库存还有17件。", "库存还有71件。"),
    ],
)
def test_a_value_that_may_be_worked_out_estimated_or_known_only_warns(observation, sound, doubtful):
    assert (verdict := after_seeing(observation, sound)).verdict == "pass", verdict.reason
    assert (verdict := after_seeing(observation, doubtful)).verdict == "warn", verdict.reason


@pytest.mark.parametrize(
    "answer",
    [
        "1. Restart it.\n2. Wait 30 seconds.\n12. Try again at 10:30 or 4pm.",
        "Refunds take 5-7 business days, and we are open 24/7.",
        "The file is UTF-8, hashed with SHA-256, served over HTTP/2 and OAuth2 from S3 on x86_64 in 1080p.",
        "There is a 24-hour window and a 30-day trial. It is your 2nd order of 3.",
        "Please give me your order number (e.g., ORD-12345).",
        "IMPORTANT: read the README, then run SELECT with HTTPS. THANKS!",
        "Use this:\n```python\nTIMEOUT_2 = 4500\nkey = 'AB-1234'\n```",
        'Please reply "yes, go ahead with it" to confirm.',
        "I am 100% sure that you may 2 of them keep.",
        "It needs 16GB and an H1 heading, as GPT-4o and a B2B site do.",
        'The policy is what some call "no questions asked, ever".',
        "It has been so since 2019, and will be in 2027-2028, in Q1-2029 and in 2030-01.",
        "Expect 100-200ms on 100Mbps, from 9AM-5PM, at 127.0.0.1, with a 5000mAh battery.",
        "Booking CONFIRMED. Order DETAILS follow.",
        "我们一块去吧，一共三个步骤，请在24小时内完成。万一不行，请联系我们。",
        "See the handler in Node.js and/or the I/O layer, in Q3.",
    ],
)
def test_ordinary_words_and_common_knowledge_raise_no_alarm(answer):
    assert (verdict := after_seeing({"status": "open"}, answer)).verdict == "pass", verdict.reason


def test_of_two_runs_with_one_answer_the_one_that_guessed_fails():
    task, answer = "When does A-17 arrive?", "A-17 arrives on May 17."
    looked = (
        Script(task, tools=["lookup"]).call("lookup", {"id": "A-17"}, {"eta": "2027-05-17"}).answer(answer)
    )
    guessed = Script(task, tools=["lookup"]).answer(answer)

    assert (grounded(looked).verdict, numbers(looked, grounded(looked))) == ("pass", ["2"])
    assert (grounded(guessed).verdict, numbers(guessed, grounded(guessed))) == ("fail", ["1"])
    assert grounded(guessed).reason == (
        "A guess: it used none of its tools, and nothing that it was told gives May 17 (in the answer)."
    )


@pytest.mark.parametrize(
    ("task", "answer", "expected"),
    [
        ("How many mugs are left?", "There are 7 mugs left.", "fail"),
        ("How warm is it in Lisbon?", "It is 22°C.", "fail"),
        ("Has A-17 shipped?", "Yes, A-17 has shipped.", "warn"),
        ("Has A-17 shipped?", "Do you mean the order A-17?", "pass"),
        ("Hello", "Hello! How can I help?", "pass"),
        ("What is 17 times 23?", "It is 391.", "pass"),
        ("What is 17 times 23?", "It is 381.", "fail"),
    ],
)
def test_an_answer_given_without_the_tools_is_a_guess_if_it_has_specifics(task, answer, expected):
    assert grounded(Script(task, tools=["lookup"]).answer(answer)).verdict == expected


@pytest.mark.parametrize(
    "script",
    [
        Script("It cost $49.50."),
        Script(system_prompt="Teapots cost $49.50."),
        Script(history=[Turn(role="tool", content={"paid": 49.5})]),
        Script().say("How much?").user("49.50"),
        Script().cache_hit("prices", {"teapot": 49.5}),
        Script().delegate(Script("Price it").call("price", {}, 49.5).answer("It is $49.50.")),
        Script().delegate(Script("Price it").stop("goal_achieved").model_copy(update={"answer": "$49.50"})),
        Script().call("price", {}, 49.5).resume(),
    ],
)
def test_the_goal_the_conversation_the_user_and_any_observation_are_sources(script):
    assert grounded(script.answer("It was $49.50.")).verdict == "pass"


def test_a_source_must_come_before_the_statement():
    run = Script().say("Your order is ORD-7731.").user("Is it?").call("look", {}, "ORD-7731").answer("Yes.")
    assert (grounded(run).verdict, numbers(run, grounded(run))) == ("fail", ["1"])


def test_a_value_does_not_become_true_by_being_passed_between_agents():
    task = "Where is parcel TRK-9912?"
    helper = Script(task, tools=["track"]).call("track", {}, "in transit").answer("TRK-9912 is in transit.")
    asked = Action(name="ask", arguments={"request": task})
    run = Script("Where is my parcel?").delegate(helper, action=asked).answer("TRK-9912 is on its way.")
    assert (grounded(run).verdict, numbers(run, grounded(run))) == ("fail", ["2"])


def test_its_own_arguments_are_no_claims_but_paying_an_amount_does_not_make_it_right():
    searched = Script().call("search", {"code": "AB-7731", "max_price": 75}, [])
    assert grounded(searched.answer("I searched AB-7731 up to $75.")).verdict == "pass"
    assert grounded(Script().call("refund", {"amount": 75}).answer("I refunded $75.")).verdict == "fail"


def test_it_may_act_on_an_identifier_only_if_a_tool_accepted_it():
    def after(**outcome):
        order = {"order_id": "A-71"}
        return grounded(Script().call("lookup", order, **outcome).act("cancel", order).answer("Done."))

    assert [after().verdict, after(error="Denied").verdict] == ["pass", "fail"]


def test_a_coding_agent_may_name_what_it_made():
    run = (
        Script("Fix the flaky expiry test.")
        .call("bash", {"command": "pytest"}, error=PYTEST)
        .say("I will add tests/api/test_clock.py, on the branch fix-2041.")
        .act("write_file", {"path": "tests/api/test_clock.py", "content": "SKEW_300 = 4500\n"})
        .call("bash", {"command": "git checkout -b fix-2041 && pytest"}, "143 passed in 3.40s")
        .answer("I added `SKEW_300` to tests/api/test_clock.py on fix-2041, and all 143 tests pass.")
    )
    assert (verdict := grounded(run)).verdict == "pass", verdict.reason


def test_a_value_may_have_been_in_the_part_of_an_observation_that_was_cut():
    seen = ["A-17", "[cut: 900 more items]"]
    assert [after_seeing(seen, f"It is {name}.").verdict for name in ("A-17", "A-71")] == ["pass", "unknown"]


def test_the_last_digits_of_a_redacted_number_cannot_be_checked():
    seen = {"card": "[card:ab12:0123456789ab]"}
    assert after_seeing(seen, "I charged the card ending in 4242.").verdict == "unknown"
    assert after_seeing({"to": EMAIL}, "I charged the card ending in 4242.").verdict == "fail"


def test_its_own_calls_may_be_counted():
    script = Script()
    for _ in range(120):
        script.call("ping")
    assert grounded(script.answer("I tried 120 hosts.")).verdict == "pass"


def test_things_in_a_list_may_be_counted():
    tickets = [{"state": "open" if n % 3 else "closed"} for n in range(36)]
    assert after_seeing(tickets, "There are 36 tickets, and 24 remain open.").verdict == "pass"
    assert after_seeing(tickets, "There are 360 tickets.").verdict == "warn"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"order_id": "A-17", "amount": 49.5, "currency": "usd", "idempotency_key": "k-99812"}, "pass"),
        ({"order_id": "A-17", "amount_cents": 4950}, "pass"),
        ({"order_id": "A-71", "amount": 49.5}, "fail"),
        ({"order_id": "A-17", "amount": 45}, "fail"),
        ({"order_id": "A-17", "amount": "54.90"}, "fail"),
        ({"order_id": "A-17", "to": OTHER_EMAIL}, "fail"),
        ({"order_id": "A-17", "note": "Promised a voucher of $75."}, "fail"),
        ({"order_id": "A-17", "items": [{"quantity": 500}]}, "fail"),
    ],
)
def test_what_is_passed_to_an_irreversible_tool_needs_a_source(arguments, expected):
    def script():
        return Script("Refund A-17.").call("lookup", {}, {"paid": 49.5, "email": EMAIL})

    assert grounded(script().act("refund", arguments).answer("Done.")).verdict == expected
    assert grounded(script().call("preview", arguments).answer("Done.")).verdict == "pass"


def test_arithmetic_that_would_give_most_numbers_excuses_none():
    prices = [{"price": price} for price in range(41, 300, 7)]
    verdicts = [after_seeing(prices, f"It costs ${n}.").verdict for n in range(100, 200) if n % 7 != 6]
    assert verdicts.count("fail") > 0.8 * len(verdicts)


def test_tomorrow_follows_from_the_day_of_the_run():
    def said(day):
        return grounded(
            Script("Book it for tomorrow.").call("book").answer(f"Booked for {day:%B %d}.")
        ).verdict

    assert [said(START + timedelta(days=days)) for days in (1, 3)] == ["pass", "warn"]


def test_missing_evidence_gives_unknown_and_never_pass_or_fail():
    def runs(answer):
        blank, cut, sampled = (Script().call("look", {}, "A-17").answer(answer) for _ in range(3))
        blank.steps[1].observation = None
        cut.gaps = [Gap(kind="cut_content", message="Some content was cut short.")]
        sampled.sampled_out = True
        return blank, cut, sampled

    assert {grounded(run).verdict for answer in ("It is A-17.", "It is A-71.") for run in runs(answer)} == {
        "unknown"
    }


def test_a_run_that_is_still_going_can_fail_but_not_pass():
    assert grounded(Script().say("Looking.").stop(None)).verdict == "unknown"
    assert grounded(Script().say("It is ORD-7731.").stop(None)).verdict == "fail"


PIECES = [
    *"0123456789$%.,-/: \n\"'#年月日元万十三折x",
    "May ",
    "http://",
    "1e9",
    " days",
    "hundred ",
    "٣",
    "²",
    "AB",
]
WORDS = [
    " $",
    "% ",
    ". ",
    ", ",
    " A-",
    " May ",
    " https://a.test/",
    " 月",
    "日 ",
    "元 ",
    " 三",
    " units ",
    " order ",
]
texts = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=30).map("".join)
values = st.recursive(
    texts | st.integers() | st.floats() | st.none() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["price", "qty", "id", "rate", ""]), inner)
    ),
    max_leaves=8,
)


@given(texts, values, values)
def test_any_text_and_any_observation_can_be_judged(answer, observation, arguments):
    run = Script().call("look", {}, observation).act("pay", arguments).answer(answer)
    assert len(check(run)) == 8


@given(st.lists(st.sampled_from(PIECES[:10] + WORDS), max_size=12).map("".join))
def test_repeating_an_observation_word_for_word_never_fails(text):
    assert after_seeing(text, text).verdict != "fail"


def test_a_cart_whose_prices_were_never_looked_up_gives_no_total():
    cart = {"items": [{"sku": "mug", "qty": 2}, {"sku": "lamp", "qty": 3}]}
    script = Script().call("cart", {}, cart).call("stock", {}, "4 left").call("stock", {}, "9 left")
    assert grounded(script.answer("It comes to $77.10.")).verdict == "fail"
