"""What the settings ask for, made ready to apply to records and to spans alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from otel_trajectory.redaction.cleaning import Cleaner
    from otel_trajectory.redaction.tool_fields import ToolFields


class Treatment(Struct, frozen=True):
    content: Cleaner
    identifiers: Cleaner
    """For what holds a run together. It has the built-in rules alone, which never fail or guess."""
    run_id: Callable[[str], str]
    tool_fields: ToolFields | None
    keep_content: bool
