"""The pytest plugin. Every pytest run loads it, so it imports the library only for a test that asks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from otel_trajectory.errors import TrajectoryError

if TYPE_CHECKING:
    from otel_trajectory.testing import Captured


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "evalset(*paths): run the test once for each case of these eval sets, given to it as `case`. "
        "A path is relative to the test's file.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if (marker := metafunc.definition.get_closest_marker("evalset")) is None:
        return
    from otel_trajectory.testing import load_cases

    try:
        cases = [case for path in marker.args for case in load_cases(metafunc.definition.path.parent / path)]
    except TrajectoryError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    if not cases:
        raise pytest.Collector.CollectError("The evalset mark needs the path of an eval set.")
    metafunc.parametrize("case", cases, ids=[case.id for case in cases])


@pytest.fixture
def captured_runs() -> Iterator[Captured]:
    """The trajectories that the test records, as `.trajectories`, or the only one as `.trajectory`."""
    from otel_trajectory.testing import capture

    with capture() as captured:
        yield captured
