"""Two releases of an agent, through the real SDK. The second invents refunds and is complained of."""

import otel_trajectory as trajectory


@trajectory.tool
def lookup_order(order_id: str) -> dict:
    return {"order_id": order_id, "total": 42.5}


@trajectory.tool(irreversible=True)
def refund(order_id: str, amount: float) -> str:
    return "Paid."


def record_run(run_id, release, *, refunds, invents=False):
    task = "Refund order A-1042" if refunds else "Look up order A-1042"
    with trajectory.run(task, run_id=run_id, agent="support", release=release) as run:
        with trajectory.model_call("gpt-4o", provider="openai", messages=task) as call:
            call.record("Let me look.", input_tokens=1000, output_tokens=100)
        order = lookup_order("A-1042")
        if refunds:
            refund("A-1042", 917.35 if invents else order["total"])
        run.finish("The order is refunded." if refunds else "I found the order.")


def record_releases(runs=12):
    """Of `v2`'s runs, the first three pay an invented amount, and the next four get a thumbs-down."""
    for number in range(runs):
        record_run(f"v1-{number}", "v1", refunds=number < 3)
        record_run(f"v2-{number}", "v2", refunds=number < 3, invents=True)
    for number in range(3, 7):
        trajectory.label(f"v2-{number}", "thumbs", "down", by=f"user-{number}")
    trajectory.label("v1-0", "thumbs", "up")
    assert trajectory.flush(60)
