"""A run's limits. Apart from the trajectory so that recording does not import pydantic."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """What a run may spend over all its attempts and sub-runs. `None` is no limit.

    `steps` counts model and tool calls, `tokens` input and output, and `seconds` working time, not waiting.
    """

    steps: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
