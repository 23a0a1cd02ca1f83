import pytest

from support.folding import Telemetry


@pytest.fixture
def t():
    return Telemetry()
