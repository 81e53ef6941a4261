"""Helpers for testing agents and rulebooks, with no model or network."""

from typing import TYPE_CHECKING

from remit.lazy import on_first_use
from remit.testing.clock import FakeClock
from remit.testing.scripted import ScriptedProvider, call, turn

if TYPE_CHECKING:
    from remit.checking.tables.running import CaseResult, PolicyReport
    from remit.testing.crash import CrashFault, CrashReport, crash_test
    from remit.testing.policy import policy_test
    from remit.testing.regression import RegressionReport, regression_test
else:
    _HOMES = {
        "checking.tables.running": "CaseResult PolicyReport",
        "testing.crash": "CrashFault CrashReport crash_test",
        "testing.policy": "policy_test",
        "testing.regression": "RegressionReport regression_test",
    }
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)

__all__ = [
    "CaseResult",
    "CrashFault",
    "CrashReport",
    "FakeClock",
    "PolicyReport",
    "RegressionReport",
    "ScriptedProvider",
    "call",
    "crash_test",
    "policy_test",
    "regression_test",
    "turn",
]
