"""Settings come from keywords, then the environment, and a bad one is named at once."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.settings import Price, load_settings


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("keep_content", "False", False),
        ("keep_content", "off", False),
        ("autostart", "1", True),
        ("abandoned_after", "90", 90),
        ("max_data_age", "2h", 7200),
        ("irreversible_tools", "refund*, send_email,", ("refund*", "send_email")),
        ("redact_allow", '["a{1,3}"]', ("a{1,3}",)),
        ("prices", '{"mine": {"input": 1, "output": 2}}', {"mine": Price(1, 2)}),
        ("checks", "json:loads", (json.loads,)),
        ("exporters", "otlp,jsonl:runs.jsonl", ("otlp", "jsonl:runs.jsonl")),
    ],
)
def test_text_means_the_same_in_a_variable_and_a_keyword(monkeypatch, name, text, expected):
    assert getattr(load_settings(**{name: text}), name) == expected
    monkeypatch.setenv(f"OTEL_TRAJECTORY_{name.upper()}", text)
    assert getattr(load_settings(), name) == expected


def test_a_keyword_wins_and_may_be_a_python_value(monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_ABANDONED_AFTER", "nonsense")
    settings = load_settings(store=Path("runs"), abandoned_after=timedelta(minutes=1), checks=len)
    assert (settings.store, settings.abandoned_after, settings.checks) == ("runs", 60, (len,))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("KEEP_CONTENT", "perhaps"),
        ("ABANDONED_AFTER", "-1"),
        ("ABANDONED_AFTER", "soon"),
        ("PRICES", "{broken"),
        ("PRICES", '{"mine": {"input": -1, "output": 2}}'),
        ("CHECKS", "no.such:module"),
    ],
)
def test_a_bad_value_names_its_variable(monkeypatch, name, text):
    monkeypatch.setenv(f"OTEL_TRAJECTORY_{name}", text)
    with pytest.raises(ConfigurationError, match=f"OTEL_TRAJECTORY_{name} cannot be used"):
        load_settings()


def test_an_unknown_keyword_lists_the_settings():
    with pytest.raises(ConfigurationError, match=r"no setting 'keep_contents'.*keep_content,"):
        load_settings(keep_contents=False)


def test_secrets_stay_out_of_the_repr():
    assert "hunter2" not in repr(load_settings(key="hunter2" * 3, store="clickhouse://u:hunter2@host"))
