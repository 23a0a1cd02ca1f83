"""The prompt and the tools. Each tool notes in `ran.txt` that it really ran."""

import os
import uuid
from datetime import datetime
from pathlib import Path

STREAM = bool(os.environ.get("STREAM"))


def prompt():
    now = datetime.now().astimezone().isoformat()
    return f"{Path('prompt.txt').read_text()}\nIt is {now}. This is request {uuid.uuid4()}."


def ran(name):
    with Path("ran.txt").open("a") as file:
        print(name, file=file)


def lookup_order(order_id: str, with_items: bool = False) -> dict:
    """Find an order by its id."""
    ran("lookup_order")
    return {"order_id": order_id, "state": "delivered", "total_usd": 42.5, "email": "al@example.com"}


def notify(email: str) -> str:
    """Tell a customer that we are on it."""
    ran("notify")
    if os.environ.get("MAIL_IS_DOWN"):
        raise ConnectionError("The mail server is down.")
    return f"Told {email}."


def check_policy(topic: str) -> str:
    """Read the shop's policy on a topic."""
    ran("check_policy")
    return "Delivered orders are not refunded."


def refund(order_id: str, amount_usd: float) -> str:
    """Pay an order back."""
    ran("refund")
    return f"Refunded {order_id}."


TOOLS = [lookup_order, notify, check_policy, refund]
