import pytest

from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import load_settings


@pytest.fixture
def redactor_with():
    return lambda key=b"the key of these tests", **settings: Redactor(key, load_settings(**settings))


@pytest.fixture
def redactor(redactor_with):
    return redactor_with()
