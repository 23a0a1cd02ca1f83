"""The retention policy, which lives in the store so that every process applies the same one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.storage.state import POLICY

if TYPE_CHECKING:
    from otel_trajectory.store.database import DatabaseStore

_KEY = (POLICY, "policy")


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """Times are seconds since a run's last sign of life, and `None` is forever. The default keeps all."""

    keep_failures: float | None = None
    keep_successes: float | None = None
    sample_successes: float = 1.0
    grace: float = 3600.0
    max_wait: float | None = 30 * 86_400.0

    def __post_init__(self) -> None:
        if not 0 <= self.sample_successes <= 1:
            raise ConfigurationError("The share of successes to keep must be from 0 to 1, such as 0.05")

    def youngest_affected(self) -> float | None:
        """The least age at which anything happens to a run, if anything ever does."""
        ages = (self.keep_failures, self.keep_successes, self.grace if self.sample_successes < 1 else None)
        return min((age for age in ages if age is not None), default=None)


def load_policy(store: DatabaseStore) -> Policy | None:
    """`None` until someone has chosen, and until then nothing is deleted."""
    stored = store.state.get(*_KEY)
    return None if stored is None else msgspec.convert(stored, Policy)


def save_policy(store: DatabaseStore, policy: Policy) -> None:
    store.state.put(*_KEY, policy)
