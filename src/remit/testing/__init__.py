"""What you need to test an agent without a model."""

from typing import TYPE_CHECKING

from remit.testing.clock import FakeClock
from remit.testing.scripted import ScriptedProvider, call, turn

if TYPE_CHECKING:
    from remit.testing.crash import CrashFault, CrashReport, crash_test
else:

    def __getattr__(name):
        """The crash kit needs the whole runtime, so it loads on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'remit.testing' has no attribute {name!r}")
        from remit.testing import crash

        return getattr(crash, name)


__all__ = [
    "CrashFault",
    "CrashReport",
    "FakeClock",
    "ScriptedProvider",
    "call",
    "crash_test",
    "turn",
]
