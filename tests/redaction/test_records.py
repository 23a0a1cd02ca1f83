import copy
import json
import logging
import re
import sys
import typing
from itertools import accumulate

import msgspec
import pytest

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.record import Failure, Message, Prompt, Record, Stop, Tokens, ToolCall
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.rules.base import START
from otel_trajectory.redaction.values import WITHHELD

EMAIL = "ana@example.com"
OURS = {"trace_id", "span_id", "parent_id", "links", "extends", "pseudonyms", "budget"}


def filled(annotation, text, within=()):
    """A value of this type with `text` wherever text can be, so that a new field is tested without asking."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (str, typing.Any):
        return text
    if origin is typing.Literal:
        return arguments[0]
    if origin is tuple:
        return tuple(
            filled(each, text, within) for each in arguments if each is not ... and each not in within
        )
    if origin is dict:
        return {text: [text]}
    if arguments:
        return filled(arguments[0], text, within)
    if issubclass(annotation, msgspec.Struct):
        fields = msgspec.structs.fields(annotation)
        within = (*within, annotation)  # a message may hold messages
        return annotation(
            **{f.name: filled(f.type, "ab" if f.name in OURS else text, within) for f in fields}
        )
    return annotation()


def text_or_empty(value):
    return msgspec.json.encode(value).decode()


def test_every_field_is_redacted_and_the_input_is_left_alone(redactor):
    record = filled(Record, f"marker {EMAIL}")
    untouched = copy.deepcopy(record)
    [redacted] = redactor.records([record])
    assert EMAIL not in text_or_empty(redacted)
    assert text_or_empty(redacted).count("marker") > 30
    assert redacted.pseudonyms == (redactor.text(EMAIL),)
    assert record == untouched
    assert redactor.records([redacted]) == [redacted]


def test_no_pattern_loses_a_choice_by_sharing_its_opening():
    def has_a_choice_at_the_top(pattern):
        signs = re.sub(r"\\.|\[(?:\\.|[^]])+\]", "", pattern)
        depths = accumulate((sign == "(") - (sign == ")") for sign in signs)
        return ("|", 0) in zip(signs, depths, strict=True)

    assert has_a_choice_at_the_top(rf"{START}one\(|two[)]")
    sharing = [pattern for pattern in scanner._PATTERNS if pattern.startswith(START)]
    assert sharing and not any(map(has_a_choice_at_the_top, sharing))


def test_ids_and_counts_survive_beside_a_secret(redactor):
    like_a_card = "4111111111111111"
    call = ToolCall("mail", {"to": EMAIL}, "call_Zx81")
    record = Record("model", like_a_card * 2, like_a_card, end=int(like_a_card), tokens=Tokens(13800138000))
    record.call = call
    [redacted] = redactor.records([record])
    pseudonym = redactor.text(EMAIL)
    record.call, record.pseudonyms = ToolCall("mail", {"to": pseudonym}, "call_Zx81"), (pseudonym,)
    assert redacted == record


def test_each_record_of_a_batch_notes_its_own_pseudonyms(redactor):
    pseudonym = redactor.text(EMAIL)
    results = ["clean", EMAIL, "clean", pseudonym, EMAIL, "lone \ud800", "clean"]
    redacted = redactor.records([Record("tool", "", "", result=result) for result in results])
    assert [r.result for r in redacted] == [
        pseudonym if "@" in r else r.replace("\ud800", "\ufffd") for r in results
    ]
    assert [bool(record.pseudonyms) for record in redacted] == [False, True, False, True, True, False, False]


def test_users_patterns_take_a_whole_match_or_its_value_group(redactor_with):
    redactor = redactor_with(redact_patterns={"Employee ID": r"^E-\d+", "room": r"房间(?P<value>\d+)"})
    [record] = redactor.records([Record("tool", "", "", result={"who": "E-17 在房间204里"})])
    assert re.fullmatch(r"\[employee_id:\S+\] 在房间\[room:\S+\]里", record.result["who"])
    assert redactor.value(record.result) == record.result


def test_a_pattern_that_overlaps_a_key_does_not_leave_the_rest_of_it(redactor_with):
    redactor = redactor_with(redact_patterns={"number": r"\d+"})
    assert redactor.text("ana17@example.com") == redactor_with().text("ana17@example.com")


@pytest.mark.parametrize(
    "settings",
    [{"redact_patterns": {"a": "(?<=x)y"}}, {"drop_tool_fields": ["password"]}, {"detectors": ["people"]}],
)
def test_a_setting_that_cannot_work_is_refused_at_once(redactor_with, settings):
    with pytest.raises(ConfigurationError):
        redactor_with(**settings)


def test_the_allow_list_takes_values_wildcards_and_names(redactor_with):
    redactor = redactor_with(redact_allow=["*@acme.example", "800-555-0199", "share_token"])
    allowed = {"note": "Help@acme.example, 800-555-0199, share_token=abc12345", "share_token": "abc12345"}
    assert redactor.value(allowed) == allowed
    assert "@" not in redactor.text("ana@acme.example.org")


def names(text):
    return [(*match.span(), "PERSON") for match in re.finditer("Ana Souza", text)]


def test_a_detector_sees_decoded_text_and_gives_offsets_in_characters(redactor_with):
    redactor = redactor_with(detectors=[names])
    pseudonym = redactor.text("Ana Souza")
    assert pseudonym.startswith("[person:")
    assert redactor.text(r"客户 Ana\u0020Souza 好") == f"客户 {pseudonym} 好"
    assert redactor.content_on_spans


def test_a_slow_detector_keeps_content_off_spans_and_off_the_agents_thread(redactor_with):
    redactor = redactor_with(slow_detectors=[names])
    assert not redactor.content_on_spans
    assert redactor.without_slow_detectors.text("Ana Souza") == redactor.run_id("Ana Souza") == "Ana Souza"
    assert redactor.records([Record("start", "", "", task="Ana Souza")])[0].task.startswith("[person:")


def test_a_detector_is_not_shown_names_written_as_code_nor_any_text_twice(redactor_with):
    shown = []
    redactor = redactor_with(detectors=[lambda text: shown.append(text) or []], redact_patterns={"x": "_zed"})
    call = ToolCall("lookup_order", {"order_id": "A-17", "Ana Souza": "A-17", "plan_zed": "ana_souza"})
    [record] = redactor.records([Record("tool", "", "", model="claude-sonnet-4", call=call)])
    redactor.batch(Batch([Span("a", "b", None, "A-17", 1, 2, {"gen_ai.request.model": "claude-sonnet-4"})]))
    assert sorted(shown) == ["A-17", "Ana Souza", "ana_souza"]
    assert "zed" not in text_or_empty(record)


def raising(text):
    if "Ana" in text:
        raise RuntimeError(text)
    return []


@pytest.mark.parametrize("detector", [raising, lambda text: [(0, 999, "x")] if "Ana" in text else []])
def test_content_is_withheld_if_a_detector_fails_on_it(redactor_with, detector, caplog):
    record = Record("tool", "", "", call=ToolCall("greet", {"who": "Ana"}, "Ana-1"), result="Hello")
    with caplog.at_level(logging.WARNING):
        [redacted] = redactor_with(slow_detectors=[detector]).records([record])
    assert (redacted.call, redacted.result) == (ToolCall("greet", {"who": WITHHELD}, "Ana-1"), "Hello")
    assert [kind for kind, _ in redacted.gaps] == ["withheld"]
    assert "withheld" in caplog.text
    assert "Ana" not in caplog.text


def test_a_failing_detector_is_logged_once_for_each_type_of_exception(redactor_with, caplog):
    redactor = redactor_with(detectors=[raising])
    assert [redactor.text(text) for text in ("Ana one", "Ana two")] == [WITHHELD, WITHHELD]
    assert caplog.messages == ["A detector raised RuntimeError, so the text was withheld."]


def test_dropped_fields_go_from_a_call_wherever_it_appears(redactor_with):
    redactor = redactor_with(drop_tool_fields=["crm.book.guests.dob", "*.note"])
    call = ToolCall(
        "crm.book", {"guests": [{"dob": "1990-04-05", "seat": 3}], "note": "private", "to": EMAIL}
    )
    other = ToolCall("weather", {"guests": [{"dob": "kept"}]})
    result = json.dumps({"guests": {"dob": "1990-04-05"}})
    history = (Message("assistant", calls=(call,)), Message("tool", result=result))
    tool, model = redactor.records(
        [
            Record("tool", "", "", call=call, result=result),
            Record(
                "model",
                "",
                "",
                prompt=Prompt(messages=history),
                reply=Message("assistant", calls=(call, other)),
            ),
        ]
    )
    expected = {"guests": [{"dob": "[dropped]", "seat": 3}], "note": "[dropped]", "to": redactor.text(EMAIL)}
    assert tool.call.arguments == expected == redactor.arguments(call.name, call.arguments)
    assert model.reply.calls == (tool.call, other)
    assert model.prompt.messages[0].calls == (tool.call,)
    assert "1990" not in text_or_empty([tool, model])


def test_arguments_that_cannot_be_taken_apart_are_dropped_whole(redactor_with):
    redactor = redactor_with(drop_tool_fields=["book.dob"])
    assert redactor.arguments("book", '{"dob": "1990-04-05", "se') == "[dropped]"
    assert redactor.arguments("book", "{'dob': '1990-04-05'}") == "[dropped]"


def test_fields_are_dropped_from_json_that_holds_a_lone_surrogate(redactor_with):
    redactor = redactor_with(drop_tool_fields=["book.dob"])
    assert redactor.arguments("book", '{"dob": "1990-01-01", "name": "\ud800"}') == "[dropped]"


def test_dropped_fields_go_from_spans_and_logs_in_each_convention(redactor_with):
    arguments = json.dumps({"dob": "1990-04-05", "seat": "marker"})
    flat = "llm.output_messages.0.message.tool_calls.0.tool_call.function."
    forms = [
        {"gen_ai.tool.name": "book", "gen_ai.tool.call.arguments": arguments},
        {"tool.name": "book", "input.value": arguments},
        {flat + "name": "book", flat + "arguments": arguments},
        {"ai.toolCall.name": "book", "ai.toolCall.args": arguments},
        {"gen_ai.output.messages": json.dumps([{"parts": [{"name": "book", "arguments": arguments}]}])},
    ]
    log = Log(None, None, 1, "gen_ai.choice", {"function": {"name": "book", "arguments": arguments}}, {})
    batch = Batch([Span("a", "b", None, "span", 1, 2, form) for form in forms], [log])
    sent = text_or_empty(redactor_with(drop_tool_fields=["book.dob"]).batch(batch))
    assert ("1990" in sent, sent.count("marker")) == (False, len(forms) + 1)


def test_without_content_only_the_shape_is_kept(redactor_with):
    redactor = redactor_with(keep_content=False)
    record = filled(Record, "words")
    record.kind, record.tokens = "model", Tokens(900, 40)
    [kept] = redactor.records([record])
    assert (kept.task, kept.answer, kept.result, kept.call.arguments, kept.prompt.system) == (None,) * 5
    assert (kept.reply.text, kept.reply.reasoning, kept.event.message, kept.event.by) == (None,) * 4
    assert (kept.failure, kept.ending) == (Failure("words"), Stop("goal_achieved", "words"))
    assert (kept.tokens, kept.model, kept.reply.calls[0].name) == (Tokens(900, 40), "words", "words")
    assert "no_content" in dict(kept.gaps)
    assert not redactor.content_on_spans


def test_without_content_spans_keep_names_ids_and_measurements(redactor_with):
    shape = {"run.id": "4471", "gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 9}
    content = {"gen_ai.input.messages": "words", "gen_ai.tool.call.result": 17, "somebody.new": "words"}
    span = Span("a", "b", None, "chat", 1, 2, shape | content, "error", "words")
    sent = redactor_with(keep_content=False).batch(Batch([span], [Log(None, None, 1, "", "words", content)]))
    assert sent.spans[0].attributes == shape
    assert "words" not in text_or_empty(sent)


def test_presidio_without_its_packages_says_what_to_install(redactor_with, monkeypatch):
    monkeypatch.setitem(sys.modules, "presidio_analyzer", None)
    with pytest.raises(ConfigurationError, match=r"otel-trajectory\[presidio\]"):
        redactor_with(slow_detectors="presidio")
