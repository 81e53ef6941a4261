import pytest

from remit import Runtime
from remit.testing import FakeClock
from tests.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(params=["memory", "sqlite"])
async def runtime(request, tmp_path, clock):
    journal = "memory:" if request.param == "memory" else tmp_path / "journal.db"
    async with Runtime(journal, clock=clock) as runtime:
        yield runtime


@pytest.fixture
async def other(runtime, clock):
    """A second runtime on the same journal, which shares no state with the first."""
    async with Runtime(getattr(runtime.journal, "path", runtime.journal), clock=clock) as other:
        yield other
