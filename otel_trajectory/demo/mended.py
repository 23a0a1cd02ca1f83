"""The agent of the demo's `looping` run with its fault fixed, to be given to `replay`."""

from __future__ import annotations

from otel_trajectory.demo import shop
from otel_trajectory.demo.support import support_agent


def agent(task: str) -> None:
    with support_agent(task, None, tenant="globex") as support:
        support.use(shop.search_orders, query="red kettle")
        support.answer("I could not find a red kettle. Do you have the email that confirmed the order?")
