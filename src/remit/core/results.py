"""What a host is told about a run."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Generic, Literal

from msgspec import Struct
from typing_extensions import TypeVar

from remit.core.errors import Unfinished, UsageError
from remit.core.messages import Attachment
from remit.core.rules.facts import Evidence
from remit.core.rules.frontier import Frontier
from remit.core.status import Status
from remit.core.usage import Usage

Output_co = TypeVar("Output_co", covariant=True, default=str)


class Lookup(Struct, frozen=True, kw_only=True):
    """A read that the runtime made by itself, because a rule needed the result.

    The model is never shown it.
    """

    name: str
    """The lookup's name in the rulebook."""
    action: str
    """The tool that was called."""
    arguments: dict[str, Any]
    result: Any
    error: str | None
    """Why the read failed, or `None` if it returned a result."""


class Drawing(Struct, frozen=True, kw_only=True):
    """What one request takes from an allowance, and how much was left when it was judged."""

    allowance: str
    key: str
    """Whose share of the allowance this is, such as a customer's id."""
    amount: Decimal
    limit: Decimal
    within: timedelta
    """The length of the allowance's rolling window."""
    left: Decimal
    """How much was left before this request."""
    over: bool
    """Whether the request takes more than was left."""


class Halt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An operator's order to stop work, as `Runtime.halt` returns it.

    It applies to work that matches its `agent`, its `action` and its `principal`. Any of those that
    is `None` matches everything.
    """

    id: str
    by: str
    reason: str
    at: datetime
    agent: str | None = None
    action: str | None = None
    """An action's name, or a pattern such as `git.*`. A halt with no action stops model calls as
    well as writes."""
    principal: str | None = None


class Decision(Struct, frozen=True, kw_only=True):
    """One person's approval or denial of a request."""

    approved: bool
    by: str
    roles: tuple[str, ...]
    """The roles that the host said this person has."""
    reason: str
    at: datetime


class Signers(Struct, frozen=True, kw_only=True):
    """One group of people who must approve a request, and those of them who have so far."""

    count: int
    """How many different people must approve."""
    role: str | None
    """The role that each of them must have, or `None` if anyone may approve."""
    signed: tuple[str, ...]
    """The names of those who have approved."""


class Amendment(Struct, frozen=True, kw_only=True):
    """A change that an approver made to a request's arguments."""

    by: str
    changes: dict[str, Any]
    """The arguments that were changed, with their new values. One that held a secret is hidden."""
    reason: str
    refused: str | None
    """If the changed request was judged and refused, this says why. The original then still
    waits."""


class Approval(Struct, frozen=True, kw_only=True):
    """A request that a person was asked to approve, with what they need in order to decide.

    Pass its `id` to `Runtime.approve` or `Runtime.deny`. It covers this one request, with exactly
    these arguments.
    """

    id: str
    run_id: str
    """The run to resume after the decision. If a child made the request, this is the
    top-level run."""
    agent: str
    case_id: str
    principal: str
    """Who the run works for."""
    action: str
    arguments: dict[str, Any]
    capability: str
    """The permission that the action's rule `needs`, such as `payments.refund`."""
    reason: str
    """Why approval is needed."""
    evidence: tuple[Evidence, ...]
    """The evidence that the action's rule relied on."""
    preview: str | None
    """What the tool says would happen, such as a diff."""
    asked_at: datetime
    expires_at: datetime
    self_approval: bool
    """Whether the run's own principal may approve it."""
    approved: bool | None
    """`True` once everyone needed has approved, `False` after a denial, and `None` until then."""
    by: str | None
    """Who decided it, or `None` if it is not decided."""
    note: str
    """The reason that came with the decision."""
    lookups: tuple[Lookup, ...] = ()
    """What the runtime looked up in order to judge the request."""
    draws: tuple[Drawing, ...] = ()
    """What the request would take from allowances."""
    context: Mapping[str, Any] = {}
    """The run's `context=`, which holds what the host verified, such as the tenant."""
    approvers: tuple[Signers, ...] = ()
    """The groups of people who must approve. If there are none, one approval is enough."""
    decisions: tuple[Decision, ...] = ()
    """Each person's approval or denial so far."""
    amendment: Amendment | None = None
    """The latest change that an approver made to the arguments, if any."""
    amends: str | None = None
    """If an approver's change to another approval created this one, this is that approval's id."""


class Effect(Struct, frozen=True, kw_only=True):
    """A tool call that passed the rules and was started, and how it ended."""

    id: str
    """The id that the tool saw as `ctx.effect_id`, and that `Runtime.resolve` takes."""
    action: str
    arguments: dict[str, Any]
    effect: Literal["read", "write"]
    """Whether the tool only reads, or may change something."""
    status: Literal["performed", "refused", "unknown"]
    """`performed` means that it happened, and `refused` that it surely did not. `unknown` means
    that it is still running, or that nobody knows."""
    result: Any
    """What the tool returned, as plain data."""
    reason: str
    """Why it failed, including any exception's message. If a person resolved it, this is what they
    said."""
    evidence: tuple[Evidence, ...]
    """The evidence that its result produced."""
    resolved_by: str | None
    """Who said whether it happened, if it was in doubt and a person resolved it."""
    attachments: tuple[Attachment, ...] = ()
    """The images and PDFs that it returned. They are not in `result`."""


class Request(Struct, frozen=True, kw_only=True):
    """A tool call that was proposed, and what the runtime decided about it."""

    number: int
    step: int
    """The number of the step that proposed it."""
    label: str | None
    """The label that the proposer gave to that step, if any."""
    at: datetime
    action: str
    proposed: str
    """The arguments exactly as they were proposed, as JSON text that may be malformed."""
    arguments: Mapping[str, Any] | None
    """The arguments as the rules saw them, with secrets hashed. It is `None` if they are invalid,
    or have not been judged."""
    confidence: float | None
    """How sure the proposer said that it was. This never affects the decision."""
    revalidation: Literal["admitted", "refused", "waiting"]
    """The runtime's decision, after it checked the request against the rules and the current
    case."""
    performed: bool
    result: Any
    """What the tool returned, as plain data. If the request started a child, this is the child's
    answer."""
    reason: str
    """What the proposer was told if the request was refused, failed or has no result."""
    capability: str | None
    """The permission that it needed, if any. If the request was admitted and has no `approval`, the
    authority granted it."""
    approval: Approval | None
    evidence: tuple[Evidence, ...]
    """The evidence that its rule relied on."""
    revisions: Mapping[str, str]
    """What the agent's `revisions` function reported when the request was admitted."""
    effect: Effect | None
    """The tool call itself, or `None` if it was never started."""
    lookups: tuple[Lookup, ...] = ()
    """What the runtime looked up when it last judged the request."""
    draws: tuple[Drawing, ...] = ()
    """What it took from allowances, or would have taken."""
    waived: bool = False
    """Whether it needed no permission because its rule's `unless` was true."""
    amended: str = ""
    """If an approver changed its arguments, this is what the proposer was told about the change."""


class Report(Struct, frozen=True, kw_only=True):
    """What the journal holds about a run, whether or not the run has ended.

    `Runtime.show` returns one.
    """

    run_id: str
    case_id: str
    agent: str
    """The name of the agent that started the run. Pass that agent to `Runtime.resume`."""
    last_agent: str = ""
    """The name of the agent that has the run now. It differs from `agent` after a handoff."""
    principal: str
    """Who the run works for."""
    task: str
    session: str | None
    """The conversation that the run belongs to, if any."""
    inputs: Mapping[str, str | bool]
    metadata: Mapping[str, Any]
    started_at: datetime
    updated_at: datetime
    status: Status | None
    """How the run last stopped. It is `None` if the run is queued or running, or if its process
    died."""
    reason: str
    """Why the run stopped, and what to do next."""
    outcome: str | None
    """The name of the rulebook's outcome that the run reached, if any."""
    text: str | None
    """The final answer as text, before it was parsed."""
    pending: tuple[Approval, ...]
    """The approvals that wait for a decision. Expired ones are left out."""
    awaits: tuple[str, ...]
    """The kinds of evidence that the run waits for. Give them with `Runtime.submit`."""
    limit: str | None
    """If a limit stopped the run, this is the name of that field of `Limits`, or
    `allowances.NAME`."""
    limit_needed: float
    """To go on, that limit must be at least this high. It is the limit's value, or what the next
    model call was found to need."""
    in_doubt: Effect | None
    """A write that may or may not have happened, and that must be resolved before this run can go
    on. It may belong to another run on the same case."""
    requests: tuple[Request, ...]
    """Every tool call that was proposed, in order, with the decision on each."""
    frontier: Frontier
    """For each action, whether it is allowed, needs approval or is blocked, and why."""
    revisions: Mapping[str, str]
    """What the agent's `revisions` function reported when the run stopped."""
    usage: Usage
    """The tokens and money that the run used. A child's usage counts under the step that started
    it."""
    parent: str | None
    """If this is a child's run, the id of the run that started it."""
    context: Mapping[str, Any] = {}
    scope: Mapping[str, int] | None = None
    """How many writes of each action the run may do without approval, if the host passed
    `scope=`."""
    halt: str | None = None
    """The id of the halt that stopped it."""
    place: str | None = None
    """For a run that `Runtime.authorize` made, the `place` that its caller gave."""
    children: "Mapping[int, Report]"
    """The runs of its children, by the number of the request that started each."""

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The tool calls that were started, in order."""
        return tuple(request.effect for request in self.requests if request.effect)


class Run(Report, Generic[Output_co], frozen=True, kw_only=True, dict=True):
    """The result of `Runtime.run` or `Runtime.resume`. Read `status` to see how the run stopped."""

    status: Status
    """How the run stopped."""

    @property
    def output(self) -> Output_co:
        """The final answer, as the agent's output type.

        Reading it raises `Unfinished` unless the run completed.
        """
        if self.status is not Status.COMPLETED:
            raise Unfinished(f"The run has no output, because it is {self.status}: {self.reason}")
        if "output" not in self.__dict__:
            raise UsageError(
                "The run's answer does not fit the agent's output type, which has changed since. "
                "Read `text` for the answer as it was given."
            )
        return self.__dict__["output"]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        """msgspec would pickle the fields alone, and lose the output."""
        return *super().__reduce__(), self.__dict__

    def __repr__(self) -> str:
        detail = (
            f"output={self.output!r}" if "output" in self.__dict__ else f"reason={self.reason!r}"
        )
        return f"Run({self.run_id!r}, status={self.status.value!r}, {detail}, usage={self.usage!r})"
