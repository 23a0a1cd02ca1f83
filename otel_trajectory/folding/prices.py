"""What a model call cost, at the prices of its day."""

from __future__ import annotations

import importlib
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_trajectory.model.record import Record, Tokens
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

COST_PLACES = 12
"""Costs are rounded to this many decimals, which keeps their sums free of binary noise."""

_PRICE_LIST = "genai_prices.data"
# Some list prices change with the time of day, but none more finely than this.
_PERIOD_SECONDS = 900
# A model that is served from one's own machine does not cost what a cloud asks for it.
_SELF_HOSTED = re.compile(
    r"ollama|vllm|lm[ _-]?studio|llama[._-]?cpp|llamafile|sglang|localai|gpt4all|^local$", re.I
)
# What conventions and gateways call the providers that the list knows by another name.
_SELLERS = {"x_ai": "x-ai", "fireworks_ai": "fireworks", "gcp.gen_ai": "google", "googleai": "google"}
# Each count that has a price of its own, with the list's name for it.
_OWN_PRICES = {
    "audio_input": "input_audio_tokens",
    "audio_output": "output_audio_tokens",
    "cached_audio": "cache_audio_read_tokens",
    "image_output": "output_image_tokens",
    "cache_write_1h": "cache_write_1h_tokens",
    "web_searches": "web_searches",
    "file_searches": "storage_searches",
}
_counts_with_own_prices = attrgetter(*_OWN_PRICES)
# Without its rate in the list, each of these is charged too little or not at all.
_FEES = {
    "audio_output": "output_audio_mtok",
    "image_output": "output_image_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
}


class Cost(NamedTuple):
    """US dollars, or `None` if unknown. It is partial if some of what was used has no known price."""

    usd: float | None
    is_partial: bool = False


class _Tariff(NamedTuple):
    """`prices[n]` applies to a call whose input is longer than `n` of the thresholds."""

    thresholds: list[int]
    prices: list[Price]
    per_request: float
    listing: ModelInfo

    def charge(self, tokens: Tokens) -> float:
        return (
            _charge(tokens, self.prices[bisect_left(self.thresholds, tokens.input or 0)]) + self.per_request
        )


def load_prices() -> None:
    """Import the price list, which is slow and brings in pydantic."""
    importlib.import_module(_PRICE_LIST)


def are_prices_loaded() -> bool:
    return _PRICE_LIST in sys.modules


def cost_of_call(call: Record, overrides: Mapping[str, Price], now: int) -> float | None:
    """US dollars for a call, or `None` if that cannot be known. A call with no date is priced as of `now`."""
    return price_call(call, overrides, now).usd


def price_call(call: Record, overrides: Mapping[str, Price], now: int) -> Cost:
    """The first of these that is known: the cost given to our API, the user's price, the producer's figure,
    and the list price. Prices are those of the model that answered, or else of the one that was requested.
    """
    if call.cost_usd is not None:
        return Cost(call.cost_usd)
    tokens, models = call.tokens, [model for model in (call.model, call.requested_model) if model]
    if tokens is None or not (tokens.input or tokens.output):
        return Cost(call.estimated_cost_usd)
    for model in models if overrides else ():
        if price := _override(model, call.provider, overrides):
            return Cost(round(_charge(tokens, price), COST_PLACES), is_partial=_has_own_prices(tokens))
    if call.estimated_cost_usd:
        return Cost(call.estimated_cost_usd)
    at = call.start if call.start >= UNTIMED_BEFORE else now
    period = (at // 10**9 if at >= UNTIMED_BEFORE else int(time.time())) // _PERIOD_SECONDS
    for model in models:
        if (tariff := _tariff(model, call.provider, period)) is not None:
            if _has_own_prices(tokens):
                return _itemised(tokens, tariff, period)
            return Cost(round(tariff.charge(tokens), COST_PLACES))
    return Cost(None)


def cost_of(
    tokens: Tokens, model: str | None, provider: str | None, at: int, overrides: Mapping[str, Price]
) -> float | None:
    """US dollars for tokens used `at` nanoseconds since the epoch, or `None` if that cannot be known."""
    return cost_of_call(Record("model", "", "", model=model, provider=provider, tokens=tokens), overrides, at)


def _override(model: str, provider: str | None, overrides: Mapping[str, Price]) -> Price | None:
    """An override is named `model` or `provider/model`, and also covers that model's dated versions."""
    names = (key for name in (model, model_family(model)) for key in (f"{provider}/{name}", name))
    return next(filter(None, map(overrides.get, names)), None)


def _has_own_prices(tokens: Tokens) -> bool:
    return tokens.tier is not None or any(_counts_with_own_prices(tokens))


def _itemised(tokens: Tokens, tariff: _Tariff, period: int) -> Cost:
    """The list's own reckoning, which is slower. It is partial if the list lacks the tier or a fee."""
    from genai_prices import Usage

    at = datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC)
    tier = dict.fromkeys(("service_tier", "processing", "speed"), tokens.tier) if tokens.tier else None
    rates = tariff.listing.get_prices(at, tier)
    counts = dict(zip(_OWN_PRICES.values(), _counts_with_own_prices(tokens), strict=True))
    counts |= {"input_tokens": tokens.input, "output_tokens": tokens.output}
    counts |= {"cache_read_tokens": tokens.cached_input, "cache_write_tokens": tokens.cache_write}
    try:
        usd = float(rates.calc_price(Usage(**{name: n or 0 for name, n in counts.items()}))["total_price"])
    except ValueError:  # the counts contradict each other
        return Cost(round(tariff.charge(tokens), COST_PLACES), is_partial=True)
    lacks_tier = tier is not None and rates == tariff.listing.get_prices(at)
    lacks_fee = any(getattr(tokens, name) and getattr(rates, rate) is None for name, rate in _FEES.items())
    return Cost(round(usd, COST_PLACES), is_partial=lacks_tier or lacks_fee)


@lru_cache(maxsize=1024)
def model_family(model: str) -> str:
    """`openai/gpt-4o-2024-08-06` is `gpt-4o`: a model's name without its router and its date."""
    words = model.rpartition("/")[2].partition("@")[0].removesuffix("-latest").split("-")
    for date in ([4, 2, 2], [8], [4], [3]):
        ending = words[-len(date) :]
        if len(words) > len(date) and [len(word) for word in ending if word.isdigit()] == date:
            return "-".join(words[: -len(date)])
    return "-".join(words)


def is_listed(model: str, provider: str | None) -> bool:
    """Whether a name is a known model's, as opposed to a deployment's or a router's."""
    return _listing(model, provider) is not None


def _charge(tokens: Tokens, price: Price) -> float:
    fresh = max((tokens.input or 0) - tokens.cached_input - tokens.cache_write, 0)
    return (
        fresh * price.input
        + tokens.cached_input * (price.input if price.cached_input is None else price.cached_input)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + (tokens.output or 0) * price.output
    ) / 1e6


@lru_cache(maxsize=4096)
def _tariff(model: str, provider: str | None, period: int) -> _Tariff | None:
    """The rates as plain floats, because genai-prices takes longer over one call than we have for a span."""
    listing = _listing(model, provider)
    if listing is None:
        return None
    listed = listing.get_prices(datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC))
    rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok]
    if not any(rates) and any(vars(listed).values()):
        return None  # it is charged by something other than tokens
    thresholds = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    prices = []
    for floor in (-1, *thresholds):
        fresh, output, cached, written = (_rate_above(rate, floor) for rate in rates)
        prices.append(Price(fresh or 0.0, output or 0.0, cached, written))
    return _Tariff(thresholds, prices, (_rate_above(listed.requests_kcount, -1) or 0.0) / 1000, listing)


def _rate_above(rate: Any, floor: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= floor), rate.base)
    return None if rate is None else float(rate)


@lru_cache(maxsize=1024)
def _listing(model: str, provider: str | None) -> ModelInfo | None:
    from genai_prices.data_snapshot import get_snapshot

    for name, seller in _spellings(model, provider):
        try:
            return get_snapshot().find_provider_model(name, None, seller, None)[1]
        except LookupError:
            continue
    return None


def _spellings(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Ways to look a model up, best first. Frameworks often give their own name as the provider."""
    router, _, bare = model.rpartition("/")
    if any(map(_SELF_HOSTED.search, (provider or "", router))):
        return
    provider, router = _SELLERS.get(provider or "", provider), _SELLERS.get(router, router)
    if provider:
        yield model, provider
        yield bare, provider.partition(".")[0]
    if router:
        yield bare, router
    yield bare, None
    yield bare, "openai"  # whose embedding models are not recognised by name alone
