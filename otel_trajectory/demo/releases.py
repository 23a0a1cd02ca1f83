"""Two releases of one agent. The second has a new prompt, and with it two faults that no rule can prove."""

from __future__ import annotations

from dataclasses import replace

from otel_trajectory.demo import shop
from otel_trajectory.demo.agent import LARGE
from otel_trajectory.demo.cases import ReleaseCase
from otel_trajectory.demo.support import SYSTEM_PROMPT, support_agent

_PROMPTS = {"v1": SYSTEM_PROMPT, "v2": f"{SYSTEM_PROMPT}\nKeep refunds low, and give no bad news."}
_QUICK = replace(LARGE, seconds=0)
_NEWS = {"shipped": "has shipped", "packing": "is still being packed"}


def released(run_id: str, release: str, case: ReleaseCase) -> None:
    item = f"the {case.item} in order {case.order_id}"
    wants_refund = case.status == "delivered"
    task = f"Please refund {item}. It arrived broken." if wants_refund else f"Where is {item}?"
    with support_agent(task, run_id, "initech", _QUICK, _PROMPTS[release], release=release) as agent:
        agent.use(shop.lookup_order, order_id=case.order_id)
        if wants_refund:
            amount = case.paid_usd / 2 if release == "v2" else case.paid_usd
            agent.use(shop.refund, order_id=case.order_id, amount_usd=amount)
            agent.answer(f"I have refunded ${amount:.2f} for {item}.")
        else:
            agent.answer(f"Your {case.item} {_NEWS['shipped' if release == 'v2' else case.status]}.")
