import pytest

from remit.journals import open_journal
from remit.journals.memory import MemoryJournal
from remit.ports import Batch
from remit.testing.conformance import JOURNAL_CHECKS


@pytest.mark.parametrize("check", JOURNAL_CHECKS)
async def test_a_stored_journal_conforms(check, place):
    await check(lambda: open_journal(place))


@pytest.mark.parametrize("check", JOURNAL_CHECKS)
async def test_the_memory_journal_conforms(check):
    journal = MemoryJournal()
    await check(lambda: journal)


async def test_a_journal_that_ignores_keys_fails_the_suite():
    class Careless(MemoryJournal):
        def append(self, batch):
            return super().append(Batch(batch.entries, summary=batch.summary, erase=batch.erase))

    failed = []
    for check in JOURNAL_CHECKS:
        try:
            await check(lambda journal=Careless(): journal)  # noqa: B008
        except AssertionError:
            failed.append(check.__name__)
    assert "a_key_belongs_to_one_case_until_it_lets_go" in failed
    assert "runs_are_filtered_and_paged" not in failed
