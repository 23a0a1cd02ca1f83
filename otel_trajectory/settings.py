"""Every setting, in one place. Each field `name` is also the variable `OTEL_TRAJECTORY_NAME`."""

from __future__ import annotations

import os
import pkgutil
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, get_origin

import msgspec

from otel_trajectory.errors import ConfigurationError, TrajectoryError
from otel_trajectory.model.query import parse_duration

ENVIRONMENT_PREFIX = "OTEL_TRAJECTORY_"
_PLUGIN_FIELDS = ("detectors", "slow_detectors", "dialects", "checks", "exporters")
_DURATION_FIELDS = ("abandoned_after", "spool_age", "max_data_age")
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]  # which also refuses NaN and infinity


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached tokens cost as much as other input unless stated."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None
    cache_write: Amount | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings that docs/settings.md describes. Build one with `load_settings`."""

    store: str = ".trajectories"
    key: str | None = None
    token: str | None = None

    autostart: bool = False
    trust_baggage: bool = False
    abandoned_after: Amount = 900.0
    buffer_bytes: Annotated[int, msgspec.Meta(gt=0)] = 256 * 1024 * 1024
    spool: str | None = None
    spool_bytes: Annotated[int, msgspec.Meta(ge=0)] = 1024 * 1024 * 1024
    spool_age: Amount = 7 * 86_400.0

    run_id_attribute: str | None = None
    irreversible_tools: tuple[str, ...] = ()
    prices: dict[str, Price] = {}
    dialects: tuple[Any, ...] = ()

    keep_content: bool = True
    redact_other_exporters: bool = True
    redact_patterns: dict[str, str] = {}
    redact_allow: tuple[str, ...] = ()
    drop_tool_fields: tuple[str, ...] = ()
    detectors: tuple[Any, ...] = ()
    slow_detectors: tuple[Any, ...] = ()

    checks: tuple[Any, ...] = ()
    max_data_age: Amount | None = None
    approval_required: tuple[str, ...] = ()

    judge_model: str | None = None
    judge_base_url: str | None = None
    judge_key: str | None = None
    judge_window: Annotated[int, msgspec.Meta(ge=4000)] = 120_000
    judges: tuple[str, ...] = ("task_done",)
    judge_sample: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    judge_daily_cost: Amount = 1.0

    exporters: tuple[Any, ...] = ()
    export_sampled: bool = False
    jaeger_url: str | None = None
    grafana_url: str | None = None
    grafana_datasource: str = "tempo"

    write_token: str | None = None
    read_token: str | None = None
    change_token: str | None = None
    reviewer_tokens: dict[str, str] = {}
    user_header: str | None = None

    def __repr__(self) -> str:
        # Keys, tokens and a store's URL are secrets, and reprs end up in logs and crash reports.
        return "Settings(...)"


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}


def load_settings(**given: Any) -> Settings:
    """Settings from the keywords given, else the environment, else the defaults. `None` means not given."""
    if unknown := given.keys() - _TYPES.keys():
        raise ConfigurationError(f"There is no setting {min(unknown)!r}. They are: {', '.join(_TYPES)}.")
    values = {}
    for name in _TYPES:
        variable = ENVIRONMENT_PREFIX + name.upper()
        if given.get(name) is not None:
            values[name] = _converted(name, given[name], f"The setting {name}")
        elif text := os.environ.get(variable, "").strip():
            values[name] = _converted(name, text, variable)
    return Settings(**values)


def _converted(name: str, value: Any, source: str) -> Any:
    try:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, timedelta):
            value = value.total_seconds()
        elif isinstance(value, str):
            value = _from_text(name, value)
        if name in _PLUGIN_FIELDS:
            value = [_plugin(item) for item in (value if isinstance(value, list | tuple) else [value])]
        return msgspec.convert(value, _TYPES[name], strict=False)
    except (msgspec.MsgspecError, TrajectoryError) as error:
        raise ConfigurationError(f"{source} cannot be used: {error}") from None


def _from_text(name: str, text: str) -> Any:
    container = get_origin(_TYPES[name])
    if container is dict or (container is tuple and text.startswith('["')):
        return msgspec.json.decode(text)
    if container is tuple:
        return [item.strip() for item in text.split(",") if item.strip()]
    if name in _DURATION_FIELDS and text[-1:].isalpha():
        return parse_duration(text)
    return _SWITCHES.get(text.lower(), text) if _TYPES[name] is bool else text


def _plugin(item: Any) -> Any:
    """Import what is named as `module:attribute`; objects and built-in names pass through."""
    if not isinstance(item, str) or ":" not in item or item.startswith("jsonl:"):
        return item
    try:
        return pkgutil.resolve_name(item)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"cannot load {item!r}: {error}") from None


@lru_cache(maxsize=4096)
def is_irreversible(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a tool's name matches one of these shell-style patterns."""
    return bool(patterns) and any(fnmatchcase(name, pattern) for pattern in patterns)
