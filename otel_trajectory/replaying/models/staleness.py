"""Whether a live model call has the input that a recorded reply answered, and if not, how it differs.

The recorded input is an instrumentation's view and the live one is the request itself, so both are reduced
to what they have in common. Spacing, the present time, generated ids and pseudonyms make no difference.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import Any

from otel_trajectory.dialects.values import from_repr
from otel_trajectory.model.json_values import canonical_json, parsed, text_or_empty, to_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import Tool, Turn
from otel_trajectory.replaying.models.exchanges import Exchange
from otel_trajectory.replaying.models.times import TIME, is_present

_TOKEN = re.compile(
    rf"""(?P<pseudonym>{PSEUDONYM.pattern}) | (?P<time>{TIME})
    | (?P<prefix>[a-z]+_)?(?P<id> [0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}
        | (?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{8,}} | (?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{{20,}} )\b
    | \w+ | \S""",
    re.VERBOSE,
)
_ID_BY_CHANCE = re.compile(r"(?:[a-z]+_)?(?:\d+|[a-f]+|[A-Za-z]{20,})")  # it has no letter, or no digit
_WORDS_OF_CONTEXT, _MAX_WORDS_SHOWN = 6, 40
_SCHEMA_WORDS = ("description", "enum", "const")


def differences(recorded: Exchange, live: Exchange) -> Iterator[str]:
    """A sentence for each part of the input that has changed. A part that either side lacks is not one."""
    was, now = recorded.input, live.input
    both_whole = recorded.is_whole and live.is_whole
    if recorded.model and live.model and not _is_same_model(recorded.model, live.model):
        yield f"The model was {recorded.model}, and is {live.model}."
    if (was.system_prompt or was.messages) and (now.system_prompt or now.messages):
        yield from _changed("The system prompt", was.system_prompt or "", now.system_prompt or "")
    if both_whole or (was.tools and now.tools):
        yield from _changed_tools(was.tools, now.tools, both_whole)
    for name in sorted(was.parameters.keys() | now.parameters.keys()):
        values = was.parameters.get(name), now.parameters.get(name)
        if both_whole or all(type(value) in (int, float) for value in values):
            yield from _changed(f"The parameter {name}", *map(canonical_json, values))
    if was.messages and now.messages:
        pairs = zip_longest(_parts(was.messages), _parts(now.messages), fillvalue=("", ""))
        for (role, text), (live_role, live_text) in pairs:
            if role != live_role:
                text, live_text = (
                    f"{role}: {text}" * bool(role),
                    f"{live_role}: {live_text}" * bool(live_role),
                )
            if text != live_text and (
                change := next(_changed(f"A {role or live_role} message", text, live_text), None)
            ):
                yield change
                break  # what follows is mostly its consequence


@lru_cache(64)
def _is_same_model(recorded: str, live: str) -> bool:
    """A framework may add the provider's name, and a recording may have only the dated name that answered."""
    was, now = (re.sub(r"^[a-z_-]+:(?=[a-z])|.*/", "", name) for name in (recorded, live))
    return re.fullmatch(rf"{re.escape(now)}(-\d{{4}}-?\d\d-?\d\d)?", was) is not None


def _changed_tools(was: list[Tool], now: list[Tool], both_whole: bool) -> Iterator[str]:
    before, after = ({tool.name: tool for tool in tools} for tools in (was, now))
    yield from (f"The tool {name} is gone." for name in before if name not in after)
    for name, tool in after.items():
        if (old := before.get(name)) is None:
            yield f"The tool {name} is new."
            continue
        if both_whole or old.description:
            yield from _changed(f"The description of {name}", old.description or "", tool.description or "")
        has_both_schemas = both_whole or (old.parameters and tool.parameters)
        if has_both_schemas and to_json(old.parameters) != to_json(tool.parameters):
            text = canonical_json if both_whole else _outline
            yield from _changed(f"The schema of {name}", text(old.parameters), text(tool.parameters))


def _outline(schema: Any) -> str:
    """A schema's names, descriptions and choices. A framework rewrites the rest for each provider."""
    words, waiting = set(), [schema]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, dict):
            fields = part["properties"] if isinstance(part.get("properties"), dict) else {}
            words |= {*fields, *(text_or_empty(part[key]) for key in _SCHEMA_WORDS if part.get(key))}
            waiting += [*fields.values(), *(item for key, item in part.items() if key != "properties")]
    return "; ".join(sorted(words))


def _parts(messages: list[Turn]) -> Iterator[tuple[str, str]]:
    """The role and text of each stretch of messages with one role, as APIs divide those differently."""
    for role, stretch in groupby(messages, lambda turn: turn.role):
        turns = list(stretch)
        if role == "tool":  # parallel calls end in any order
            yield from ((role, text) for text in sorted(_text(result_value(turn.content)) for turn in turns))
        else:
            # A call's arguments are those of an earlier reply, and it was matched by them already.
            calls = sorted(f"{call.name}()" for turn in turns for call in turn.tool_calls)
            texts = (_text(parsed(turn.content or "")) for turn in turns)
            yield role, " ".join([*texts, *calls])


def result_value(content: Any) -> Any:
    """One value for a result, whether it was written as JSON or as Python, or put in an envelope."""
    value = parsed(content)
    if isinstance(value, dict) and value.keys() in ({"result"}, {"error"}):
        (value,) = map(parsed, value.values())
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = from_repr(value) or value
    return value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else canonical_json(value)


def _changed(subject: str, was: str, now: str) -> Iterator[str]:
    if was == now:
        return
    old, new = list(_TOKEN.finditer(was)), list(_TOKEN.finditer(now))
    same = _length_in_common(old, new)
    if same < max(len(old), len(new)):
        tail = _length_in_common(old[same:][::-1], new[same:][::-1])
        yield f"{subject} was {_excerpt(old, same, tail)}, and is {_excerpt(new, same, tail)}."


def _length_in_common(old: list[re.Match[str]], new: list[re.Match[str]]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, pair in pairs if not _is_same_token(*pair)), min(len(old), len(new)))


def _is_same_token(was: re.Match[str], now: re.Match[str]) -> bool:
    if was[0] == now[0]:
        return True
    if was["pseudonym"] or now["pseudonym"]:  # a name or a number may be known as personal on one side only
        return all(token["pseudonym"] or _may_be_personal(token[0]) for token in (was, now))
    if was["time"] and now["time"]:
        return is_present(now)
    if was["id"] and now["id"]:
        return was["prefix"] == now["prefix"]
    other = now[0] if was["id"] else was[0] if now["id"] else ""
    return len(was[0]) == len(now[0]) and bool(_ID_BY_CHANCE.fullmatch(other))


def _may_be_personal(word: str) -> bool:
    return word[0].isalnum() and not (word.isalpha() and word.islower())


def _excerpt(tokens: list[re.Match[str]], same: int, tail: int) -> str:
    """The changed stretch of a text, with a few words around it."""
    start = max(same - _WORDS_OF_CONTEXT, 0)
    stop = min(len(tokens) - tail + _WORDS_OF_CONTEXT, start + _MAX_WORDS_SHOWN, len(tokens))
    if not tokens:
        return "absent"
    text = tokens[0].string[tokens[start].start() : tokens[stop - 1].end()]
    return to_json(f"{'…' * (start > 0)}{text}{'…' * (stop < len(tokens))}")
