import gc

import pytest

from support.recording import recording  # noqa: F401


@pytest.fixture(autouse=True)
def quick_collections():
    """Several tests collect garbage, and need not walk all that earlier tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
