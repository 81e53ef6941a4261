"""What a host may say when it starts or resumes a run, and the checks on it."""

import inspect
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from remit.core.attachments import MEDIA_TYPES
from remit.core.chat import ChatMessage, as_history
from remit.core.checks import check_name, storable
from remit.core.errors import UsageError, suggest
from remit.core.limits import Limits
from remit.core.messages import Attachment, Prompt
from remit.engine.run.call import Hookup, Job
from remit.ports import EventSink
from remit.ports.cancel import CancelToken

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class CallOptions(TypedDict, total=False):
    """What belongs to one call. Only the limits and the metadata are stored."""

    deps: object
    """Anything that your tools need, such as a database client. They find it as `ctx.deps`. It is
    never stored."""
    limits: Limits | Mapping[str, object] | None
    """A mapping changes some of the limits, and a `Limits` replaces them all. The run keeps the new
    limits."""
    sink: EventSink | None
    """A plain function that is called with each event of the run."""
    cancel: CancelToken | None
    """A token with which you can cancel the run."""
    trace_parent: object
    """The tracing context under which to put the run's span. The default is the current one."""
    metadata: Mapping[str, Any] | None
    """Your own notes, which are stored with the run and never shown to the model. A resume that
    makes progress adds to them."""


class ResumeOptions(CallOptions, total=False):
    """The keyword options of `Runtime.resume`. All are optional."""

    revive: bool
    """The default is true. If it is false, a run that was cancelled, was blocked or reached a limit
    is left as it is, and a request whose approval has expired twice is refused. Workers resume runs
    in this way.
    """


class RunOptions(CallOptions, total=False):
    """The keyword options of `Runtime.run`, and of the other calls that start a run.

    All are optional. They are stored with the run, except for `deps`, `sink`, `cancel` and
    `trace_parent`, which you give again when you resume.
    """

    case: str | None
    """The id of the piece of work that the rules govern, such as an order. Runs on one case share
    its evidence and history of actions. Without one, the run has a case of its own."""
    principal: str | None
    """Who the run works for, such as the signed-in user."""
    context: Mapping[str, Any] | None
    """What you have verified about the principal, such as their tenant. Rules, tools and the
    authority can read it."""
    inputs: Mapping[str, str | bool] | None
    """A value for each of the rulebook's `inputs`. The case's first run fixes them."""
    run_id: str | None
    """An id of your choice. Starting a run with the same id again gives the same run, so a job that
    is delivered twice does no harm."""
    session: str | None
    """The id of a conversation. The run starts with that conversation's history, and adds to it."""
    history: Sequence[ChatMessage | Mapping[str, Any]]
    """Earlier messages to bring in from elsewhere. They are not evidence, and are not trusted."""
    attachments: Sequence[Attachment | str | os.PathLike[str]]
    """Images and PDFs to send with the task, or their paths."""
    trusts_task: bool
    """Whether the task is the user's own words. The default is true. See `remit.rules.trusted`."""
    trusted: Mapping[str, Sequence[object]] | Sequence[object]
    """Values that you vouch for, so that `trusted` conditions accept them as arguments. Give a list
    for each type, or one plain list if the rulebook has no types."""
    scope: Mapping[str, int] | Sequence[str] | None
    """How many writes of each action the run may do without approval. Any other write needs
    approval.

    In a list, each mention of an action allows one write.
    """


def hookup_of(options: Mapping[str, Any], known: type, own: Limits) -> Hookup:
    for name in options.keys() - known.__annotations__.keys():
        raise TypeError(f'There is no option "{name}"{suggest(name, known.__annotations__)}.')
    given = {name: options[name] for name in Hookup.__struct_fields__ if name in options}
    given["metadata"] = _mapping("metadata=", options.get("metadata"))
    if isinstance(changes := given.get("limits"), Mapping):
        given |= {"limits": own.changed(changes), "changes": changes}
    hookup = Hookup(**given)
    sink = hookup.sink
    if sink is not None and (not callable(sink) or inspect.iscoroutinefunction(sink)):
        raise UsageError("sink= takes a plain function. To await between events, use stream().")
    if hookup.cancel is not None and not isinstance(hookup.cancel, CancelToken):
        raise UsageError("cancel= takes a remit.CancelToken.")
    if hookup.limits is not None and not isinstance(hookup.limits, Limits):
        raise UsageError("limits= takes a remit.Limits, or changes such as {'steps': 100}.")
    return hookup


def job_of(task: str, options: RunOptions, limits: Limits) -> Job:
    if not isinstance(task, str):
        raise UsageError(f"The task must be text, not a {type(task).__name__}.")
    for key in ("case", "principal", "run_id", "session"):
        if (name := options.get(key)) is not None:
            check_name(f"{key}=", name)
    try:
        room = limits.task_bytes - len(task.encode())
    except UnicodeError as error:
        raise UsageError(f"The task is not valid Unicode: {error}") from None
    attachments = []
    for one in _attachments(options):
        attachments.append(one if isinstance(one, Attachment) else _load(one, max(room, 0)))
        room -= len(attachments[-1].data)
        if attachments[-1].media_type not in MEDIA_TYPES.values():
            raise UsageError(f"{one!r} cannot be attached. These can: {', '.join(MEDIA_TYPES)}.")
    history = _history(options.get("history"))
    room -= sum(len(one.content) + sum(len(a.data) for a in one.attachments) for one in history)
    if room < 0:
        raise UsageError(
            f"The task and all that goes with it are over Limits.task_bytes, {limits.task_bytes}. "
            "Shorten the task, its attachments or its history, or raise that limit."
        )
    inputs = options.get("inputs")
    return Job(
        task=Prompt(task, tuple(attachments)),
        trusts_task=options.get("trusts_task", True) is True,
        trusted=(storable("trusted=", options["trusted"]),) if options.get("trusted") else (),
        case=options.get("case"),
        principal=options.get("principal") or "",
        context=_mapping("context=", options.get("context")),
        inputs=None if inputs is None else _mapping("inputs=", inputs),
        session=options.get("session"),
        metadata=_mapping("metadata=", options.get("metadata")),
        history=history,
        scope=_scope(options.get("scope")),
        redeliverable=options.get("run_id") is not None,
    )


def _scope(given: object) -> dict[str, int] | None:
    if given is None:
        return None
    try:
        scope = msgspec.convert(storable("scope=", given), dict[str, _Count] | list[str])
    except ValueError as error:
        raise UsageError(f'scope= takes counts, such as {{"refund": 1}}: {error}') from None
    return dict(sorted(Counter(scope).items()))


def _history(given: object) -> tuple[ChatMessage, ...]:
    if not given:
        return ()
    try:
        messages = msgspec.convert(storable("history=", given), tuple[ChatMessage, ...])
        as_history(messages)
    except ValueError as error:
        raise UsageError(
            f"history= cannot be read: {error}. It takes what runtime.history() gives, or messages "
            'such as {"role": "user", "content": "Hello."}. Give a system message as instructions=.'
        ) from None
    return messages


def _mapping(what: str, value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(stored := storable(what, value), dict):
        raise UsageError(f"{what} takes a mapping, not a {type(value).__name__}.")
    return stored


def _attachments(options: RunOptions) -> Sequence[Attachment | str | os.PathLike[str]]:
    given = options.get("attachments", ())
    return [given] if isinstance(given, str | os.PathLike | Attachment) else given


def _load(path: str | os.PathLike[str], most: int) -> Attachment:
    try:
        with Path(path).open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise UsageError(f"The attachment {path} cannot be read: {error.strerror}") from None
    return Attachment(MEDIA_TYPES.get(Path(path).suffix.lower(), ""), data, Path(path).name)
