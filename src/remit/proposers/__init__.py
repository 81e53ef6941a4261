"""Proposers other than the default, which is the agent's model."""

from remit.proposers.selecting import Selecting

__all__ = ["Selecting"]
