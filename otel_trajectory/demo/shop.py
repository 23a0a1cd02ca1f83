"""The demo's shop: a few orders, and the tools that the agent has to work on them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

from otel_trajectory.demo.cases import RELEASE_RUNS
from otel_trajectory.recording.tool import tool

_ORDERS: dict[str, dict[str, Any]] = {
    "A-17": {"item": "Glass teapot", "paid_usd": 49.5, "status": "delivered"},
    "A-23": {"item": "Desk lamp", "paid_usd": 72.0, "status": "shipped", "parcel": "PX-88213"},
    "A-31": {"item": "Wool blanket", "paid_usd": 95.0, "status": "packing"},
    "A-52": {"item": "Coffee grinder", "paid_usd": 129.0, "status": "delivered"},
    "A-64": {"item": "Standing desk", "paid_usd": 640.0, "status": "delivered"},
    "A-78": {"item": "Rain jacket", "paid_usd": 110.0, "status": "delivered"},
}
_ORDERS |= {
    case.order_id: {"item": case.item.capitalize(), "paid_usd": case.paid_usd, "status": case.status}
    for _, case in RELEASE_RUNS.values()
}
_TOOL_SECONDS = 0.005
_refund_numbers = itertools.count(2291)
_carrier_replies = itertools.cycle([False, True])

after_payment: list[Callable[[], object]] = []
"""Called once a refund's money has gone and before the tool returns: the worst moment for a crash."""


@tool
def lookup_order(order_id: str) -> dict[str, Any]:
    """Find an order by its id."""
    time.sleep(_TOOL_SECONDS)
    return {"order_id": order_id, **_ORDERS[order_id], "contact": "customer@example.com"}


@tool
def search_orders(query: str) -> dict[str, list[str]]:
    """Find the orders whose item has these words in its name."""
    time.sleep(_TOOL_SECONDS)
    return {"matches": [key for key, order in _ORDERS.items() if query.lower() in order["item"].lower()]}


@tool(irreversible=True)
def refund(order_id: str, amount_usd: float) -> dict[str, str]:
    """Send money back to the card that paid for an order."""
    if amount_usd > _ORDERS[order_id]["paid_usd"]:
        raise ValueError(f"Order {order_id} did not cost that much")
    time.sleep(2 * _TOOL_SECONDS)
    for hook in after_payment:
        hook()
    return {"refund_id": f"RF-{next(_refund_numbers)}", "status": "sent"}


@tool
def track_parcel(parcel: str) -> dict[str, str]:
    """Ask the carrier where a parcel is."""
    time.sleep(_TOOL_SECONDS)
    if not next(_carrier_replies):
        raise TimeoutError(f"The carrier did not answer about {parcel}")
    return {"parcel": parcel, "status": "out for delivery", "depot": "Northgate"}


@tool
def print_return_label(order_id: str) -> str:
    """Make a prepaid label for sending an order back."""
    time.sleep(_TOOL_SECONDS)
    raise ConnectionError(f"The label service answered 503 for order {order_id}")
