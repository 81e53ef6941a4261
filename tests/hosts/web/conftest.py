import pytest

from tests.hosts.web.site import opened
from tests.shop import Shop


@pytest.fixture
def site(tmp_path):
    with opened(tmp_path / "remit.db") as site:
        yield site


@pytest.fixture
def shop():
    return Shop()
