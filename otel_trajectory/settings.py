"""Every setting, in one place. Each field `name` is also the variable `OTEL_TRAJECTORY_NAME`."""

from __future__ import annotations

import os
import pkgutil
from typing import Any, get_origin

import msgspec

from otel_trajectory.errors import ConfigurationError

ENVIRONMENT_PREFIX = "OTEL_TRAJECTORY_"
_PLUGIN_FIELDS = ("detectors", "slow_detectors", "dialects", "checks", "exporters")


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached tokens cost as much as other input unless stated."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings that docs/settings.md describes. Build one with `load_settings`."""

    store: str = ".trajectories"
    key: str | None = None
    token: str | None = None

    autostart: bool = False
    trust_baggage: bool = False
    abandoned_after: float = 900.0
    buffer_bytes: int = 256 * 1024 * 1024

    run_id_attribute: str | None = None
    irreversible_tools: tuple[str, ...] = ()
    prices: dict[str, Price] = {}
    dialects: tuple[Any, ...] = ()

    keep_content: bool = True
    redact_patterns: dict[str, str] = {}
    redact_allow: tuple[str, ...] = ()
    drop_tool_fields: tuple[str, ...] = ()
    detectors: tuple[Any, ...] = ()
    slow_detectors: tuple[Any, ...] = ()

    checks: tuple[Any, ...] = ()
    max_data_age: float | None = None
    approval_required: tuple[str, ...] = ()

    exporters: tuple[Any, ...] = ()
    export_sampled: bool = False
    jaeger_url: str | None = None
    grafana_url: str | None = None
    grafana_datasource: str = "tempo"

    write_token: str | None = None
    read_token: str | None = None
    change_token: str | None = None

    def __repr__(self) -> str:
        # Keys, tokens and a store's URL are secrets, and reprs end up in logs and crash reports.
        return "Settings(...)"


def load_settings(**given: Any) -> Settings:
    """Settings from the keywords given, else the environment, else the defaults. `None` means not given."""
    values: dict[str, Any] = {}
    for field in msgspec.structs.fields(Settings):
        variable = ENVIRONMENT_PREFIX + field.name.upper()
        if given.get(field.name) is None and (text := os.environ.get(variable, "").strip()):
            values[field.name] = _from_text(variable, text, get_origin(field.type))
    for name, value in given.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    for name in _PLUGIN_FIELDS:
        if isinstance(values.get(name), list | tuple):
            values[name] = [_plugin(name, item) for item in values[name]]
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"Bad setting: {error}. docs/settings.md lists them all.") from None


def _from_text(variable: str, text: str, container: object) -> Any:
    if container is dict or (container is tuple and text.startswith('["')):
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise ConfigurationError(f"{variable} must be JSON: {error}") from None
    if container is tuple:
        return [item.strip() for item in text.split(",") if item.strip()]
    return text


def _plugin(setting: str, item: Any) -> Any:
    """Import what is named as `module:attribute`; objects and built-in names pass through."""
    if not isinstance(item, str) or ":" not in item or item.startswith("jsonl:"):
        return item
    try:
        return pkgutil.resolve_name(item)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Cannot load {item!r}, named in the setting {setting}: {error}") from None
