"""The retention policy, and what sampling leaves of a run.

The policy lives in the store, so that every process applies the same one.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any

import msgspec

from otel_trajectory.analysis.fingerprints import prompt_fingerprint, tools_fingerprint
from otel_trajectory.errors import ConfigurationError
from otel_trajectory.indexing.runs import IndexedRun
from otel_trajectory.model.trajectory import (
    Action,
    Attempt,
    BaseStep,
    Error,
    Gap,
    Goal,
    Judgement,
    Label,
    Model,
    Termination,
    Tool,
    Trajectory,
    Usage,
)
from otel_trajectory.storage.tables import SummaryRow
from otel_trajectory.store.database import DatabaseStore

# The fields that a sampled-out run keeps. A new field is left out until it is listed here.
_STUB_FIELDS: dict[type[Model], str] = {
    Trajectory: (
        "run_id subrun_id revision agent started_at ended_at working_seconds goal conversation_id attributes "
        "attempts steps termination usage labels judgements gaps redactions replay_of started_by_run "
        "release feedback imported"
    ),
    Goal: "tools budget",
    Tool: "name irreversible",
    Attempt: "number started_at ended_at trace_ids span_id termination overlaps",
    Termination: "reason source cause",
    Usage: " ".join(Usage.model_fields),
    Gap: "kind message steps",
    BaseStep: (
        "id kind attempt started_at ended_at trace_id span_id status error name model provider finish_reason "
        "usage retry_of fallback_from action requested_by handoff run allowed decision call_id exit_code"
    ),
    Action: "name call_id irreversible",
    Error: "type",
    Judgement: "judge model verdict at cost_usd content question examples",
    Label: " ".join(Label.model_fields),
}
_KEPT = {part: frozenset(names.split()) for part, names in _STUB_FIELDS.items()}


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """How long runs are kept, in seconds since a run's last sign of life. `None` is forever.

    `grace` runs from when the run's last span arrived, whatever its times.
    """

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

    def in_sample(self, run_id: str, conversation_id: str | None = None) -> bool:
        """Whether a success is kept whole. A run that is in a smaller sample is in every larger one."""
        digest = hashlib.blake2b((conversation_id or run_id).encode(), digest_size=6).digest()
        return int.from_bytes(digest) < self.sample_successes * 2**48


def load_policy(store: DatabaseStore) -> Policy | None:
    """The store's policy. It is `None` until someone has set one, and until then nothing is deleted."""
    stored = store.retention_policy()
    return None if stored is None else msgspec.convert(stored, Policy)


def is_plain_success(row: SummaryRow) -> bool:
    """Whether nothing that is known of a run keeps it whole. A check that only another process has counts."""
    return row.is_plain_success and not (row.summary.failed_checks or row.earlier_failures)


def plain_conversation_arrived_at(store: DatabaseStore, conversation_id: str) -> float | None:
    """When a conversation's last span arrived, or `None` if any of its turns must be kept whole."""
    arrived_at = 0.0
    for run_ids in store.turns(conversation_id):
        rows = store.indexer.rows(run_ids, checked=True).values()
        if store.held(run_ids) or not all(map(is_plain_success, rows)):
            return None
        arrived_at = max([arrived_at, *(math.inf if row.is_root_owed else row.arrived_at for row in rows)])
    return arrived_at


def as_sampled(store: DatabaseStore, run: IndexedRun) -> Trajectory:
    """The run as the policy would leave it, were its grace period over. The store is not changed."""
    policy, summary = load_policy(store), run.row.summary
    conversation_id = summary.conversation_id
    is_kept = (
        policy is None
        or summary.sampled_out
        or policy.in_sample(run.run_id, conversation_id)
        or not is_plain_success(run.row)
        or run.row.is_root_owed
        or store.held([run.run_id])
        or any(verdict.verdict == "fail" for verdict in run.verdicts)
        or (conversation_id and plain_conversation_arrived_at(store, conversation_id) in (None, math.inf))
    )
    return run.trajectory if is_kept else stub_of(run.trajectory)


def stub_of(trajectory: Trajectory) -> Trajectory:
    """The run without its content: its steps and numbers, and the attributes and labels that group it."""
    stub, goal = Trajectory.model_validate(_kept_fields(trajectory)), trajectory.goal
    # Without these, a prompt whose successes were sampled out would seem only ever to fail.
    stub.goal.fingerprints = {"prompt": prompt_fingerprint(goal), "tools": tools_fingerprint(goal)}
    return stub


def _kept_fields(value: Any) -> Any:
    if type(value) is list:
        return [_kept_fields(item) for item in value]
    if not hasattr(value, "__pydantic_fields_set__"):  # isinstance is several times slower on a model
        return value
    part = type(value)
    kept = _KEPT.get(part) or _KEPT[BaseStep]
    fields = {
        name: _kept_fields(field) for name, field in vars(value).items() if field is not None and name in kept
    }
    return fields | {"sampled_out": True} if part is Trajectory else fields
