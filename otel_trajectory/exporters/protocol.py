"""What an exporter of trajectories must do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


class TrajectoryExporter(Protocol):
    """Takes a run's redacted trajectory when an attempt ends, and again whenever the run changes after that.

    Delivery is at least once: a call that raises, or that the process does not outlive, is made again. Of two
    copies of a run keep the one with the higher `revision`, and of two equal revisions the later. Calls come
    from one thread of the exporter's own, so they may block. Only `export` is required.

    The store remembers what each exporter is owed under its `name` attribute, or else its class's name.

    Returning `False` or the SDK's `FAILURE` counts as raising. A call that raises is tried again every 5
    seconds, and other runs go past one that is always refused. An `async def` runs in an event loop of its
    own. The last call may come as the process exits, when Python's thread pools take no more work. The exit
    waits about 5 seconds at most, and the next process with this exporter sends the rest. Of all the
    processes on a store, one at a time sends for each exporter.
    """

    def export(self, trajectories: Sequence[Trajectory]) -> None:
        """Return once these are safe at their destination, or raise to be given them again."""

    def forget(self, run_ids: Sequence[str]) -> None:
        """These runs were erased from the store: erase your copies. Some may never have been exported."""
        return

    def shutdown(self) -> None:
        """No more calls will come."""
        return
