"""Outside services that tests need."""

import os

import pytest


def require(available, reason):
    """Skip for a missing service on a developer's machine, and fail for one in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
