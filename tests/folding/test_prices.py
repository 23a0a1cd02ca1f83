from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from otel_trajectory.folding.prices import cost_of
from otel_trajectory.model.record import Tokens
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
