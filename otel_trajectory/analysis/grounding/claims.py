"""Walks a run in order, and finds what the agent asserted to the user or passed to an irreversible tool."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache

from otel_trajectory.analysis.calls import arguments_of, calls_of, error_text, name_of, result_of, with_next
from otel_trajectory.analysis.grounding.arguments import mentions_in_arguments
from otel_trajectory.analysis.grounding.mentions import CODE_BLOCK, Mention, Severity, mentions_in
from otel_trajectory.analysis.grounding.support import Claim, Evidence, StatementKind
from otel_trajectory.analysis.phrases import is_readable, sounds_like_an_act
from otel_trajectory.model.json_values import leaves, text_or_empty
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Step, Trajectory, Turn

_NON_SOURCES_KEPT = 16
_MIN_NON_SOURCE_LENGTH = 6  # a shorter reply, such as "2", is in many a text by chance


def find_claims(trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> list[Claim]:
    """The claims of a run and its sub-runs, in order."""
    walker = _RunWalker(trajectory, is_irreversible)
    walker.walk(trajectory, None, faces_user=True)
    return walker.claims


@lru_cache(maxsize=1)
def _may_set_a_sum(task: str | None) -> bool:
    return sum(each.kind in ("amount", "number", "percentage") for each in mentions_in(task or "")) > 1


class _RunWalker:
    """Gives the evidence each source and each statement, in the order in which the agent met them."""

    def __init__(self, trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> None:
        self.claims: list[Claim] = []
        self._trajectory, self._is_irreversible = trajectory, is_irreversible
        self._evidence = Evidence()
        self._non_sources: deque[str] = deque(maxlen=_NON_SOURCES_KEPT)
        self._given: set[str] = set()
        self._call_ids: set[str | None] = set()
        self._has_looked = False

    def walk(self, run: Trajectory, delegation: DelegationStep | None, *, faces_user: bool) -> None:
        self._read_goal(run, delegation)
        last_reply = next((step for step in reversed(run.steps) if isinstance(step, ModelStep)), None)
        answer = (run.answer or "").strip()
        # With nobody there to read them, the messages before the answer are plans and working notes.
        is_dialogue = faces_user and any(step.kind == "user" for step in run.steps)
        for step, following in with_next(run.steps):
            if isinstance(step, ModelStep):
                self._read_input(step, run)
                message = (step.message or "").strip()
                is_heard = is_dialogue or (faces_user and following is None and not answer)
                if is_heard and not (step is last_reply and message == answer):
                    self._read_message(step, message, following)
                self._add_non_source(message)
            elif isinstance(step, CallStep):
                self._read_call(step, faces_user=faces_user)
            elif step.kind == "cache_hit":
                self._add_result(step, step.observation.content if step.observation else None)
            elif step.kind == "user":
                self._add_request(step, step.message or "")
            elif step.kind != "cost":
                told = [getattr(step, field, None) for field in ("message", "name", "by", "attributes")]
                self._evidence.add_source(step, told)
        if delegation is None:
            speaker = next((step for step in reversed([*run.walk()]) if step.kind == "model"), None)
            self.claims += self._resolved(mentions_in(answer), "answer", speaker, answer)
        elif not run.goal.tools and not calls_of(run):  # it may have sources that were not recorded
            self._add_result(delegation, run.answer)
        else:  # its report is no claim to the user, but the parent may repeat a sum that it shows
            self._resolved(mentions_in(answer), "message", last_reply, answer)
            self._add_non_source(answer)

    def _read_goal(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        goal, evidence = run.goal, self._evidence
        # The numbers in ids and in tools' definitions are no operands, so these are only indexed.
        evidence.sources.add(None, [run.run_id, run.conversation_id, run.attributes])
        evidence.sources.add(None, [(tool.name, tool.description, tool.parameters) for tool in goal.tools])
        # What the parent agent wrote is no source: the parent's own sources are already known.
        asked = delegation.action.arguments if delegation and delegation.action else None
        written = [str(value) for _, value in leaves(asked)]
        for text in written:
            self._add_non_source(text)
        sent = (step.input.system_prompt for step in run.steps if step.kind == "model" and step.input)
        if goal.system_prompt not in sent:  # else it is read when it was sent, which may be after a reply
            self._add_given(None, goal.system_prompt, pinned=True)
        for turn in goal.history:
            if turn.role != "assistant":
                self._add_given(None, turn.content)
            elif delegation is None:
                evidence.earlier_replies.add(None, turn.content)
                evidence.queries.add(None, [call.arguments for call in turn.tool_calls])
            self._has_looked |= turn.role == "tool"
        if goal.task and not any(goal.task in text for text in written):
            self._add_request(None, goal.task)

    def _read_input(self, step: ModelStep, run: Trajectory) -> None:
        """Add what the application put in the call's input, such as retrieved text."""
        if step.input is None:
            return
        turns = [turn for turn in step.input.messages if isinstance(turn, Turn) and turn.role != "assistant"]
        # A result that answers a recorded call is read at that call, which also says whether it failed.
        texts = [turn.content for turn in turns if turn.role != "tool" or turn.call_id not in self._call_ids]
        if step.input.system_prompt == run.goal.system_prompt:
            self._add_given(None, run.goal.system_prompt, pinned=True)
        for content in (step.input.system_prompt, *texts):
            self._has_looked |= self._add_given(step, content)
        for tool in step.input.tools or ():
            self._evidence.sources.add(step, [tool.description, tool.parameters])

    def _add_given(self, step: Step | None, content: object, *, pinned: bool = False) -> bool:
        """Add a text of the application's, without the non-sources that it quotes. Says if it was new."""
        if not (text := text_or_empty(content)) or text in self._given:
            return False
        self._given.add(text)
        for quoted in reversed(self._non_sources):
            text = text.replace(quoted, " ")
        self._evidence.add_source(step, text, pinned=pinned)
        return True

    def _add_non_source(self, text: str) -> None:
        """Note the model's own words, or an error, which become no source by being quoted in a prompt."""
        if len(text) >= _MIN_NON_SOURCE_LENGTH:
            self._non_sources.append(text)

    def _add_request(self, step: Step | None, request: str) -> None:
        self._given.add(request)
        self._evidence.add_request(step, request)

    def _add_result(self, step: Step, content: object) -> None:
        self._has_looked = True
        self._evidence.add_source(step, content)

    def _read_message(self, step: ModelStep, message: str, following: Step | None) -> None:
        if CODE_BLOCK.search(message):  # a command or a draft, whose result may be the next turn
            return
        mentions = list(mentions_in(message))
        if isinstance(following, CallStep):  # it may name what it is about to make, but cannot make a price
            mentions = [each for each in mentions if each.kind == "amount"]
        self.claims += self._resolved(mentions, "message", step, message)

    def _read_call(self, call: CallStep, *, faces_user: bool) -> None:
        evidence, arguments, result = self._evidence, arguments_of(call), result_of(call)
        is_irreversible = self._is_irreversible(call)
        if is_irreversible and call.status != "not_run":
            mentions = mentions_in_arguments(name_of(call), arguments)
            self.claims += self._resolved(mentions, "argument", call, text_or_empty(arguments))
        self._call_ids |= {None, call.action.call_id if call.action else None}
        if isinstance(call, DelegationStep):
            self.walk(call.run, call, faces_user=faces_user and call.handoff)
        else:
            acts = is_irreversible or sounds_like_an_act(name_of(call))
            (evidence.actions if acts else evidence.queries).add(call, arguments)
        # A sub-agent's report does not become true by being repeated, so only its sources are sources.
        is_report = isinstance(call, DelegationStep) and result == call.run.answer
        if call.status == "failed":
            evidence.errors.add(call, [error_text(call), result, call.error and call.error.type])
            self._add_non_source(error_text(call))
        elif call.status == "ok" and not is_report:
            self._add_result(call, result)

    def _resolved(
        self, mentions: Iterable[Mention], kind: StatementKind, step: Step | None, text: str
    ) -> list[Claim]:
        run = self._trajectory
        if not (found := list(mentions)):
            return []
        if kind != "argument":
            if not is_readable(text, run.goal.task):  # it takes words to give a number its unit
                found = [each for each in found if each.kind not in ("number", "percentage")]
            if not (self._has_looked or run.goal.tools) and _may_set_a_sum(run.goal.task):
                # It can only have worked the amounts out, and no search follows every formula.
                found = [m._replace(severity=Severity.WARN) if m.kind == "amount" else m for m in found]
        moment = (step and step.started_at) or run.started_at
        is_guess = kind == "answer" and bool(run.goal.tools) and not self._has_looked and not calls_of(run)
        claims = [Claim(each, kind, step, text, moment and moment.date(), is_guess) for each in found]
        self._evidence.resolve(text, claims)
        return claims
