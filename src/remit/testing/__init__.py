"""What you need to test an agent without a model."""

from remit.testing.clock import FakeClock
from remit.testing.scripted import ScriptedProvider, call, turn

__all__ = ["FakeClock", "ScriptedProvider", "call", "turn"]
