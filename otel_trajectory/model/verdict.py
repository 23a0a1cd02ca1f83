"""What a check says about a run."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class Verdict(Struct, frozen=True):
    """One line of `check --json`. `steps` holds the ids of the steps that prove `reason`."""

    run_id: str
    check: str
    verdict: Literal["pass", "warn", "fail", "unknown"]
    reason: str
    steps: tuple[str, ...] = ()
