"""Whatever befalls its processes, the store opens and nothing acknowledged is lost or doubled."""

import pytest

from support.ordeals import ORDEALS, come_through


@pytest.mark.parametrize("ordeal", ORDEALS)
def test_the_store_comes_through_200_kills(ordeal, tmp_path):
    come_through(ordeal, 41, tmp_path)
