"""A trajectory's JSON, cut down to a size that a transport takes."""

from __future__ import annotations

from itertools import islice
from typing import Any

import msgspec

from otel_trajectory.model.trajectory import Gap, Trajectory

# Each pair is the longest text and the longest list that are kept. Texts give way before steps do.
# None is so low that it would cut a timestamp, an id or the fields of a step.
_LIMITS = ((16_384, 4096), (2048, 4096), (256, 4096), (256, 512), (64, 64))


def json_within(trajectory: Trajectory, most_bytes: int) -> bytes:
    """Always a valid trajectory with the run's own totals. If anything was cut, a gap says what."""
    text = trajectory.model_dump_json().encode()
    if len(text) <= most_bytes:
        return text
    whole = msgspec.json.decode(text)
    for characters, items in _LIMITS:
        loss = f"texts stop at {characters} characters and lists at {items} items"
        text = _marked(_cut(whole, characters, items), trajectory, loss)
        if len(text) <= most_bytes:
            return text
    bare = whole | {"steps": [], "goal": {}, "attributes": {}, "labels": {}, "gaps": []}
    return _marked(_cut(bare, *_LIMITS[-1]), trajectory, "its goal and steps are left out")


def _marked(fields: dict[str, Any], trajectory: Trajectory, loss: str) -> bytes:
    gap = Gap(kind="shortened", message=f"Too large to export whole, so {loss}. The store has all of it.")
    gaps = [*fields["gaps"], gap.model_dump()]
    return msgspec.json.encode(fields | {"run_id": trajectory.run_id, "gaps": gaps})


def _cut(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= characters else value[:characters] + "…"
    if isinstance(value, list):
        # How a run began and how it ended say more than its middle.
        kept = value if len(value) <= items else value[: items // 2] + value[-items // 2 :]
        return [_cut(item, characters, items) for item in kept]
    if isinstance(value, dict):
        return {key[:characters]: _cut(item, characters, items) for key, item in islice(value.items(), items)}
    return value
