"""What a model call cost, at the prices of its day."""

from __future__ import annotations

import importlib
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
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
_SELF_HOSTED = frozenset({"ollama", "vllm", "lmstudio", "lm_studio", "llama.cpp", "llamacpp"})


class _Tariff(NamedTuple):
    """`prices[n]` applies to a call whose input is longer than `n` of the thresholds."""

    thresholds: list[int]
    prices: list[Price]
    per_request: float


def load_prices() -> None:
    """Import the price list, which is slow and brings in pydantic."""
    importlib.import_module(_PRICE_LIST)


def are_prices_loaded() -> bool:
    return _PRICE_LIST in sys.modules


def cost_of_call(call: Record, overrides: Mapping[str, Price], now: int) -> float | None:
    """US dollars for a call, or `None` if that cannot be known. A call with no date is priced as of `now`.

    The first of these that is known: the cost that its span states, the price of the model that answered,
    the price of the model that was requested, and another library's estimate.
    """
    if call.cost_usd is not None:
        return call.cost_usd
    if call.tokens is not None:
        at = call.start if call.start >= UNTIMED_BEFORE else now
        for model in (call.model, call.requested_model):
            if (cost := cost_of(call.tokens, model, call.provider, at, overrides)) is not None:
                return round(cost, COST_PLACES)
    return call.estimated_cost_usd


def cost_of(
    tokens: Tokens, model: str | None, provider: str | None, at: int, overrides: Mapping[str, Price]
) -> float | None:
    """US dollars for tokens used `at` nanoseconds since the epoch, or `None` if that cannot be known.

    An override is named `model` or `provider/model`, and also covers that model's dated versions.
    """
    if not model or (tokens.input is None and tokens.output is None):
        return None
    if overrides:
        for name in (model, model_family(model)):
            if price := overrides.get(f"{provider}/{name}") or overrides.get(name):
                return _charge(tokens, price)
    seconds = at // 10**9 if at >= UNTIMED_BEFORE else int(time.time())
    tariff = _tariff(model, provider, seconds // _PERIOD_SECONDS)
    if tariff is None:
        return None
    price = tariff.prices[bisect_left(tariff.thresholds, tokens.input or 0)]
    return _charge(tokens, price) + tariff.per_request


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
    return _Tariff(thresholds, prices, (_rate_above(listed.requests_kcount, -1) or 0.0) / 1000)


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
    if provider in _SELF_HOSTED or router in _SELF_HOSTED:
        return
    if provider:
        yield model, provider
        yield bare, provider.partition(".")[0]
    if router:
        yield bare, router
    yield bare, None
    yield bare, "openai"  # whose embedding models are not recognised by name alone
