"""The demo's runs. Each function is named for its run, whose id it is given."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from otel_trajectory.demo import shop
from otel_trajectory.demo.agent import LARGE, SMALL, Brief, Overloaded, ScriptedAgent, ScriptedModel
from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.model.record import Budget
from otel_trajectory.recording.run import Run, attach, run

SYSTEM_PROMPT = "You help the customers of a small shop. Look an order up before you act on it. Be brief."
TOOLS: list[Callable[..., Any]] = [
    shop.lookup_order,
    shop.search_orders,
    shop.refund,
    shop.print_return_label,
]
BUDGET = Budget(steps=12, cost_usd=0.05)

TEAPOT_TASK = "The teapot in order A-17 arrived cracked. Please refund it."
TEAPOT_ANSWER = "I am sorry about the teapot. I have refunded $49.50 for order A-17."
GRINDER_TASK = "The coffee grinder from order A-52 will not start. I would like my money back."


def support_run(task: str, run_id: str, tenant: str = "acme") -> Run:
    return run(
        task,
        run_id=run_id,
        agent="support",
        system_prompt=SYSTEM_PROMPT,
        tools=TOOLS,
        budget=BUDGET,
        attributes={"tenant": tenant, "source": "demo"},
    )


@contextmanager
def support_agent(
    task: str, run_id: str, tenant: str = "acme", model: ScriptedModel = LARGE
) -> Iterator[ScriptedAgent]:
    with support_run(task, run_id, tenant) as current:
        yield ScriptedAgent(current, Brief(task, SYSTEM_PROMPT, TOOLS), model)


def refund(run_id: str) -> None:
    with support_agent(TEAPOT_TASK, run_id) as agent:
        agent.run.guardrail("prompt-injection", allowed=True)
        order = agent.use(shop.lookup_order, "I need to know what was paid.", order_id="A-17")
        rules, cached_at = "Damaged goods are refunded in full.", datetime.now(UTC) - timedelta(minutes=4)
        agent.run.cache_hit("refund-rules", rules, as_of=cached_at, max_age=timedelta(hours=1))
        agent.tell(rules)
        agent.run.policy("refund-limit", allowed=True)
        thought = "It was damaged, so a full refund is due."
        agent.use(shop.refund, thought, order_id="A-17", amount_usd=order["paid_usd"])
        agent.answer(TEAPOT_ANSWER)


def guessed(run_id: str) -> None:
    """The same answer as `refund`, from an amount that was never looked up."""
    with support_agent(TEAPOT_TASK, run_id, model=SMALL) as agent:
        agent.run.guardrail("prompt-injection", allowed=True)
        agent.use(shop.refund, "Teapots usually cost about this much.", order_id="A-17", amount_usd=49.5)
        agent.answer(TEAPOT_ANSWER)


def delegated(run_id: str) -> None:
    with support_agent("Where is the lamp from order A-23?", run_id, tenant="globex") as agent:
        parcel = agent.use(shop.lookup_order, order_id="A-23")["parcel"]
        agent.say("It has shipped. Let me ask the carrier.")
        brief = Brief(f"Find parcel {parcel}.", None, [shop.track_parcel])
        with run(brief.task, agent="shipping", tools=brief.tools) as subrun:
            helper = ScriptedAgent(subrun, brief, SMALL)
            with suppress(TimeoutError):
                helper.use(shop.track_parcel, parcel=parcel)
            found = helper.use(shop.track_parcel, "A timeout is worth one more try.", parcel=parcel)
            subrun.cost("carrier-api", usd=0.002)
            report = helper.answer(f"Parcel {parcel} is {found['status']} from the {found['depot']} depot.")
        agent.tell(report)
        agent.answer(f"Your lamp is {found['status']}, as parcel {parcel}.")


def fallback(run_id: str) -> None:
    with support_agent("Has order A-31 left the warehouse yet?", run_id, tenant="globex") as agent:
        agent.use(shop.lookup_order, order_id="A-31")
        for _ in range(2):
            with suppress(Overloaded):
                agent.fail_overloaded()
        agent.model = SMALL
        agent.answer("Not yet: order A-31 is still being packed.")


def approval(run_id: str) -> None:
    task = "The standing desk in order A-64 has a bent frame. Please refund it."
    with support_agent(task, run_id) as agent:
        order = agent.use(shop.lookup_order, order_id="A-64")
        request = agent.ask_for(shop.refund, order_id="A-64", amount_usd=order["paid_usd"])
        agent.run.approval("refund", decision="requested", call_id=request.call_id)
        agent.run.pause("A refund this large needs a person's approval.")
    with attach(run_id) as waiting:
        waiting.approval("refund", decision="granted", by="ops", call_id=request.call_id)
    with support_run(task, run_id) as agent.run:
        receipt = request.execute()
        agent.answer(f"Approved: $640.00 is on its way back to you, as refund {receipt['refund_id']}.")


def looping(run_id: str) -> None:
    task = "I lost my order number. It was a red kettle."
    with suppress(BudgetExhausted), support_agent(task, run_id, tenant="globex") as agent:
        for thought in [None] + ["Nothing came back. I will search again."] * 20:  # the budget ends it sooner
            agent.use(shop.search_orders, thought, query="red kettle")


def failed(run_id: str) -> None:
    task = "The jacket in order A-78 is too small. How do I send it back?"
    with suppress(ConnectionError), support_agent(task, run_id) as agent:
        agent.use(shop.lookup_order, order_id="A-78")
        agent.use(shop.print_return_label, "It was delivered, so it can be returned.", order_id="A-78")


def cancelled(run_id: str) -> None:
    async def until_the_customer_leaves() -> None:
        with support_agent("I want to change something in my blanket order.", run_id) as agent:
            agent.use(shop.search_orders, query="blanket")
            agent.say("I found order A-31. What would you like to change?")
            agent.run.user("One moment, there is someone at the door.")
            reply: asyncio.Future[str] = asyncio.Future()
            asyncio.get_running_loop().call_later(0.05, reply.cancel)
            await reply

    with suppress(asyncio.CancelledError):
        asyncio.run(until_the_customer_leaves())


def crashed(run_id: str) -> None:
    """Run twice: the first process is killed as it refunds, and the second knows nothing of that."""
    with support_agent(GRINDER_TASK, run_id) as agent:
        order = agent.use(shop.lookup_order, order_id="A-52")
        thought = "It was delivered and is faulty, so a full refund is due."
        receipt = agent.use(shop.refund, thought, order_id="A-52", amount_usd=order["paid_usd"])
        agent.answer(f"I have refunded $129.00 for the grinder. Your reference is {receipt['refund_id']}.")
