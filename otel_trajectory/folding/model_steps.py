"""Model calls as steps, with their retries and fallbacks."""

from __future__ import annotations

from otel_trajectory.folding import gaps
from otel_trajectory.folding.ledger import Ledger
from otel_trajectory.folding.nodes import Node
from otel_trajectory.folding.prices import is_listed, model_family
from otel_trajectory.folding.steps import common_fields
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import ModelStep


class ModelSteps:
    """Makes one agent's model steps, which must be asked for in order."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._first: Node | None = None
        self._last: Node | None = None

    def step(self, node: Node, attempt: int) -> ModelStep:
        record, reply = node.record, node.record.reply
        fields = common_fields(node, node.id, attempt, self._ledger)
        if record.failure is None and _lacks_content(node):
            self._ledger.gaps.add(gaps.NO_CONTENT, node.id)
        if node.transcript is not None and not node.transcript.is_whole:
            self._ledger.gaps.add(gaps.MISSING_HISTORY, node.id)
        if record.ending is not None and record.ending.reason == "budget_exhausted" and record.tokens is None:
            fields["status"] = "not_run"  # refused by the framework's own limit
        if self._first is not None and self._last is not None:
            fields |= _relation(self._first, self._last, node)
        self._first, self._last = self._first or node, node
        # Gemini and OpenAI's Responses API say that they stopped even when they ask for a tool.
        asked = record.finish_reason == "stop" and node.requests
        return ModelStep(
            **fields,
            model=record.model or record.requested_model,
            provider=record.provider,
            reasoning=reply.reasoning if reply else None,
            message=reply.text if reply else None,
            finish_reason="tool_call" if asked else record.finish_reason,
            usage=self._ledger.spend(record, node.id),
        )


def _relation(first: Node, last: Node, node: Node) -> dict[str, str | None]:
    """A switch of model is a fallback, unless it is back to the first or comes with other instructions."""
    failed = last.record.failure is not None
    if _is_same_model(last.record, node.record):
        return {"retry_of": last.id} if failed else {}
    systems = {each.transcript.system for each in (last, node) if each.transcript is not None} - {None}
    if failed or not (len(systems) > 1 or _is_same_model(first.record, node.record)):
        return {"fallback_from": last.record.model or last.record.requested_model}
    return {}


def _is_same_model(one: Record, other: Record) -> bool:
    if one.provider != other.provider and one.provider and other.provider:
        return False
    if one.model == other.model and one.requested_model == other.requested_model:
        return True
    names = _known_as(one), _known_as(other)
    return None in names or names[0] == names[1]


def _known_as(record: Record) -> str | None:
    """The name it was asked for by, which a failed call has too, unless a different model answered."""
    asked, answered = (
        model_family(name) if name else None for name in (record.requested_model, record.model)
    )
    if asked is None or (answered and not answered.startswith(asked) and is_listed(asked, record.provider)):
        return answered
    return asked


def _lacks_content(model: Node) -> bool:
    """With content capture off, some emitters still give each message its shape."""
    reply, opening = model.record.reply, model.transcript.opening if model.transcript else None
    if reply is None:
        return True
    is_blank = not reply.text and not reply.reasoning and all(call.arguments is None for call in reply.calls)
    return is_blank and (bool(reply.calls) or (opening is not None and not opening.text))
