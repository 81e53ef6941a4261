import pytest

from remit import UsageError, tool
from remit.testing import call


def test_a_tool_in_place_of_its_name_is_refused_at_once():
    with pytest.raises(UsageError, match=r"takes a tool's name, not <write tool pay>"):
        call(tool(lambda: None, name="pay"))
