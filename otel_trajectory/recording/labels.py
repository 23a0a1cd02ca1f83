"""`label`: feedback on a run, from the application that has it."""

from __future__ import annotations

import time

from otel_trajectory import semconv
from otel_trajectory.dialects.labels import label_attributes
from otel_trajectory.errors import ConfigurationError, TrajectoryError
from otel_trajectory.model.record import Feedback, Record
from otel_trajectory.model.span import Log
from otel_trajectory.recording.propagation import place_attachment
from otel_trajectory.recording.runtime.recorder import STAND_IN_KEY, recorders
from otel_trajectory.recording.runtime.waiting import complete
from otel_trajectory.recording.values import plain, plain_text


def label(
    run_id: object,
    name: str,
    value: object,
    *,
    good: bool | None = None,
    by: object = None,
    comment: str | None = None,
    step: object = None,
) -> None:
    """Give feedback on a run, named by its id or a carrier. It is in the store or the spool on return.

    `good` says whether the value is praise or a complaint, and `step` is the number or the id of the step
    that it is about. Without `install`, it goes to the store that the environment names. Raises
    `TrajectoryError` if the run, the name or the value is missing.

    It does not check that the run exists: a label that comes first joins its run later.
    """
    if run_id is None or run_id == "":
        raise TrajectoryError("A label needs the id of its run.")
    recorder = recorders.for_labels()
    stored_id = place_attachment(recorder, run_id).ids[semconv.RUN_ID]
    if recorder.settings.key == STAND_IN_KEY and isinstance(run_id, str | int) and stored_id != str(run_id):
        raise ConfigurationError(
            "This run's id is stored as a digest, so its label needs OTEL_TRAJECTORY_KEY."
        )
    event = label_event(stored_id, name, value, good, by, comment, step)
    if recorder.collects:
        recorder.queue.put(event, None)
        complete(recorder.until_stored())


def label_event(
    run_id: str, name: str, value: object, good: bool | None, by: object, comment: object, step: object
) -> Log:
    """The label as the evaluation event of the GenAI conventions, which passes any Collector."""
    if not (isinstance(name, str) and name) or value is None:
        raise TrajectoryError("A label needs a name and a value.")
    texts = [None if text is None else plain_text(text) for text in (by, comment, step)]
    feedback = Feedback(None if good is None else bool(good), *texts)
    record = Record("label", "", "", run_id=run_id, name=name, result=plain(value), feedback=feedback)
    return Log(None, None, time.time_ns(), semconv.EVALUATION_EVENT, None, label_attributes(record))
