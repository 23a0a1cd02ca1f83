"""Asks judges about runs, pays once for each answer, and stores it."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from otel_trajectory.analysis.outcome import reviewed_outcome, standing_judgements, verdict_of
from otel_trajectory.errors import ConfigurationError, RunNotFound
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.judging.client import ModelClient, ModelUnavailable, RequestFailed
from otel_trajectory.judging.judges import Judge, load_judges
from otel_trajectory.judging.requests import Completion, combined, judgement_from, messages_for
from otel_trajectory.judging.spending import CapReached, SpendingCap, cautious_cost, listed_cost
from otel_trajectory.judging.transcript import BYTES_PER_TOKEN, JudgedTranscript
from otel_trajectory.model.json_values import Json, digest
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.record import Tokens
from otel_trajectory.model.trajectory import Judgement, Trajectory
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.store.base import Store

CONCURRENCY = 8
_USUAL_REPLY_TOKENS = 500
_MESSAGE_TOKENS = 32  # that a chat template adds
_EXAMPLE_TOKENS = 6000

JudgeNames = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | Judge]


def judge(
    runs: Trajectory | Iterable[Trajectory],
    judges: JudgeNames | None = None,
    *,
    model: str | None = None,
    base_url: str | None = None,
    max_cost: float | None = None,
    examples: Iterable[Trajectory] = (),
    store: Store | None = None,
    **settings: Any,
) -> list[Verdict]:
    """One verdict for each run and judge, by default `task_done`. Other judges are names or Markdown files.

    With `store`, verdicts are kept there and not paid for again. `examples` are runs with an `outcome`
    label. A run that `max_cost`, in US dollars, leaves no room for is `unknown`.
    """
    given = load_settings(judge_model=model, judge_base_url=base_url, **settings)
    names = [judges] if isinstance(judges, str | os.PathLike) else judges
    panel = Panel(with_examples(load_judges(names or given.judges), examples, given), given, store)
    cap = SpendingCap(max_cost, panel.model, given)
    return [
        each for some in panel.ask([runs] if isinstance(runs, Trajectory) else runs, cap) for each in some
    ]


def with_examples(judges: list[Judge], reviewed: Iterable[Trajectory], settings: Settings) -> list[Judge]:
    examples = []
    for run in reviewed:
        if (is_right := reviewed_outcome(run)) is None:
            raise ConfigurationError(f"The run {run.run_id!r} has no `outcome` label, so it is no example.")
        transcript = JudgedTranscript(run, settings)
        notes = " ".join(label.comment for label in run.current_labels() if label.comment)
        review = f"A reviewer found this example's result {'right' if is_right else 'wrong'}. {notes}"
        examples.append((run.run_id, f"{transcript.abridged(_EXAMPLE_TOKENS)}\n{review}"))
    return [replace(each, examples=tuple(examples)) for each in judges]


class Question(NamedTuple):
    """One judge's question about one run. It has a request for each part of the transcript."""

    transcript: JudgedTranscript
    judge: Judge
    parts: list[str]
    blank: Judgement

    def messages(self, part: str, *, again: bool) -> list[Json]:
        return messages_for(self.transcript, part, self.judge, is_part=len(self.parts) > 1, again=again)

    def requests(self) -> list[list[Json]]:
        return [self.messages(part, again=self.blank.unproved) for part in self.parts]


@dataclass
class Estimate:
    """What asking would take. `cost_usd` is at a cautious rate unless the model `is_priced`."""

    runs: int = 0
    requests: int = 0
    input_tokens: int = 0
    cost_usd: float = 0.0
    is_priced: bool = True


class Panel:
    """Some judges and their model. With `retry_unknown`, a stored `unknown` is asked for again."""

    def __init__(
        self, judges: list[Judge], settings: Settings, store: Store | None, *, retry_unknown: bool = False
    ) -> None:
        if not settings.judge_model:
            raise ConfigurationError("Name the judge's model, with --model or OTEL_TRAJECTORY_JUDGE_MODEL.")
        self.model = settings.judge_model
        self._judges, self._settings, self._store = judges, settings, store
        self._retry_unknown, self._can_store = retry_unknown, False
        self.is_priced = listed_cost(Tokens(1, 1), self.model, settings) is not None
        self.is_capped = False
        """Whether some question was left unasked for lack of money."""

    def questions(self, run: Trajectory) -> Iterator[Question | Judgement]:
        """For each judge, the question to ask, or else the judgement that makes it needless."""
        content = content_digest(run)
        transcript = cache(lambda: JudgedTranscript(run, self._settings))
        for each in self._judges:
            blank = Judgement(
                judge=each.name,
                model=self.model,
                verdict="unknown",
                content=content,
                question=each.fingerprint,
                examples=[digest(run_id) for run_id, _ in each.examples],
            )
            known = earlier_answer(run, blank)
            if known and not known.unproved and not (self._retry_unknown and known.verdict == "unknown"):
                yield known
            elif reason := _why_unreadable(run):
                yield blank.model_copy(update={"reason": reason})
            else:
                blank.unproved = bool(known and known.unproved)
                # The rest of the window is for the question, the examples and the reply.
                window = self._settings.judge_window * 3 // 4 - len(each.examples) * _EXAMPLE_TOKENS
                yield Question(transcript(), each, transcript().parts(max(window, 2000)), blank)

    def estimate(self, runs: Iterable[Trajectory]) -> Estimate:
        total = Estimate(is_priced=self.is_priced)
        for run in runs:
            asked = (each for each in self.questions(run) if isinstance(each, Question))
            inputs = [
                _size(request) // (BYTES_PER_TOKEN + 1) for each in asked for request in each.requests()
            ]
            total.runs += bool(inputs)
            total.requests += len(inputs)
            total.input_tokens += sum(inputs)
            for tokens in inputs:
                total.cost_usd += cautious_cost(
                    Tokens(tokens, _USUAL_REPLY_TOKENS), self.model, self._settings
                )
        return total

    def ask(
        self, runs: Iterable[Trajectory], cap: SpendingCap, concurrency: int = CONCURRENCY
    ) -> Iterator[list[Verdict]]:
        """The verdicts of each run, in order. Each is stored as it comes, so an interruption loses none."""
        stopping = threading.Event()
        pending: deque[Future[list[Verdict]]] = deque()
        with (
            closing(ModelClient(self.model, self._settings)) as client,
            ThreadPoolExecutor(concurrency) as pool,
        ):
            try:
                for run in runs:
                    pending.append(pool.submit(self._ask_all, run, client, cap, stopping.is_set))
                    if len(pending) > 2 * concurrency:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                stopping.set()

    def _ask_all(
        self, run: Trajectory, client: ModelClient, cap: SpendingCap, is_stopping: Callable[[], bool]
    ) -> list[Verdict]:
        """One judge after another, so that the later ones find the transcript in the provider's cache."""
        verdicts = []
        for each in self.questions(run):
            if is_stopping():
                break
            judgement = self._answer(each, client, cap) if isinstance(each, Question) else each
            is_new = isinstance(each, Question) and judgement.at is not None
            # After going back to an earlier model or wording, its verdict is the one that stands again.
            is_back = judgement.verdict != "unknown" and judgement not in standing_judgements(run)
            if self._store is not None and (is_new or is_back):
                save(self._store, run.run_id, judgement)
                run.judgements = [*run.judgements, judgement]
            verdicts.append(verdict_of(run, judgement))
        return verdicts

    def _answer(self, question: Question, client: ModelClient, cap: SpendingCap) -> Judgement:
        """The judgement. It has no time, and is not to be stored, if the model never answered."""
        if self._store is not None and not self._can_store:
            with suppress(RunNotFound):  # find out that a token may not write before paying
                self._store.label(question.transcript.run.run_id, {})
            self._can_store = True
        try:
            parts = self._send(question, question.parts, question.blank, client, cap)
        except CapReached:
            self.is_capped = True
            return question.blank.model_copy(
                update={"reason": "It was not judged: the cost cap was reached."}
            )
        except ModelUnavailable:
            raise
        except RequestFailed as error:
            return question.blank.model_copy(update={"reason": f"The request failed. {error}"})
        for number, first in enumerate(parts):
            if first.unproved and not any(part.verdict == "fail" for part in parts):
                with suppress(CapReached, RequestFailed):  # it stays unproved, and is asked for next time
                    (second,) = self._send(question, [question.parts[number]], first, client, cap)
                    second.cost_usd = combined([first, second]).cost_usd
                    parts[number] = second
        return combined(parts)

    def _send(
        self, question: Question, parts: list[str], blank: Judgement, client: ModelClient, cap: SpendingCap
    ) -> list[Judgement]:
        requests = [question.messages(part, again=blank.unproved) for part in parts]
        most_inputs = list(map(most_tokens, requests))
        judgements = []
        with cap.reserve(most_inputs) as reservation:
            most = [cap.cost(Tokens(tokens, reservation.reply_tokens)) for tokens in most_inputs]
            reservation.unused = reservation.usd
            for request, most_cost in zip(requests, most, strict=True):
                reservation.unused -= most_cost  # unless the reply shows what it cost
                try:
                    completion = client.complete(request, reservation.reply_tokens)
                except RequestFailed as error:
                    reservation.unused += 0 if error.may_have_cost else most_cost
                    raise
                if completion.tokens:
                    reservation.unused += most_cost - cap.cost(completion.tokens)
                judgements.append(answered(completion, question.transcript, blank, self._settings))
                if judgements[-1].verdict == "fail":  # which no later part can change
                    break
        return judgements


def earlier_answer(run: Trajectory, blank: Judgement) -> Judgement | None:
    """The run's latest judgement by the same judge, question and model."""
    asked = (blank.judge, blank.question, blank.model)
    return next((j for j in reversed(run.judgements) if (j.judge, j.question, j.model) == asked), None)


def answered(
    completion: Completion, transcript: JudgedTranscript, blank: Judgement, settings: Settings
) -> Judgement:
    judgement = judgement_from(completion, transcript, blank)
    judgement.at = datetime.now(UTC)
    judgement.cost_usd = listed_cost(completion.tokens, blank.model, settings)
    return judgement


def save(store: Store, run_id: str, judgement: Judgement) -> None:
    with suppress(RunNotFound):  # it was erased or sampled out while the model read it
        store.annotate(run_id, judgement)


def _why_unreadable(run: Trajectory) -> str | None:
    if run.termination is None:
        return "The run is still going."
    if run.sampled_out:
        return "Its content was removed by sampling."
    has_content = run.goal.task or run.answer or any(getattr(step, "message", None) for step in run.walk())
    return None if has_content else "The run's content was not captured."


def most_tokens(messages: list[Json]) -> int:
    """The most input tokens that these could be. No token is shorter than a byte."""
    return _size(messages) + _MESSAGE_TOKENS


def _size(messages: list[Json]) -> int:
    return sum(len(message["content"].encode()) for message in messages)
