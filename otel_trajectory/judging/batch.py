"""Judging through files, in the form of OpenAI's Batch API: at half the price, or across a closed network.

A request's `custom_id` says all that is needed to read its reply, so nothing is kept between the two files.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct

from otel_trajectory.analysis.outcome import verdict_of
from otel_trajectory.errors import FormatError, RunNotFound
from otel_trajectory.judging.requests import Completion, combined
from otel_trajectory.judging.runner import Panel, Question, answered, earlier_answer, most_tokens, save
from otel_trajectory.judging.spending import CapReached, SpendingCap
from otel_trajectory.judging.transcript import JudgedTranscript
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Judgement, Trajectory
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store

PRICE_SHARE = 0.5


class _RequestId(NamedTuple):
    run_id: str
    content: str
    judge: str
    question: str
    model: str
    examples: tuple[str, ...]
    again: bool
    parts: int
    part: int


class _Response(Struct):
    status_code: int = 200
    body: Any = None


class _ReplyLine(Struct):
    custom_id: str
    response: _Response | None = None
    error: Any = None
    method: str | None = None  # which only a request has

    @property
    def failure(self) -> str | None:
        if self.response and self.response.status_code == 200:
            return None
        return to_json(self.error or (self.response and self.response.body))[:300]


def write_batch(panel: Panel, runs: Iterable[Trajectory], file: IO[bytes], cap: SpendingCap) -> int:
    """Write the requests that have no stored answer, as far as the cap allows, and return how many."""
    count = 0
    for question in (each for run in runs for each in panel.questions(run) if isinstance(each, Question)):
        blank = question.blank
        asked = (blank.content, blank.judge, blank.question, blank.model, blank.examples, blank.unproved)
        requests = question.requests()
        try:
            with cap.reserve(list(map(most_tokens, requests))) as reservation:
                reservation.unused = reservation.usd * (1 - PRICE_SHARE)
        except CapReached:
            panel.is_capped = True
            continue
        for part, messages in enumerate(requests):
            line = {
                "custom_id": to_json([question.transcript.run.run_id, *asked, len(question.parts), part]),
                "method": "POST",
                "url": "/v1/chat/completions",
                "body": {
                    "model": blank.model,
                    "messages": messages,
                    "max_completion_tokens": reservation.reply_tokens,
                },
            }
            file.write(msgspec.json.encode(line) + b"\n")
            count += 1
    return count


def read_batch(file: IO[bytes], store: Store, settings: Settings) -> Iterator[list[Verdict]]:
    """Store the replies in an output file, and give each run's verdicts. A bad line stores nothing."""
    replies = dict(_replies(file))
    for run_id, request_ids in groupby(sorted(replies), lambda request_id: request_id.run_id):
        try:
            run = store.get(run_id)
        except RunNotFound:
            yield [Verdict(run_id, next(request_ids).judge, "unknown", "The run is not in this store.")]
            continue
        transcript = JudgedTranscript(run, settings)
        questions = groupby(request_ids, lambda request_id: request_id._replace(part=0))
        yield [
            verdict_of(run, _judgement(asked, [replies[each] for each in parts], transcript, store, settings))
            for asked, parts in questions
        ]


def _judgement(
    asked: _RequestId, lines: list[_ReplyLine], transcript: JudgedTranscript, store: Store, settings: Settings
) -> Judgement:
    fields = {name: getattr(asked, name) for name in ("judge", "model", "content", "question", "examples")}
    blank = Judgement(**fields, verdict="unknown", unproved=asked.again)
    if asked.content != transcript.content:
        return blank.model_copy(update={"reason": "The run has changed since the batch was written."})
    bodies = [line.response.body for line in lines if line.response and line.failure is None]
    parts = [answered(Completion.read(body), transcript, blank, settings) for body in bodies]
    if len(parts) < asked.parts and not any(part.verdict == "fail" for part in parts):
        said = next(filter(None, (line.failure for line in lines)), "A part of the run has no reply.")
        return blank.model_copy(update={"reason": f"The request failed. {said}"})
    judgement = combined(parts)
    judgement.cost_usd = judgement.cost_usd and judgement.cost_usd * PRICE_SHARE
    known = earlier_answer(transcript.run, blank)
    # Reading a file again changes nothing, and an old reply does not undo the one that settled it.
    if known and (judgement.unproved or any(_is_same(judgement, each) for each in transcript.run.judgements)):
        return known
    save(store, asked.run_id, judgement)
    return judgement


def _is_same(one: Judgement, other: Judgement) -> bool:
    return one.model_copy(update={"at": other.at}) == other


def _replies(file: IO[bytes]) -> Iterator[tuple[_RequestId, _ReplyLine]]:
    data = file.read()
    for number, line in enumerate(data.decode(json.detect_encoding(data), "replace").split("\n"), 1):
        if line.strip():
            try:
                reply = msgspec.convert(json.loads(line), _ReplyLine)
                request_id = msgspec.json.decode(reply.custom_id, type=_RequestId)
            except (ValueError, RecursionError) as error:
                raise FormatError(f"Line {number} is not a reply to `judge --write-batch`: {error}") from None
            if reply.method and not reply.response:
                raise FormatError(f"Line {number} is a request. Give the batch's output file, not its input.")
            yield request_id, reply
