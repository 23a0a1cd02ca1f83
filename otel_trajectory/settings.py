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
DURATION_FIELDS = ("abandoned_after", "spool_age", "max_data_age")
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]  # which also refuses NaN and infinity


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached tokens cost as much as other input unless stated."""

    input: Amount
    output: Amount
    cached_input: Amount | None = None
    cache_write: Amount | None = None


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings, each with its description for the reference. Build one with `load_settings`."""

    store: str = ".trajectories"
    """Where runs are kept: a folder, a `clickhouse://` URL, or the URL of a server or a Collector."""
    key: str | None = None
    """The secret behind the pseudonyms, of at least 16 characters. A folder store makes its own. Any other
    store needs one, and the same one everywhere."""
    token: str | None = None
    """The bearer token to show to a server."""

    autostart: bool = False
    """Whether to start recording under `opentelemetry-instrument`, with no call of `install`."""
    trust_baggage: bool = False
    """Whether a request with `run.id` in its baggage joins that run. Any caller can send such baggage."""
    abandoned_after: Amount = 900.0
    """How long an attempt may be silent before it reads as abandoned."""
    buffer_bytes: Annotated[int, msgspec.Meta(gt=0)] = 256 * 1024 * 1024
    """How much a recording process may hold in memory that is not yet in its store or its spool."""
    spool: str | None = None
    """The folder where runs wait while their store is busy or down. By default it is in the user's state
    folder."""
    spool_bytes: Annotated[int, msgspec.Meta(ge=0)] = 1024 * 1024 * 1024
    """The most that may wait in the spool for one store. With 0, nothing is written there."""
    spool_age: Amount = 7 * 86_400.0
    """How long anything may wait in the spool."""

    run_id_attribute: str | None = None
    """Another attribute that names the run, on spans that have no `run.id`."""
    irreversible_tools: tuple[str, ...] = ()
    """Name patterns, such as `send_*`, of other libraries' tools whose actions cannot be undone."""
    prices: dict[str, Price] = {}
    """Your own prices by model, in US dollars for a million tokens: `input`, `output`, and optionally
    `cached_input` and `cache_write`. A store remembers them for every reader, and prices its runs again."""
    dialects: tuple[Any, ...] = ()
    """Functions that translate your own spans. Each is given a span, and returns the attributes to add to it
    in our conventions, or `None`."""

    keep_content: bool = True
    """Whether to keep text. When it is off, only the shape and the numbers of a run are kept."""
    redact_other_exporters: bool = True
    """Whether other libraries' GenAI spans and log records are redacted before your own exporters get
    them."""
    redact_patterns: dict[str, str] = {}
    """More to redact, as a mapping from the name of a kind to its regular expression."""
    redact_allow: tuple[str, ...] = ()
    """What to leave as it is, though it looks like something to redact."""
    drop_tool_fields: tuple[str, ...] = ()
    """The fields that are never kept from a tool's arguments or result."""
    detectors: tuple[Any, ...] = ()
    """Functions that find more to redact."""
    slow_detectors: tuple[Any, ...] = ()
    """Detectors that run away from the agent's thread, or `presidio` for names in prose. With any, content
    stays off our spans."""

    checks: tuple[Any, ...] = ()
    """Checks of your own, which run wherever the built-in ones do."""
    max_data_age: Amount | None = None
    """How old an observation or a cache entry may be, where it does not say so itself."""
    approval_required: tuple[str, ...] = ()
    """Name patterns of the tools that need an approval before they are called."""

    judge_model: str | None = None
    """The model that answers the judges' questions. With none, nothing is sent anywhere."""
    judge_base_url: str | None = None
    """That model's address, if it is not OpenAI's. By default it is `OPENAI_BASE_URL`."""
    judge_key: str | None = None
    """That model's key. By default it is `OPENAI_API_KEY`."""
    judge_window: Annotated[int, msgspec.Meta(ge=4000)] = 120_000
    """How many tokens that model can read. A longer run is judged in parts."""
    judges: tuple[str, ...] = ("task_done",)
    """The judges to ask, as built-in names or as Markdown files."""
    judge_sample: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """The share of new runs that a server has judged, from 0 to 1. It looks at those of the last six
    hours."""
    judge_daily_cost: Amount = 1.0
    """The US dollars that servers may spend on judging in a UTC day. Those of one store share it."""

    exporters: tuple[Any, ...] = ()
    """Where runs go when they end: `otlp`, `jsonl:PATH` or a `TrajectoryExporter`."""
    export_sampled: bool = False
    """Whether exporters follow the retention policy's sampling."""
    jaeger_url: str | None = None
    """The address of a Jaeger, so that steps link to their spans there."""
    grafana_url: str | None = None
    """The address of a Grafana, so that steps link to their spans there."""
    grafana_datasource: str = "tempo"
    """The id of that Grafana's Tempo data source."""

    write_token: str | None = None
    """The token that lets a client send OTLP to the server, feedback included, and ask what a run has
    spent."""
    read_token: str | None = None
    """The token that lets a client read the viewer and the API."""
    change_token: str | None = None
    """The token that lets a client read, label and hold."""
    reviewer_tokens: dict[str, str] = {}
    """A change token for each reviewer, by name. The name is the author of their labels."""
    user_header: str | None = None
    """The header in which a trusted sign-in proxy names the user, who is then the author of labels."""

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
    if name in DURATION_FIELDS and text[-1:].isalpha():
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
