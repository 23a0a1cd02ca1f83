"""What each recording folds to is kept as text in `snapshots/`, so that a change to the fold can be reviewed.

`UPDATE_SNAPSHOTS=1 pytest tests/corpus/test_snapshots.py` writes them anew. A snapshot says what the fold
does, and the other tests in this folder say what is right.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.trajectory import Kept
from otel_trajectory.settings import Settings
from support.recordings import recording, recording_names

FOLDER = Path(__file__).with_name("snapshots")
PRODUCERS = sorted({name.rpartition("/")[0] for name in recording_names()})
SETTINGS = Settings(key="the key of the snapshots")
MAX_TEXT_LENGTH = 90
STEP_REFERENCES = ("requested_by", "retry_of")
NOT_SHOWN = {"id", "kind", "started_at", "ended_at", "trace_id", "span_id", "run", "action", "observation"}
NOT_SHOWN |= {"sources", "requested_model"}


def short(value):
    """Long values are cut, with a digest so that a change in the rest still shows."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return f"{text[:MAX_TEXT_LENGTH]}… #{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def fields(values):
    return " ".join(f"{name}={short(value)}" for name, value in values.items() if value not in (None, [], {}))


def usage_text(usage):
    """Whether it is priced, and not the amount, which would follow the installed price list."""
    counts = (value for name, value in usage.model_dump().items() if name.endswith("_tokens"))
    priced = "unpriced" if usage.cost_usd is None else "partly priced" if usage.cost_partial else "priced"
    return f"{'/'.join('?' if count is None else str(count) for count in counts)} {priced}"


def stop_text(termination):
    return "running" if termination is None else fields(termination.model_dump())


def input_text(change, numbers):
    """The shape of what changed, such as `1[0:3] assistant tool`. Another test compares the content."""
    setup = [name for name in ("system_prompt", "tools", "parameters") if getattr(change, name) is not None]
    messages = [
        f"{numbers[change.base]}[{part.start}:{part.stop}]" if isinstance(part, Kept) else part.role
        for part in change.messages
    ]
    return " ".join(setup + messages)


def step_text(step, numbers):
    shown = step.model_dump(mode="json", exclude=NOT_SHOWN, exclude_defaults=True)
    shown |= {name: numbers.get(shown[name], "?") for name in STEP_REFERENCES if name in shown}
    if "within" in shown:
        shown["within"] = numbers.get(shown["within"], "?")
    if "input" in shown:
        shown["input"] = input_text(step.input, numbers)
    if hasattr(step, "usage"):
        shown["usage"] = usage_text(step.usage)
    if action := getattr(step, "action", None):
        shown = action.model_dump(exclude_defaults=True) | shown
    text = f"{step.kind} {fields(shown)}".strip()
    observation = getattr(step, "observation", None)
    return f"{text} -> {short(observation.content)}" if observation else text


def run_lines(run, numbers, indent=""):
    goal = run.goal
    yield f"{indent}run " + fields(
        {"agent": run.agent, "task": goal.task, "conversation": run.conversation_id}
    )
    given = {
        "system": goal.system_prompt,
        "history": [turn.model_dump(exclude_defaults=True) for turn in goal.history],
        "tools": [tool.model_dump(exclude_defaults=True) for tool in goal.tools],
    }
    if text := fields(given):
        yield f"{indent}  given {text}"
    for step in run.steps:
        yield f"{indent}  {numbers[step.id]} {step_text(step, numbers)}"
        if step.kind == "delegation":
            yield from run_lines(step.run, numbers, indent + "    ")
    for attempt in run.attempts[:-1]:
        yield f"{indent}  attempt {attempt.number} {stop_text(attempt.termination)}"
    totals = {"answer": run.answer, "usage": usage_text(run.usage), "labels": run.labels}
    yield f"{indent}  end {stop_text(run.termination)} {fields(totals)}"
    for gap in run.gaps:
        yield f"{indent}  gap {gap.kind} {' '.join(numbers.get(step, '?') for step in gap.steps)}".rstrip()


def folded_lines(batch):
    lines = []
    for run in fold_batch(batch, SETTINGS):
        numbers = {key: number for number, step in run.numbered() for key in (step.span_id, step.id)}
        lines += run_lines(run, numbers)
    return lines or ["no run"]


def snapshot(name):
    plain, stamped = folded_lines(recording(name)), folded_lines(recording(name, "run"))
    scenario = name.rpartition("/")[2]
    return [
        f"# {scenario}",
        *plain,
        *([f"# {scenario}, with a run.id", *stamped] if stamped != plain else []),
    ]


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_producers_recordings_fold_as_in_their_snapshot(producer):
    names = [name for name in recording_names() if name.startswith(f"{producer}/")]
    text = "\n".join("\n".join(snapshot(name)) + "\n" for name in names)
    path = FOLDER / f"{producer}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8")


def test_every_snapshot_has_its_recordings():
    assert (
        sorted(path.relative_to(FOLDER).with_suffix("").as_posix() for path in FOLDER.glob("*/*"))
        == PRODUCERS
    )
