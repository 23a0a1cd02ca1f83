"""One short run with no key or network: the model is a script. It records to `OTEL_TRAJECTORY_STORE`."""

import otel_trajectory as trajectory

trajectory.install()

TASK = "Where is order A-17?"
ANSWER = "Order A-17 is in Leeds."


@trajectory.tool
def track_parcel(order_id: str) -> dict:
    """Find where an order is."""
    return {"order_id": order_id, "city": "Leeds"}


with trajectory.run(TASK, agent="support", tools=[track_parcel]) as run:
    with trajectory.model_call("scripted", messages=[TASK]) as call:
        asked = {"name": "track_parcel", "arguments": {"order_id": "A-17"}}
        call.record(tool_calls=[asked], input_tokens=120, output_tokens=20, cost_usd=0.0005)
    track_parcel(**asked["arguments"])
    with trajectory.model_call("scripted") as call:
        call.record(ANSWER, input_tokens=160, output_tokens=10, cost_usd=0.0005)
    run.finish(ANSWER)

if not trajectory.flush():
    raise SystemExit("The run could not be stored.")
print(run.run_id)
