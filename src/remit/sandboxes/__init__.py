"""Where commands run: confined by `Bubblewrap`, or explicitly `Unconfined`."""

from remit.ports.sandbox import (
    Applied,
    CannotStart,
    Command,
    CommandLimits,
    CommandLost,
    CommandResult,
    Mount,
    Output,
    Sandbox,
    SandboxError,
)
from remit.sandboxes.bubblewrap import Bubblewrap
from remit.sandboxes.unconfined import Unconfined

__all__ = [
    "Applied",
    "Bubblewrap",
    "CannotStart",
    "Command",
    "CommandLimits",
    "CommandLost",
    "CommandResult",
    "Mount",
    "Output",
    "Sandbox",
    "SandboxError",
    "Unconfined",
]
