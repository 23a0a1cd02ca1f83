from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from otel_trajectory.dialects.tokens import tokens_in_usage
from otel_trajectory.folding.prices import Cost, cost_of, price_call
from otel_trajectory.model.record import Record, Tokens
from otel_trajectory.settings import Price

MILLION = Tokens(1_000_000, 0)
NOW = 1_800_000_000 * 10**9


@pytest.mark.parametrize("day", [datetime(2025, 5, 1, 3, tzinfo=UTC), datetime(2026, 12, 1, 18, tzinfo=UTC)])
@pytest.mark.parametrize(
    "tokens", [Tokens(1000, 100), Tokens(200_000, 5, 800, 100), Tokens(200_001, 5, 9000)]
)
@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o", "openai"),
        ("o3", "openai"),
        ("claude-sonnet-4-5", "anthropic"),
        ("gemini-2.5-pro", "google"),
        ("deepseek-chat", "deepseek"),
    ],
)
def test_the_cached_rates_give_what_genai_prices_does(model, provider, tokens, day):
    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached_input,
        cache_write_tokens=tokens.cache_write,
    )
    wanted = calc_price(usage, model, provider_id=provider, genai_request_timestamp=day).total_price
    assert cost_of(tokens, model, provider, int(day.timestamp()) * 10**9, {}) == pytest.approx(float(wanted))


@pytest.mark.parametrize(
    ("model", "provider"), [("openai/gpt-4o", None), ("gpt-4o", "openai.chat"), ("gpt-4o", "some-framework")]
)
def test_a_model_is_found_under_a_routers_or_a_frameworks_name(model, provider):
    assert cost_of(MILLION, model, provider, NOW, {}) == 2.5


def test_an_unknown_or_self_hosted_model_has_no_price():
    assert cost_of(MILLION, "home-grown", None, NOW, {}) is None
    assert cost_of(MILLION, "deepseek-chat", "ollama", NOW, {}) is None


def test_an_override_covers_dated_versions_and_may_name_a_provider():
    prices = {"gpt-4o": Price(1, 0), "azure/gpt-4o": Price(2, 0)}
    assert cost_of(MILLION, "gpt-4o-2024-08-06", "openai", NOW, prices) == 1
    assert cost_of(MILLION, "gpt-4o", "azure", NOW, prices) == 2
    assert cost_of(MILLION, "gpt-4o-mini", "openai", NOW, prices) == 0.15


def priced(tokens, model, overrides=None, **fields):
    return price_call(Record("model", "", "", model=model, tokens=tokens, **fields), overrides or {}, NOW)


@pytest.mark.parametrize(
    ("model", "tokens", "cost"),
    [
        ("gpt-audio", Tokens(10_000, 10_000, audio_input=9000, audio_output=9000), Cost(0.8765)),
        ("claude-sonnet-4-5", Tokens(100_000, 0, cache_write=100_000, cache_write_1h=100_000), Cost(0.6)),
        ("gpt-5", Tokens(100_000, 10_000, tier="priority"), Cost(0.45)),
        ("gpt-5", Tokens(100_000, 10_000, tier="flex"), Cost(0.1125)),
        ("gpt-5", Tokens(100_000, 10_000, tier="scale"), Cost(0.225, is_partial=True)),
        ("deepseek-chat", Tokens(0, 0), Cost(None)),
        ("gpt-audio", Tokens(1000, 0, audio_input=9000), Cost(0.0025, is_partial=True)),
    ],
)
def test_what_has_a_price_of_its_own_is_priced_or_else_marked_partial(model, tokens, cost):
    assert priced(tokens, model) == cost


def test_a_producers_figure_comes_before_the_list_and_after_the_users_price():
    assert priced(MILLION, "gpt-4o", estimated_cost_usd=7.0).usd == 7
    assert priced(MILLION, "gpt-4o", {"gpt-4o": Price(1, 0)}, estimated_cost_usd=7.0).usd == 1


@pytest.mark.parametrize(
    ("model", "provider"),
    [("deepseek-r1", "Ollama"), ("deepseek-r1", "ollama_chat"), ("hosted_vllm/gpt-oss-120b", None)],
)
def test_a_local_server_is_known_by_any_spelling(model, provider):
    assert cost_of(MILLION, model, provider, NOW, {}) is None


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 400}},
        {"input_tokens": 600, "output_tokens": 9, "cache_read_input_tokens": 400},
        {"input_tokens": 1000, "output_tokens": 9, "total_tokens": 1009, "cache_read_input_tokens": 400},
        {"inputTokens": 600, "outputTokens": 9, "totalTokens": 1009, "cacheReadInputTokens": 400},
        {"promptTokenCount": 1000, "candidatesTokenCount": 9, "cachedContentTokenCount": 400},
        {"input": 600, "output": 9, "input_cache_read": 400},
    ],
)
def test_every_shape_of_usage_has_its_cached_tokens_inside_the_input(usage):
    assert tokens_in_usage(usage) == Tokens(1000, 9, 400)
