"""Embed an LLM agent that takes real actions. The model only proposes; the runtime decides."""

from typing import TYPE_CHECKING

from remit.lazy import on_first_use

if TYPE_CHECKING:
    from remit.agent import Agent, Child, Handoff
    from remit.blocking import BlockingRuntime
    from remit.core.chat import ChatMessage
    from remit.core.errors import JournalError, Refused, RemitError, Unfinished, UsageError
    from remit.core.limits import Limits
    from remit.core.messages import Attachment
    from remit.core.results import (
        Amendment,
        Approval,
        Decision,
        Drawing,
        Effect,
        Halt,
        Lookup,
        Report,
        Request,
        Run,
        Signers,
    )
    from remit.core.rules.facts import Evidence
    from remit.core.rules.rulebook import Rulebook
    from remit.core.rules.terms import Rule
    from remit.core.status import Status
    from remit.core.usage import StepUsage, Totals, Usage
    from remit.engine.gate import Reply
    from remit.engine.model.bound import Metered
    from remit.engine.stream import Stream
    from remit.intake import Intake, Route
    from remit.options import ResumeOptions, RunOptions
    from remit.ports.cancel import CancelToken
    from remit.ports.effects import Context
    from remit.rates import RateCard
    from remit.runtime import Runtime
    from remit.text.escapes import visible
    from remit.tools.function import Tool, tool
else:
    # Names load on first use, so that `remit --help` does not pay for the engine.
    _HOMES = {
        "agent": "Agent Child Handoff",
        "core.chat": "ChatMessage",
        "blocking": "BlockingRuntime",
        "core.errors": "JournalError Refused RemitError Unfinished UsageError",
        "text.escapes": "visible",
        "core.rules.facts": "Evidence",
        "core.limits": "Limits",
        "core.messages": "Attachment",
        "core.status": "Status",
        "core.results": "Amendment Approval Decision Drawing Effect Halt Lookup Report Request "
        "Run Signers",
        "core.rules.rulebook": "Rulebook",
        "core.rules.terms": "Rule",
        "core.usage": "StepUsage Totals Usage",
        "options": "ResumeOptions RunOptions",
        "engine.gate": "Reply",
        "intake": "Intake Route",
        "engine.model.bound": "Metered",
        "engine.stream": "Stream",
        "ports.cancel": "CancelToken",
        "ports.effects": "Context",
        "rates": "RateCard",
        "runtime": "Runtime",
        "tools.function": "Tool tool",
    }
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)


__all__ = [
    "Agent",
    "Amendment",
    "Approval",
    "Attachment",
    "BlockingRuntime",
    "CancelToken",
    "ChatMessage",
    "Child",
    "Context",
    "Decision",
    "Drawing",
    "Effect",
    "Evidence",
    "Halt",
    "Handoff",
    "Intake",
    "JournalError",
    "Limits",
    "Lookup",
    "Metered",
    "RateCard",
    "Refused",
    "RemitError",
    "Reply",
    "Report",
    "Request",
    "ResumeOptions",
    "Route",
    "Rule",
    "Rulebook",
    "Run",
    "RunOptions",
    "Runtime",
    "Signers",
    "Status",
    "StepUsage",
    "Stream",
    "Tool",
    "Totals",
    "Unfinished",
    "Usage",
    "UsageError",
    "tool",
    "visible",
]
