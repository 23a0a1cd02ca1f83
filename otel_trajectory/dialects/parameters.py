"""The parameters of a model call, such as its temperature, under one set of names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.values import content, mapping, parse
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.span import Attributes

# Each of our names, with its other spellings. A dot leads into an object.
_SPELLINGS = {
    "temperature": "",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "max_completion_tokens max_output_tokens maxTokens maxOutputTokens",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "seed": "",
    "stop": "stop_sequences stopSequences",
    "n": "choice.count candidate_count candidateCount",
    "tool_choice": "toolChoice tool_config.function_calling_config toolConfig.toolChoice",
    "parallel_tool_calls": "",
    "response_format": "responseFormat text.format output_config.format response_schema response_json_schema",
    "reasoning_effort": "reasoningEffort reasoning.effort reasoning.level output_config.effort",
    "thinking_budget": "thinking.budget_tokens thinking_config.thinking_budget thinkingConfig.thinkingBudget",
    "service_tier": "",
}
_NAMES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())}
_HOLDERS = frozenset(spelling.partition(".")[0] for spelling in _NAMES if "." in spelling)
_SECTIONS = frozenset({"config", "generation_config", "generationConfig", "inferenceConfig"})
_NOT_NUMBERS = frozenset({"stop", "tool_choice", "response_format", "reasoning_effort", "service_tier"})

_PREFIXES = (semconv.REQUEST_PREFIX, "llm.request.", "llm.", "ai.settings.", "anthropic.", "param.")
_ATTRIBUTES = {prefix + spelling: name for prefix in _PREFIXES for spelling, name in _NAMES.items()} | {
    "ai.prompt.toolChoice": "tool_choice",
    "gen_ai.openai.request.response_format": "response_format",
    "gen_ai.request.structured_output_schema": "response_format",
    "gen_ai.openai.request.seed": "seed",
    "gen_ai.openai.request.service_tier": "service_tier",
    "openai.request.service_tier": "service_tier",
    "anthropic.request.service_tier": "service_tier",
}
_KEYS = frozenset({*_ATTRIBUTES, semconv.REQUEST_PARAMETERS, "gen_ai.output.type"})
_GENAI_SPELLINGS = {"stop": "stop_sequences", "n": "choice.count", "reasoning_effort": "reasoning.level"}
_STANDARD = (
    *("temperature", "top_p", "top_k", "max_tokens", "frequency_penalty", "presence_penalty", "seed"),
    *_GENAI_SPELLINGS,
)


def read_parameters(request: Mapping[str, Any]) -> dict[str, Any] | None:
    """The parameters in a request to any provider. Other members, such as a key, are left out."""
    found: dict[str, Any] = {}
    for key, value in request.items():
        if key in _NAMES:
            _add(found, _NAMES[key], value)
        elif key in _SECTIONS:
            found |= read_parameters({k: v for k, v in mapping(value).items() if k not in _SECTIONS}) or {}
        elif key in _HOLDERS:
            found |= read_parameters({f"{key}.{k}": v for k, v in mapping(value).items()}) or {}
    return dict(sorted(found.items())) or None


def parameters_in(attributes: Attributes) -> dict[str, Any] | None:
    """The parameters that a span or an event has as attributes of their own."""
    if not (keys := _KEYS.intersection(attributes)):
        return None
    found: dict[str, Any] = {}
    for key in sorted(keys):
        if key in _ATTRIBUTES:
            _add(found, _ATTRIBUTES[key], attributes[key])
        elif key == semconv.REQUEST_PARAMETERS:
            return {
                _NAMES.get(name, name): value for name, value in mapping(content(attributes[key])).items()
            }
        elif attributes[key] == "json" and "gen_ai.output" not in attributes:
            found.setdefault("response_format", {"type": "json"})
    return found or None


def parameter_attributes(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """The attributes for these parameters: ours with them all, and GenAI's for other backends."""
    if not parameters:
        return {}
    standard = {
        semconv.REQUEST_PREFIX + _GENAI_SPELLINGS.get(name, name): parameters[name]
        for name in _STANDARD
        if name in parameters
    }
    return {**standard, semconv.REQUEST_PARAMETERS: to_json(dict(parameters))}


def _add(found: dict[str, Any], name: str, value: Any) -> None:
    if value is None:
        return
    if type(value) is str and name not in _NOT_NUMBERS:
        value = parse(value.lower())  # some backends keep every attribute as text
    value = content(value)
    if value not in (None, "", [], {}, "NOT_GIVEN"):
        found[name] = [value] if name == "stop" and isinstance(value, str) else value
