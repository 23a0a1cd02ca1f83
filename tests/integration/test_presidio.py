"""The detector `presidio`, with the real Presidio and spaCy. It needs the extra and an English model."""

import json

import otel_trajectory as trajectory
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import load_settings
from support.recording import recording_to
from support.store_files import everything_in


def test_one_setting_keeps_names_in_prose_out_of_the_store(store_folder, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_SLOW_DETECTORS", "presidio")
    lookup = trajectory.tool(lambda: {"last_name": "Thompson", "order_id": "A-17"}, name="lookup_order")
    with recording_to() as recording:
        with trajectory.run("Refund the order that Margaret Thompson placed in Leeds.") as run:
            lookup()
            run.finish("I refunded A-17 to Margaret Thompson's card.")
        assert trajectory.flush(120)
        stored = recording.get(run)
    assert PSEUDONYM.sub("X", stored.goal.task) == "Refund the order that X X placed in Leeds."
    assert PSEUDONYM.sub("X", stored.answer) == "I refunded A-17 to X X's card."
    assert stored.steps[0].observation.content["last_name"] in stored.goal.task
    assert "Thompson" not in everything_in(store_folder) + "".join(s.to_json() for s in recording.spans)


def test_code_stays_whole_and_a_long_text_is_read_to_its_end():
    redactor = Redactor(b"a key", load_settings(slow_detectors="presidio"))
    code = json.dumps({"model": "claude-sonnet-4", "path": "src/Parser.py", "call": "user.getName()"})
    assert redactor.text(code) == code
    assert "Thompson" not in redactor.text("all is well.\n" * 4000 + "Then I met Margaret Thompson.")
