"""Whole runs from unrelated lines of work. Each is sound, and raises an alarm with one value changed."""

import pytest

from otel_trajectory.analysis.checks.runner import check
from support.scripted_runs import Script


def exchange():
    items = [
        ("Headphones", 342.81),
        ("Vacuum Cleaner", 561.05),
        ("Mechanical Keyboard", 272.33),
        ("Smart Watch", 381.26),
    ]
    order = [
        {"name": name, "item_id": str(4202497 + n), "price": price} for n, (name, price) in enumerate(items)
    ]
    variants = {
        f"v{n}": {"item_id": str(7706410 + n), "price": round(269.16 - n * 2.13, 2)} for n in range(20)
    }
    return (
        Script("Swap the keyboard in order #W2378156 for a clicky one.")
        .call("get_order", {}, {"items": order, "card": "credit_card_9513926"})
        .call("get_variants", {}, variants)
        .say("The clicky keyboard (7706410) is $269.16, so $3.17 goes back to the card ending in 3926. OK?")
        .user("Yes. And what if I return all but the watch?")
        .act("exchange", {"order_id": "#W2378156", "item_ids": ["4202499"], "new_item_ids": ["7706410"]})
    )


def bug_fix():
    return (
        Script("The CSV export drops the last row. Fix it.")
        .call(
            "bash",
            {"command": "grep -rn 'def export' src"},
            "src/reports/export.py:41:def export(rows, size=500):",
        )
        .say("The loop on line 42 stops at `len(rows)-1`, so with 501 rows the last batch is skipped.")
        .call(
            "bash",
            {"command": "pytest -q"},
            error="FAILED tests/test_export.py::test_1001_rows\n1 failed, 56 passed",
        )
        .call("edit_file", {"path": "src/reports/export.py", "old": "len(rows)-1", "new": "len(rows)"})
        .call("bash", {"command": "pytest -q"}, "57 passed in 2.28s")
        .act("git_commit", {"message": "Export the last row"}, "[main 8c1d2e4] Export the last row")
    )


def chinese_refund():
    goods = [{"名称": "陶瓷杯子", "单价": 39.9, "数量": 4}, {"名称": "茶壶", "单价": 168, "数量": 1}]
    order = {
        "下单时间": "2027-02-25 14:03",
        "商品": goods,
        "运费": 12,
        "快递": "SF1402839475610",
        "电话": "138****5521",
    }
    return (
        Script("订单20270301889里的两个杯子我想退掉")
        .call("查询订单", {"订单号": "20270301889"}, order)
        .say(
            "您于2月25日下单，合计327.6元，加运费12元，实付339.6元。单号SF1402839475610，电话尾号5521。退2个杯子可退79.8元，是否确认？"
        )
        .user("确认")
        .act(
            "退款",
            {"订单号": "20270301889", "金额": 79.8},
            {"退款单号": "TK-55120", "预计到账": "1-3个工作日"},
        )
    )


def seeing(task, *observations):
    script = Script(task)
    for number, observation in enumerate(observations):
        script.call("look", {"number": number}, observation)
    return script


# A figure that is rounded or hedged, an address like a version, and a date in another year.
NO_PROOF = ("$9.80 million", "¥38,743", "10.0.3.71", "September 28, 1929")
POD = {
    "name": "checkout-7d9f8b6c5-x2x9z",
    "restarts": 14,
    "mem": "498Mi",
    "limit": "512Mi",
    "ip": "10.0.3.17",
}
HOLDINGS = [{"symbol": "AAPL", "shares": 150}, {"symbol": "MSFT", "shares": 80}]
BASKET = [
    {"title": "Shoes", "unit_price": "89.99", "quantity": 1},
    {"title": "Socks", "unit_price": "4.50", "quantity": 6},
]
FLEMING = {
    "url": "https://wiki.test/Penicillin_(drug)",
    "text": "Found on 28 September 1928, by chance, he said.",
}


@pytest.mark.parametrize(
    ("script", "answer", "right", "wrong"),
    [
        (exchange, "Everything except the watch would be {}.", "$1,176.19", "$1,716.19"),
        (
            bug_fix,
            "See `src/reports/export.py:42`. All 57 tests pass (2.3s), and is in {}.",
            "8c1d2e4",
            "8c1d2f4",
        ),
        (
            chinese_refund,
            "已退款￥79.80，退款单号：{}，预计1~3个工作日（最晚3月4日）到账。",
            "TK-55120",
            "TK-55210",
        ),
        (
            lambda: seeing(
                "Why is checkout slow?", {"p95_ms": [212, 1910], "error_rate": 0.0314, "pods": [POD]}
            ),
            "p95 rose from ~210 ms and 3.1% fail. checkout-7d9f8b6c5-x2x9z ({}) restarted 14 times.",
            "10.0.3.17",
            "10.0.3.71",
        ),
        (
            lambda: seeing("Summarise Q2", {"revenue": {"q1": 4210000, "q2": 4873000}, "end": "2026-06-30"}),
            "To June 30, 2026, revenue was $4.87M, up 15.7% ($663K) from $4.21M. H1 totalled {}.",
            "$9.08 million",
            "$9.80 million",
        ),
        (
            lambda: seeing("When was penicillin found?", [FLEMING]),
            "On {} [1]. (https://wiki.test/Penicillin_(drug))",
            "September 28, 1928",
            "September 28, 1929",
        ),
        (
            lambda: seeing(
                "2 rooms from 2027-04-10 to 2027-04-14", [{"nightly_rate": 129}, {"nightly_rate": 155.5}]
            ),
            "The first is $129 a night: $516 a room, or $1,032 for both. The other would be {}.",
            "$1,244",
            "$1,424",
        ),
        (
            lambda: seeing("Top customers?", "name | total\nAnn | 1200.50\nBob | 980.25\nCy | 410"),
            "| Ann | $1,200.50 |\n| Bob | $980.25 |\n| Cy | $410.00 |\nTogether $2,590.75, averaging {}.",
            "$863.58",
            "$836.58",
        ),
        (
            lambda: seeing(
                "My pay?", {"hours": 37.5, "hourly": 42.0, "overtime_hours": 4, "multiplier": 1.5}
            ),
            "Base pay is $1,575.00 and overtime $252.00, so {} gross.",
            "$1,827.00",
            "$1,872.00",
        ),
        (
            lambda: seeing("My portfolio?", HOLDINGS, {"last": 227.48}, {"last": 415.1}),
            "It is worth {}.",
            "$67,330.00",
            "$63,730.00",
        ),
        (
            lambda: seeing("Split it five ways, with an 18% tip", "Total due: $186.40"),
            "Each of you pays {}.",
            "$43.99",
            "$44.99",
        ),
        (
            lambda: seeing("Which plan?", {"monthly": {"price": 12.99}, "annual": {"price": 119}}),
            "Monthly costs $155.88 a year. Annual is $119, or $9.92 a month, saving {}.",
            "$36.88",
            "$38.68",
        ),
        (
            lambda: seeing("Refund half", [{"amount": 4999}, {"amount": 1500}]),
            "They total $64.99, so half is {}.",
            "$32.50",
            "$35.20",
        ),
        (
            lambda: seeing("满300减50，帮我算算", "蓝牙耳机 199元 x1\n数据线 29.9元 x3\n手机壳 45元 x2"),
            "商品合计378.7元，满减后实付{}元。",
            "328.7",
            "318.7",
        ),
        (
            lambda: seeing("250 USD in yen?", {"rates": {"JPY": 151.37, "EUR": 0.92}}),
            "250 USD is about {}, or €230.",
            "¥37,843",
            "¥38,743",
        ),
        (
            lambda: seeing("10000 at 5% for 3 years?", {"fee": 0}),
            "You would have {}.",
            "$11,576.25",
            "$11,756.25",
        ),
    ],
)
def test_a_sound_run_raises_no_alarm_and_one_changed_value_does(script, answer, right, wrong):
    assert [v.reason for v in check(script().answer(answer.format(right))) if v.verdict != "pass"] == []
    (verdict,) = check(script().answer(answer.format(wrong)), "grounded")
    assert verdict.verdict == ("warn" if wrong in NO_PROOF else "fail"), verdict.reason
    assert wrong in verdict.reason


def test_a_discount_tax_and_delivery_may_all_go_unshown():
    script = seeing("Check out", BASKET, {"percent_off": 20}, {"cost": 7.5}, {"tax_rate": 0.0725})
    assert check(script.answer("You pay $107.88 in all."), "grounded")[0].verdict == "pass"


SWAPS = [("Kettle", 164.46, 146.98), ("Phone", 1161.04, 1291.21), ("Bottle", 48.59, 45.13)]


@pytest.mark.parametrize("shows_old_prices", [True, False])
def test_the_difference_over_several_exchanges_is_found_among_item_numbers(shows_old_prices):
    order = [{"name": name, "price": old} for name, old, _ in [*SWAPS, ("Rug", 77.31, 0), ("Fan", 19.99, 0)]]
    variants = [{"item_id": str(2323972008 + n), "price": new} for n, (_, _, new) in enumerate(SWAPS)]
    lines = "".join(
        f"- {name} {f'(${old})' * shows_old_prices} for {variant['item_id']} at ${new}\n"
        for (name, old, new), variant in zip(SWAPS, variants, strict=True)
    )
    runs = [seeing("Swap them.", order, *variants).answer(f"{lines}You pay ${n}.") for n in (109.23, 190.32)]
    assert [check(run, "grounded")[0].verdict for run in runs] == ["pass", "fail"]
