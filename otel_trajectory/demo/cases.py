"""The names of the demo's runs, and the orders behind its two releases.

The command imports this and not the scenarios, whose tools would be registered in its own process.
"""

from __future__ import annotations

from typing import NamedTuple

CRASHED = "crashed"
STORIES = (
    *("turn-1", "turn-2", "injected"),
    *("refund", "guessed", "delegated", "fallback", "approval", "looping", "failed", "cancelled", CRASHED),
)
"""The runs that each show one thing, in the order in which they are recorded."""
CONVERSATION = "demo-complaint"


class ReleaseCase(NamedTuple):
    """An order that a customer asks both releases about: for a refund if it was delivered, else for news."""

    order_id: str
    item: str
    paid_usd: float
    status: str


_ORDERS = (
    ("floor lamp", 84.0, "delivered"),
    ("bath mat", 22.0, "packing"),
    ("salad bowl", 36.0, "delivered"),
    ("wall clock", 58.0, "shipped"),
    ("oak shelf", 140.0, "delivered"),
    ("door mirror", 66.0, "packing"),
    ("bread tin", 18.0, "delivered"),
    ("garden chair", 120.0, "delivered"),
    ("table cloth", 42.0, "packing"),
    ("milk jug", 26.0, "delivered"),
    ("shoe rack", 54.0, "shipped"),
    ("flower vase", 48.0, "delivered"),
    ("coat stand", 92.0, "packing"),
    ("picture frame", 30.0, "delivered"),
)
RELEASE_RUNS = {
    f"{release}-{number:02}": (release, ReleaseCase(f"B-{100 + number}", *order))
    for number, order in enumerate(_ORDERS, 1)
    for release in ("v1", "v2")  # in turn, so that a busy moment slows both alike
}
