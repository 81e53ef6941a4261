from tests.hosts.cli.reference import PAGE, page


def test_the_reference_matches_the_commands():
    assert PAGE.read_text() == page(), "Run: python -m tests.hosts.cli.reference"
