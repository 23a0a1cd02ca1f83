"""For the tests in `storage/`, which run on both engines unless they say otherwise."""

import pytest

sqlite_only = pytest.mark.parametrize("open_database", ["sqlite"], indirect=True)
"""For rules that lie above the engines, whose reads and writes another test puts through ClickHouse."""
