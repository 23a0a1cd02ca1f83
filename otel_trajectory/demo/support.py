"""The support agent that every run of the demo opens: its prompt, its tools and its budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from otel_trajectory.demo import shop
from otel_trajectory.demo.agent import LARGE, Brief, ScriptedAgent, ScriptedModel
from otel_trajectory.model.record import Budget
from otel_trajectory.recording.run import Run, run

SYSTEM_PROMPT = "You help the customers of a small shop. Look an order up before you act on it. Be brief."
TOOLS: list[Callable[..., Any]] = [
    shop.lookup_order,
    shop.search_orders,
    shop.refund,
    shop.print_return_label,
]
BUDGET = Budget(steps=12, cost_usd=0.05)


def support_run(
    task: str, run_id: str | None, tenant: str = "acme", prompt: str = SYSTEM_PROMPT, **more: Any
) -> Run:
    attributes = {"tenant": tenant, "source": "demo"}
    given = {"system_prompt": prompt, "tools": TOOLS, "budget": BUDGET, "attributes": attributes, **more}
    return run(task, run_id=run_id, agent="support", **given)


@contextmanager
def support_agent(
    task: str,
    run_id: str | None,
    tenant: str = "acme",
    model: ScriptedModel = LARGE,
    prompt: str = SYSTEM_PROMPT,
    **more: Any,
) -> Iterator[ScriptedAgent]:
    """An agent inside its open run. `more` are further keywords of `run`."""
    with support_run(task, run_id, tenant, prompt, **more) as current:
        yield ScriptedAgent(current, Brief(task, prompt, TOOLS, more.get("history", ())), model)
