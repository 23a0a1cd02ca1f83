"""A name for the checks in force, so that verdicts cached under other ones are not trusted."""

from __future__ import annotations

import hashlib
import inspect
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec

from otel_trajectory.settings import Settings


def check_rules(settings: Settings) -> str:
    """It changes with the release, with what the checks are told, and with the source of a user's own."""
    told = (settings.max_data_age, settings.approval_required, settings.irreversible_tools)
    rules = (version("otel-trajectory"), told, [_definition(check) for check in settings.checks])
    return hashlib.blake2b(msgspec.json.encode(rules), digest_size=8).hexdigest()


def _definition(check: Any) -> list[str]:
    """The whole of its module counts, since a check may lean on the helpers and constants beside it."""
    if isinstance(check, partial):
        return [*_definition(check.func), repr((check.args, check.keywords))]
    function = inspect.unwrap(check) if inspect.isroutine(check) else type(check)
    name = check if isinstance(check, str) else function.__qualname__
    with suppress(OSError, TypeError):  # it has no file
        return [name, inspect.getsource(inspect.getmodule(function) or function)]
    code = getattr(function, "__code__", None)
    return [name, repr((code.co_code, code.co_consts))] if code else [name]
