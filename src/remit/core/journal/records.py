"""What a journal holds: decisions and their results. This is a stored format.

`KINDS` gives each record's name in the journal. Renaming or removing a kind or a field, or changing
a default, needs a new `FORMAT` and a way to read the old one.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Raw, Struct

from remit.core.actions import Effect
from remit.core.chat import ChatMessage
from remit.core.limits import Limits
from remit.core.messages import Attachment, Prompt, Proposal, Turn
from remit.core.results import Halt
from remit.core.rules.allowances import Share
from remit.core.rules.facts import Evidence
from remit.core.rules.frontier import Standing
from remit.core.rules.lookups import Looked
from remit.core.rules.terms import Quorum
from remit.core.status import Status
from remit.core.usage import Tokens

FORMAT = 2
NULL = Raw(b"null")


def implicit_case(run_id: str) -> str:
    """Return the id of the case that a run opens if the host names none.

    A conversation stays on its first run's, so that its name is in no id and can be forgotten.
    """
    return f"run:{run_id}"


def case_of_halt(halt_id: str) -> str:
    return f"halt:{halt_id}"


def draw_id(run_id: str, call: int) -> str:
    """Return the id of a model call's draws. An effect's have the effect's id."""
    return f"{run_id}#{call}"


class Commission(Struct, frozen=True, omit_defaults=True, gc=False):
    """Who a run works for, and on which case. The host sets it, and a model never can."""

    case_id: str
    principal: str = ""
    context: Mapping[str, Any] = {}
    """What the host has verified about the principal. It is stored in the journal."""


class Mark(Struct, frozen=True, array_like=True, order=True):
    """A text that a case stores under a topic, so that all other cases can read it.

    Unlike a key, the same mark may belong to any number of cases.
    """

    topic: str
    text: str


class Draw(Struct, frozen=True, array_like=True, order=True):
    """An amount that one case has taken from a pool.

    A pool is one allowance under one key. All cases share it.
    """

    pool: str
    id: str
    """Identifies the draw within its pool."""
    at: int
    """When it was taken, in microseconds since 1970."""
    amount: int
    """How much was taken, from 0 to `2**63 - 1`."""


class _Record(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class RulesAdopted(_Record, frozen=True):
    """A rulebook that a run on this case works under. It is stored when it is first used."""

    digest: str
    rulebook: Raw


class Started(_Record, frozen=True):
    owner: str | None
    """`None` for a run that was only queued."""
    agent: str
    actions: tuple[str, ...]
    task: Prompt
    commission: Commission
    inputs: Mapping[str, str | bool] = {}
    session: str | None = None
    metadata: Mapping[str, Any] = {}
    rules: str | None = None
    """The digest of its rulebook, if it has one."""
    trusts_task: bool = True
    trusted: tuple[Any, ...] = ()
    """Values that the host vouches for."""
    parent: tuple[str, int] | None = None
    """For a child, the run and the request that started it."""
    proposal: Proposal | None = None
    """For a run that is one proposal from an outside loop, that proposal."""
    limits: Limits | None = None
    """Those that the host gave in place of the agent's."""
    history: tuple[ChatMessage, ...] = ()
    """What was said before the task, brought in from elsewhere."""
    place: str | None = None
    """If the proposal is only to be authorized, where the outside loop will perform it."""
    scope: Mapping[str, int] | None = None
    """How many writes of each action it and its children may do unattended."""
    digests: tuple[str, ...] = ()
    """Short ones of the agent's fixed instructions, and then of each of `actions`."""


class Resumed(_Record, frozen=True):
    """A new owner has the run. Any earlier one is displaced."""

    owner: str
    actions: tuple[str, ...]
    rules: str | None = None
    metadata: Mapping[str, Any] = {}
    """Laid over the run's metadata, key by key."""
    limits: Limits | None = None
    """If given, the run's from now on."""


class Joined(_Record, frozen=True):
    """The run takes its turn in its conversation, after it queued or another run spoke."""


class HandedOff(_Record, frozen=True):
    """Another agent has the run from now on."""

    agent: str
    actions: tuple[str, ...]
    rules: str | None = None
    digests: tuple[str, ...] = ()


class Instructed(_Record, frozen=True):
    """What the agent's instructions function gave. The run keeps it."""

    text: str


class Pinned(_Record, frozen=True):
    """The actions that the run's toolsets offered when it first connected, each with a digest."""

    actions: Mapping[str, str]


class Stopped(_Record, frozen=True):
    status: Status
    reason: str
    output: str | None = None
    outcome: str | None = None
    awaits: tuple[str, ...] = ()
    limit: str | None = None
    limit_needed: float = 0
    cancelled: bool = False
    """True also when cancelling left the run in doubt."""
    frontier: Mapping[str, Standing] | None = None
    """The actions that were not plainly admissible, or `None` if that could not be worked out."""
    revisions: Mapping[str, str] = {}
    reads: tuple[str, ...] = ()
    """The actions that are not writes: all under a scope, or the frontier's on closing a case."""
    lookups: tuple[Looked, ...] = ()
    """If a request waits for evidence, those that it was judged on."""
    halt: str | None = None
    """The id of the halt that stopped it."""
    arguments: Raw = NULL
    preview: str | None = None
    """Both are of a request that waits for evidence, for whoever is to give it."""
    subjects: Mapping[str, str] = {}
    """For each kind that such a request awaits, the subject that it names."""
    moment: int | None = None
    """If it waits for evidence, the case's moment when that was found lacking."""
    turns_away: bool = False
    """Whether the proposer gave up. If it took no step, later runs do not see the task."""


class Told(_Record, frozen=True):
    """A notice to the proposer."""

    text: str
    standings: Mapping[str, str] = {}
    revisions: Mapping[str, str] | None = None
    """If it says that the rules do not let the run finish yet, the host's revisions then."""
    turns_away: bool = False
    """Whether a validator refused the answer before it. Later runs see neither."""


class Proposed(_Record, frozen=True):
    """One step's turn. Each proposal becomes a request, numbered in order."""

    turn: Turn
    label: str | None = None


class Compacted(_Record, frozen=True):
    """The history was shortened: see `history.compact`."""

    drop: int
    clip: int
    summary: str = ""
    detach: int = 0
    """How many messages, from the first, lose their attachments. The run's task keeps its own."""


class LeftOut(_Record, frozen=True):
    """A model answered only without some parts of the history. Each is named by its place."""

    attachments: tuple[int, ...] = ()
    texts: tuple[int, ...] = ()


class Called(_Record, frozen=True):
    """A model request is about to be sent. What it reserves is held until its usage is known."""

    call: int
    step: int
    model: str
    reserved_tokens: int = 0
    reserved_micro_usd: int = 0
    series: str | None = None
    """Under a cap, a digest that is shared by requests which each extend the last."""
    bound: int = 0
    """In a series, the provider's bound on the input."""
    shares: tuple[Share, ...] = ()
    """What it reserves of each allowance."""
    marks: tuple[Mark, ...] = ()
    """One under each pool, until the call ends. They show others what may yet be given back."""
    listed_under: str | None = None
    """If a tool's own run made the call, and is in this journal too, that run. Its row has it."""


class Returned(_Record, frozen=True):
    call: int
    model: str
    tokens: Tokens | None = None
    cost_micro_usd: int | None = None
    error: str | None = None
    at_most_micro_usd: int | None = None
    """If its cost is unknown but has a known ceiling, what it counts as under a cap."""
    draws: tuple[Draw, ...] = ()
    """What takes the place of its shares, where its usage is known."""
    unmarks: tuple[Mark, ...] = ()
    """Its marks."""


class Reported(_Record, frozen=True):
    """Usage that a proposer or tool had outside any metered model."""

    step: int
    tokens: Tokens
    cost_micro_usd: int | None = None
    draws: tuple[Draw, ...] = ()
    shares: tuple[Share, ...] = ()
    """The terms of the pools that it draws on. The amounts are in `draws`."""
    listed_under: str | None = None


class Refusal(_Record, frozen=True):
    """A request was answered without being started."""

    request: int
    reason: str
    by: Literal["rules", "authority", "key", "approval"] | None = None
    """If it was judged, what refused it. `key` is a `once` key that another case holds, and
    `approval` is one that the run would not wait for, or that kept expiring."""
    effect: Effect = "write"
    revisions: Mapping[str, str] = {}
    arguments: Raw = NULL
    """If it was judged, and validation made them other than they were proposed."""
    lookups: tuple[Looked, ...] = ()
    shares: tuple[Share, ...] = ()
    """What it would have drawn."""


class ApprovalAsked(_Record, frozen=True):
    """It replaces any earlier approval of the same request."""

    request: int
    id: str
    digest: str
    arguments: Raw
    capability: str
    reason: str
    expires_at: datetime
    self_approval: bool = False
    evidence: tuple[Evidence, ...] = ()
    preview: str | None = None
    effect: Effect = "write"
    revisions: Mapping[str, str] = {}
    whole: bool = False
    """False in format 1, which left dataclasses' defaults out, and had a broader digest."""
    lookups: tuple[Looked, ...] = ()
    shares: tuple[Share, ...] = ()
    """What it would draw. It may go over only those allowances that these go over."""
    quorums: tuple[Quorum, ...] = ()
    amends: str | None = None
    """The approval whose amendment this puts in the request's place."""
    judged_at: datetime | None = None
    """What `now()` gave when the digest was made."""


class ApprovalDecided(_Record, frozen=True):
    """One person's signature, or their denial."""

    id: str
    approved: bool
    by: str
    reason: str = ""
    roles: tuple[str, ...] = ()


class Amended(_Record, frozen=True):
    """An approver would sign the request with other arguments. Its run has yet to judge that."""

    id: str
    changes: Raw
    arguments: str
    """All of them, as the text of a proposal."""
    by: str
    roles: tuple[str, ...] = ()
    reason: str = ""


class NotAmended(_Record, frozen=True):
    """An approval's amendment was refused, and it waits as before."""

    id: str
    reason: str


class Rechecked(_Record, frozen=True):
    """The read behind a request's approval was repeated, since its evidence had grown old."""

    request: int
    read: Looked
    evidence: tuple[Evidence, ...] = ()


class Intent(_Record, frozen=True):
    """A request was admitted, and its effect may now start. It consumes the approval."""

    request: int
    effect_id: str
    arguments: Raw
    effect: Effect = "write"
    capability: str | None = None
    approval: str | None = None
    """With a capability and no approval, the authority granted it."""
    evidence: tuple[Evidence, ...] = ()
    revisions: Mapping[str, str] = {}
    subjects: Mapping[str, str] = {}
    """For each keyed template, the subject that the arguments name."""
    once: str | None = None
    lookups: tuple[Looked, ...] = ()
    shares: tuple[Share, ...] = ()
    """What it draws on each allowance."""
    waived: bool = False
    """Whether its rule's `unless` spared it a capability."""
    authorized: bool = False
    """Whether an outside loop performs it, which may never report how it ended."""


class Resent(_Record, frozen=True):
    """An idempotent write that is in doubt is about to be sent again."""

    effect_id: str


class Receipt(_Record, frozen=True):
    """How an effect ended. One that says "unknown" is followed by another that settles it."""

    effect_id: str
    status: Literal["performed", "refused", "unknown"]
    result: Raw = NULL
    reason: str = ""
    evidence: tuple[Evidence, ...] = ()
    shown: int | None = None
    """If the result is too long for the history, how many of its characters go there."""
    by: str | None = None
    """The person who settled it."""
    may_continue: bool = False
    """With "unknown": the attempt may still be running."""
    once: str | None = None
    """A `once` key that it takes back, when it was performed after being settled as refused."""
    told: str | None = None
    """What the proposer hears in place of `reason`, if that is not for it to know."""
    note: str = ""
    """The reason that a person gave beside a result."""
    failed: bool = False
    """With "refused": the read broke or timed out, and did not decline."""
    attachments: tuple[Attachment, ...] = ()
    """The images and PDFs of its result. Rules, provenance and searches never read them."""


class Submitted(_Record, frozen=True):
    """Evidence from outside any run."""

    evidence: Evidence


class CancelAsked(_Record, frozen=True):
    """A run that is live in some process is to be cancelled there."""

    run: str


class Halted(_Record, frozen=True):
    """The first record of a halt's case."""

    halt: Halt


class Lifted(_Record, frozen=True):
    by: str
    reason: str = ""


class Forgotten(_Record, frozen=True):
    """The tombstone: the content of every earlier record was erased, and the case is closed."""

    by: str
    keys: tuple[str, ...] = ()
    """The keys that the case goes on holding."""
    marks: tuple[Mark, ...] = ()
    draws: tuple[Draw, ...] = ()


Record: TypeAlias = (
    RulesAdopted
    | Started
    | Resumed
    | Joined
    | HandedOff
    | Instructed
    | Pinned
    | Stopped
    | Told
    | Proposed
    | Compacted
    | LeftOut
    | Called
    | Returned
    | Reported
    | Refusal
    | ApprovalAsked
    | ApprovalDecided
    | Amended
    | NotAmended
    | Rechecked
    | Intent
    | Resent
    | Receipt
    | Submitted
    | CancelAsked
    | Halted
    | Lifted
    | Forgotten
)
NAMES: dict[type[Record], str] = {kind: kind.__name__ for kind in get_args(Record)}
NAMES[Receipt] = "Outcome"
KINDS = {name: kind for kind, name in NAMES.items()}
