"""Ids that do not depend on `random`, which an application may seed."""

from __future__ import annotations

import os
import random

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def fresh_id(size: int = 8) -> str:
    """`size` bytes that cannot be guessed, in hex."""
    return os.urandom(size).hex()


def ignore_seeds(generator: object) -> None:
    """Give the SDK's default id generator random numbers of its own. Any other is left alone.

    A process that seeds `random` and resumes a run would repeat the first attempt's span ids, and its steps
    would be taken for duplicates. The generator is changed in place, as existing tracers hold on to it.
    """
    if type(generator) is RandomIdGenerator:
        vars(generator).update(
            generate_span_id=lambda: _random.getrandbits(64) or 1,
            generate_trace_id=lambda: _random.getrandbits(128) or 1,
        )
