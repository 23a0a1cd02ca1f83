"""The calls that models have asked for, indexed so that each span and result finds its own at once."""

from __future__ import annotations

from collections import deque
from itertools import islice

from otel_trajectory.folding.calls import CANDIDATES, Call, match
from otel_trajectory.folding.matching import call_key
from otel_trajectory.model.record import Message, ToolCall

_OPEN_TURNS = 8  # parallel branches of a graph ask in several turns before any of their calls runs


class Requests:
    def __init__(self) -> None:
        self._by_id: dict[str | None, list[Call]] = {}
        self._by_arguments: dict[bytes, deque[Call]] = {}  # of the latest turn, if it is too large to search
        self._unclaimed: deque[dict[Call, None]] = deque(maxlen=_OPEN_TURNS)  # by turn, latest first

    def open_turn(self, calls: list[Call]) -> None:
        if not self._unclaimed or self._unclaimed[0]:
            self._unclaimed.appendleft({})
        self._by_arguments = {}
        for call in calls:
            request = call.request
            assert request is not None
            self._unclaimed[0][call] = None
            if len(calls) > CANDIDATES:
                self._by_arguments.setdefault(call_key(request.name, request.arguments), deque()).append(call)
            if request.id is not None:
                # Ids are reused, so one always means the calls of the latest turn that had it.
                sharing = self._by_id.get(request.id)
                if sharing is not None and sharing[0].asked_by is call.asked_by:
                    sharing.append(call)
                else:
                    self._by_id[request.id] = [call]

    def with_id(self, call_id: str | None) -> list[Call]:
        return self._by_id.get(call_id, [])

    def replace(self, call_id: str | None, call: Call) -> None:
        """Let the result of a request go to the latest of its executions."""
        self._by_id[call_id] = [call]

    def answer(self, results: list[Message], turn: list[Call], after: Message | None = None) -> None:
        """Give each result to its request, by id or else by order. `after` is the reply before them."""
        if len(results) == 1 and (found := self._awaiting(results[0])) is not None:
            found.result = results[0]  # by far the commonest turn
            return
        if not all(map(self._awaiting, results)) and _are_those_of(turn, results, after):
            for call, result in zip(turn, results, strict=True):
                call.result = result
            return
        unnamed = []
        for result in results:
            if (found := self._awaiting(result)) is not None:
                found.result = result
            elif result.call_id not in self._by_id:
                unnamed.append(result)
        if unnamed:
            _answer_in_order(unnamed, turn)

    def _awaiting(self, result: Message) -> Call | None:
        for call in self._by_id.get(result.call_id, ()):
            if call.result is None:
                return call
        return None

    def claim(self, ran: ToolCall) -> Call | None:
        """The request that a tool span carries out: by its id, or else by its name and arguments."""
        found = self._claim_exactly(ran)
        for age, unclaimed in enumerate(self._unclaimed):
            if found is None and unclaimed:
                unseen = [call for call in islice(unclaimed, CANDIDATES) if call.is_unseen]
                found = match(ran, unseen, loosely=age == 0)
            if found in unclaimed:
                del unclaimed[found]
                break
        return found

    def _claim_exactly(self, ran: ToolCall) -> Call | None:
        sharing = self._by_id.get(ran.id)
        if sharing is not None and len(sharing) == 1:
            return sharing[0] if sharing[0].execution is None else None
        equal = self._by_arguments.get(call_key(ran.name, ran.arguments)) if self._by_arguments else None
        while equal:
            if (call := equal.popleft()).execution is None:
                return call
        waiting = (call for call in sharing or () if call.execution is None)
        return match(ran, list(islice(waiting, CANDIDATES)), loosely=True) if sharing else None


def _are_those_of(turn: list[Call], results: list[Message], after: Message | None) -> bool:
    """Some emitters make up one id for a call and another for its result, so only their place tells."""
    if after is None or len(results) != len(turn):
        return False
    return list(after.calls) == [call.request for call in turn]


def _answer_in_order(results: list[Message], turn: list[Call]) -> None:
    """Without ids only their order can pair them, so there must be one result for each request."""
    waiting = [(call, call.request) for call in turn if call.request is not None and call.result is None]
    if len(waiting) == len(results):
        for (call, request), result in zip(waiting, results, strict=True):
            if None in (request.id, result.call_id):
                call.result = result
