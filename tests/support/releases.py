"""The spans of two releases of a refund agent. The second has another prompt, model and tool, and fails."""

import json

from support.messages import asks, says
from support.spans import new_trace

PROMPTS = {
    "v1": "You handle refunds.\nCheck the order first.\nBe brief.",
    "v2": "You handle refunds.\nBe <b>quick</b>.\nBe brief.",
}
TIMEOUT = "tool refund: TimeoutError: no reply after #"


def release_run(release, number, *, fails=False, price=1, start=None):
    t = new_trace(run_id=f"{release}-{number}", seed=f"{release}-{number}", start=start)
    task, model = f"Refund order A-{number}", "gpt-4.1" if release == "v2" else "gpt-4o"
    run = t.run(task, end={"reason": "error" if fails else "goal_achieved"})
    tools = [{"type": "function", "name": name} for name in ["refund", *["search"] * (release == "v2")]]
    prompt = PROMPTS["v2" if release == "v2" else "v1"]
    given = [says("system", prompt), says("user", task)]
    t.model(
        run,
        asks(("c1", "refund", {"order": f"A-{number}"})),
        given,
        model=model,
        tokens=((900 + 7 * (number % 11)) * price, 40),
        more={"gen_ai.tool.definitions": json.dumps(tools)},
    )
    error = ("TimeoutError", "no reply after 30") if fails else None
    t.tool(run, "refund", {"order": f"A-{number}"}, None if fails else "Paid.", call_id="c1", raises=error)
    t.end(run)
    for span in t.spans:
        span.resource = {"service.name": "shop", "service.version": release}
    return t.spans


def two_releases(runs=40):
    """One run in twenty of the first fails, and half of the second's. The second also costs more."""
    return [
        span
        for number in range(runs)
        for span in (
            *release_run("v1", number, fails=number % 20 == 0),
            *release_run("v2", number, fails=number % 2 == 0, price=2),
        )
    ]
