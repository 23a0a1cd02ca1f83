import pytest

from support.spans import Telemetry


@pytest.fixture
def t():
    return Telemetry()
