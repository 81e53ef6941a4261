"""Proposers other than the default, which is the agent's model."""

from remit.proposers.selecting import Selecting
from remit.proposers.selectors import (
    FirstUseful,
    FixedArguments,
    Hybrid,
    ModelArguments,
    ModelSelector,
)
from remit.proposers.workflow import Fixed, Judgement, Repeat, Workflow

__all__ = [
    "FirstUseful",
    "Fixed",
    "FixedArguments",
    "Hybrid",
    "Judgement",
    "ModelArguments",
    "ModelSelector",
    "Repeat",
    "Selecting",
    "Workflow",
]
