"""Reads token counts under their many names, and reconciles them so that each token is priced once."""

from __future__ import annotations

import re

from otel_trajectory import semconv
from otel_trajectory.dialects.values import count
from otel_trajectory.model.record import Tokens
from otel_trajectory.model.span import Attributes

# For each count, its attribute names. Where several are present the first wins.
_NAMES = {
    "input": (
        semconv.INPUT_TOKENS,
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "llm.usage.prompt_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
        "gen_ai.aggregated_usage.input_tokens",
    ),
    "output": (
        semconv.OUTPUT_TOKENS,
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "llm.usage.completion_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "gen_ai.aggregated_usage.output_tokens",
    ),
    "cached": (
        semconv.CACHED_INPUT_TOKENS,
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.cached_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    "written": (
        semconv.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "reasoning": (
        semconv.REASONING_TOKENS,
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.output_tokens.reasoning",
        "gen_ai.usage.details.reasoning_tokens",
        "gen_ai.usage.details.thoughts_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
    ),
    "total": (
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
        "ai.usage.totalTokens",
    ),
}
_RANKED_NAMES = {key: (rank, name) for name, keys in _NAMES.items() for rank, key in enumerate(keys)}
_KEYS = frozenset(_RANKED_NAMES)

# The same counts as providers name them in a raw response, be that JSON or a Python repr.
_RAW_NAMES = {
    **dict.fromkeys(("input_tokens", "prompt_tokens", "prompt_token_count"), "input"),
    **dict.fromkeys(("output_tokens", "completion_tokens", "candidates_token_count"), "output"),
    **dict.fromkeys(
        ("cached_tokens", "cache_read", "cache_read_input_tokens", "cached_content_token_count"), "cached"
    ),
    **dict.fromkeys(("cache_write_tokens", "cache_creation", "cache_creation_input_tokens"), "written"),
    **dict.fromkeys(("reasoning_tokens", "reasoning", "thoughts_token_count"), "reasoning"),
    **dict.fromkeys(("total_tokens", "total_token_count"), "total"),
}
_RAW_COUNT = re.compile(r"""\b([a-z_]{9,27})\\?["']?(?:=|: ?)(\d{1,12})\b""")
_USAGE_TAIL_LENGTH = 1500  # usage closes a response, and the text before it is the model's own


def read_tokens(attributes: Attributes) -> Tokens | None:
    counts: dict[str, int] = {}
    for key in sorted(_KEYS.intersection(attributes), key=_RANKED_NAMES.__getitem__, reverse=True):
        if (number := count(attributes[key])) is not None:
            counts[_RANKED_NAMES[key][1]] = number
    return _reconciled(counts)


def tokens_in_response(raw: str) -> Tokens | None:
    """The counts at the end of a serialised response."""
    found = _RAW_COUNT.findall(raw[-_USAGE_TAIL_LENGTH:])
    return _reconciled({_RAW_NAMES[key]: int(number) for key, number in found if key in _RAW_NAMES})


def _reconciled(counts: dict[str, int]) -> Tokens | None:
    """The counts, with cached tokens inside the input and reasoning inside the output.

    Anthropic and Gemini count those beside the totals. Emitters may or may not add them in, so only the
    arithmetic can tell.
    """
    given, produced = counts.get("input"), counts.get("output")
    if given is None and produced is None:
        return None
    cached, written, reasoning = counts.get("cached", 0), counts.get("written", 0), counts.get("reasoning", 0)
    beside = counts.get("total", 0) - (given or 0) - (produced or 0)
    if given is not None and (cached + written > given or beside == cached + written):
        given += cached + written
    elif reasoning and beside == reasoning:
        produced = (produced or 0) + reasoning
    if produced is not None and reasoning > produced:
        produced += reasoning
    return Tokens(given, produced, cached, written, reasoning)
