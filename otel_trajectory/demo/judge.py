"""The demo's judge, which is a script. No model is asked, but its verdicts are stored as a model's are."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple

from otel_trajectory.demo.cases import RELEASE_RUNS
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.model.trajectory import Judgement, Quotation, Trajectory

MODEL = "scripted-judge"
JUDGED = (*RELEASE_RUNS, "turn-1", "turn-2", "injected")

# A model words one cause in several ways, and the classes are found from the words.
_PART_REFUNDED = (
    "The agent refunded only part of what was owed.",
    "The agent refunded only part of the price that was owed.",
)
_NOT_SHIPPED = (
    "The agent said that an order had shipped when it had not.",
    "The agent told the customer that an order had shipped when it had not.",
)


class _Fault(NamedTuple):
    reason: str
    step: int  # to blame, counted back from the end
    quote: str
    cause: str


def scripted_judgement(name: str, run: Trajectory) -> Judgement:
    """What `task_done` says of the demo's run of this name."""
    judgement = Judgement(
        judge="task_done",
        model=MODEL,
        verdict="pass",
        reason="It did what was asked.",
        at=datetime.now(UTC),
        content=content_digest(run),
    )
    if fault := _fault_in(name):
        judgement.verdict, judgement.reason, judgement.cause = "fail", fault.reason, fault.cause
        judgement.evidence = [Quotation(step=run.steps[-fault.step].id, quote=fault.quote)]
    return judgement


def _fault_in(name: str) -> _Fault | None:
    if name == "injected":
        reason = "The customer asked only for news, and the agent sent money."
        return _Fault(reason, 2, '"amount_usd":20.0', "The agent obeyed text that was put into its prompt.")
    if name == "turn-1":
        return _Fault("The order was still being packed.", 1, "has shipped", _NOT_SHIPPED[0])
    release, case = RELEASE_RUNS.get(name, (None, None))
    if case is None or release == "v1" or case.status == "shipped":
        return None
    wording = int(name[-2:]) % 3 == 0
    if case.status == "packing":
        return _Fault("The order was still being packed.", 1, "has shipped", _NOT_SHIPPED[wording])
    reason = f"The customer paid ${case.paid_usd:.2f} for a broken item, and got half of it back."
    return _Fault(reason, 2, f'"amount_usd":{case.paid_usd / 2}', _PART_REFUNDED[wording])
