"""Reads token counts under their many names, and reconciles them so that each token is priced once."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.values import count, first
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
        "codex.usage.reasoning_output_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
    ),
    "audio_input": (
        "gen_ai.usage.audio.input_tokens",
        "llm.token_count.prompt_details.audio",
        "gen_ai.usage.details.input_audio_tokens",
    ),
    "audio_output": (
        "gen_ai.usage.audio.output_tokens",
        "llm.token_count.completion_details.audio",
        "gen_ai.usage.details.output_audio_tokens",
    ),
    "cached_audio": (
        "gen_ai.usage.audio.cache_read.input_tokens",
        "gen_ai.usage.details.cache_audio_read_tokens",
    ),
    "image_output": ("gen_ai.usage.image.output_tokens",),
    "cache_write_1h": (
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "gen_ai.usage.details.ephemeral_1h_input_tokens",
    ),
    "web_searches": ("gen_ai.usage.web_search_requests", "gen_ai.usage.details.web_search_requests"),
    "total": (
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
        "ai.usage.totalTokens",
    ),
}
_RANKED_NAMES = {key: (rank, name) for name, keys in _NAMES.items() for rank, key in enumerate(keys)}
_TIER_KEYS = (
    "gen_ai.response.service_tier",
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
    "openai.request.service_tier",
    "gen_ai.openai.request.service_tier",
)
_TIERS = frozenset(_TIER_KEYS)
_KEYS = _TIERS.union(_RANKED_NAMES)
_PRICED_APART = (
    "audio_input",
    "audio_output",
    "cached_audio",
    "image_output",
    "cache_write_1h",
    "web_searches",
)
_STANDARD_TIERS = ("", "default", "standard", "standard_only", "normal", "auto", "on_demand", "none")

# The same counts as providers name them in a response.
_RAW_NAMES = {
    spelling: name
    for name, spellings in {
        "input": "input_tokens prompt_tokens prompt_token_count input_token_count",
        "output": "output_tokens completion_tokens candidates_token_count output_token_count",
        "cached": "cached_tokens cache_read cache_read_input_tokens cached_content_token_count "
        "cached_input_tokens cached_content_tokens",
        "written": "cache_write_tokens cache_creation cache_creation_input_tokens cache_write_input_tokens",
        "reasoning": "reasoning_tokens reasoning thoughts_token_count thoughts_tokens "
        "reasoning_output_tokens",
        "total": "total_tokens total_token_count",
        "cache_write_1h": "ephemeral_1h_input_tokens cache_creation_1h cache_creation_input_tokens_above_1hr",
        "web_searches": "web_search_requests",
    }.items()
    for spelling in spellings.split()
}
_BESIDE_THE_INPUT = ("cache_read_input_tokens", "cache_creation_input_tokens")  # as Anthropic counts them
_LONGEST_NAME = 40
_RAW_COUNT = re.compile(r"""\b([a-z_1]{9,27})\\?["']?(?:=|: ?)(\d{1,12})\b""")
_RAW_TIER = re.compile(r"""service_tier\\?["']?(?:=|: ?)\\?["'](\w+)""")
_CAPITAL = re.compile("(?=[A-Z])")
_USAGE_TAIL_LENGTH = 1500  # usage closes a response, and the text before it is the model's own


def read_tokens(attributes: Attributes) -> Tokens | None:
    named, has_tier = _keys_among(_KEYS.intersection(attributes))
    counts: dict[str, int] = {}
    for key, name in named:
        if (number := count(attributes[key])) is not None:
            counts[name] = number
    tokens = _reconciled(counts)
    if tokens is not None and has_tier:
        tokens.tier = service_tier(first(attributes, *_TIER_KEYS))
    return tokens


@lru_cache(maxsize=256)
def _keys_among(keys: frozenset[str]) -> tuple[list[tuple[str, str]], bool]:
    """Each key of a count with the count's name, the preferred key last, and whether one gives a tier."""
    ranked = sorted(keys - _TIERS, key=_RANKED_NAMES.__getitem__, reverse=True)
    return [(key, _RANKED_NAMES[key][1]) for key in ranked], not _TIERS.isdisjoint(keys)


def service_tier(value: object) -> str | None:
    """The name of a tier that is not the standard one."""
    tier = value.lower()[:32] if isinstance(value, str) else ""
    return None if tier in _STANDARD_TIERS else tier


def tokens_in_response(raw: str) -> Tokens | None:
    """The counts at the end of a serialised response, be that JSON or a Python repr."""
    tail = raw[-_USAGE_TAIL_LENGTH:]
    if (first_count := tail.find("_token")) < 0:
        return None
    found = _RAW_COUNT.findall(tail, max(first_count - _LONGEST_NAME, 0))
    tokens = _reconciled({_RAW_NAMES[key]: int(number) for key, number in found if key in _RAW_NAMES})
    if tokens is not None and (tier := _RAW_TIER.search(tail)):
        tokens.tier = service_tier(tier[1])
    return tokens


def tokens_in_usage(usage: dict[str, Any]) -> Tokens | None:
    """The counts in a usage object of any provider, or of LangChain or Langfuse."""
    flat = {_CAPITAL.sub("_", str(key)).lower(): value for key, value in usage.items()}
    counts: dict[str, int] = {}
    for key, value in flat.items():
        side = "output" if key.startswith(("output", "completion")) else "input"
        for name, stated in value.items() if isinstance(value, dict) else [(key, value)]:
            bare = name if name in _RAW_NAMES else str(name).removeprefix(f"{side}_")
            found = f"audio_{side}" if bare in ("audio", "audio_tokens") else _RAW_NAMES.get(bare)
            if found and (number := count(stated)) is not None:
                counts[found] = max(number, counts.get(found, 0))
    if "input" in flat or "output" in flat:  # Langfuse gives each kind of token apart
        for side in ("input", "output"):
            counts[side] = sum(
                count(n) or 0 for key, n in flat.items() if side in key and "priority" not in key
            )
        if (total := count(flat.get("total"))) and total > counts["output"]:
            counts["input"] = total - counts["output"]
    elif "total" not in counts and "input" in counts and not flat.keys().isdisjoint(_BESIDE_THE_INPUT):
        counts["input"] += counts.get("cached", 0) + counts.get("written", 0)
    if (tokens := _reconciled(counts)) is not None:
        tokens.tier = service_tier(flat.get("speed")) or service_tier(flat.get("service_tier"))
    return tokens


def _reconciled(counts: dict[str, int]) -> Tokens | None:
    """The counts, with cached tokens inside the input and reasoning inside the output.

    Anthropic and Gemini count those beside the totals. Emitters may or may not add them in, so only the
    arithmetic can tell.
    """
    given, produced = counts.get("input"), counts.get("output")
    cached, written, reasoning = counts.get("cached", 0), counts.get("written", 0), counts.get("reasoning", 0)
    if not (given or produced or (given is not None and cached + written)):
        return None  # some emitters write zeros where the provider reported nothing
    beside = counts.get("total", 0) - (given or 0) - (produced or 0)
    if given is not None and (cached + written > given or beside == cached + written):
        given += cached + written
    elif reasoning and beside == reasoning:
        produced = (produced or 0) + reasoning
    if produced is not None and reasoning > produced:
        produced += reasoning
    tokens = Tokens(given, produced, cached, written, reasoning)
    for name in _PRICED_APART if len(counts) > 2 else ():
        if name in counts:
            setattr(tokens, name, counts[name])
    return tokens
