"""Runs, approvals and usage, as lines for a person to read."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from remit import Approval, Effect, Evidence, Halt, Report, Request, Status
from remit.core import attachments
from remit.core.admission.states import Activity, ApprovalStage
from remit.core.errors import counted
from remit.core.results import Drawing, Lookup
from remit.hosts.cli.channel import Line, Span
from remit.hosts.display import draw, drew, duration, figures, overdrawn, still_needed
from remit.text.escapes import visible

UNFINISHED = "unfinished"
LISTED_LOOKUPS = 10
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_ENDS: Mapping[ApprovalStage, str] = {
    "waiting": "waits",
    "amended": "was amended, and its run has yet to judge that",
    "approved": "is approved, and not used yet",
    "used": "was used",
    "denied": "was denied",
    "expired": "expired unused",
    "void": "is void, and was not used",
}


def status(value: Status | None) -> tuple[str, str]:
    if value is None:
        return UNFINISHED, "cyan"
    return (
        value.value,
        "green" if value is Status.COMPLETED else "yellow" if value.waiting else "red",
    )


def activity(run: Report, doing: Activity) -> tuple[str, str]:
    """Return a run's status, or what it is doing where the status would mislead."""
    if doing in ("waiting", "ended"):
        return status(run.status)
    return doing, "red" if doing == "lost" else "cyan"


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %z}"


def ago(time: datetime) -> str:
    return f"{duration(datetime.now(UTC) - time)} ago"


def exact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def clipped(text: str, most: int) -> str:
    """Return the beginning of some text, on one line."""
    return cut(" ".join(text[: 4 * most].split()), most)


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def given(arguments: Mapping[str, object]) -> str:
    """Sum up arguments on one line, without those that are empty."""
    return brief({name: item for name, item in arguments.items() if item or type(item) is int}, 100)


def brief(value: object, most: int = 120) -> str:
    """Sum up a value on one line. Of a mapping's members, the short ones say most."""
    if isinstance(value, Mapping):
        items = {name: exact(item) for name, item in value.items()}
        short = {name: item for name, item in items.items() if len(item) <= 40 or name == "path"}
        short = short or items
        pairs = [f"{name}={item}" for name, item in short.items()]
        if len(short) < len(items):
            pairs.append("...")
        return cut(" ".join(pairs), most)
    if isinstance(value, str) and (count := len(value.strip().split("\n"))) > 1:
        return f"{count} lines"
    return clipped(value if isinstance(value, str) else exact(value), most)


def quoted(text: str, *, diff: bool = False) -> Iterator[Line]:
    """Give each line a margin, so that none can pass for one of ours."""
    for line in text.removesuffix("\n").split("\n"):
        yield [("  | ", "dim"), (line, _DIFF_STYLES.get(line[:1], "") if diff else "")]


def field(label: str, *spans: Span) -> Line:
    return [(f"  {label:<11}", "dim"), *spans]


def prose(label: str, text: str) -> Iterator[Line]:
    """Yield a field whose text may have many lines."""
    if "\n" in text.strip():
        yield field(label)
        yield from quoted(text)
    else:
        yield field(label, text.strip())


def table(heads: Sequence[str], rows: Iterable[Sequence[Span]], right: int = 0) -> Iterator[Line]:
    """Align columns, cutting nothing. The last `right` of them hold numbers."""
    from rich.cells import cell_len

    cells = [[(head, "bold") for head in heads]]
    for row in rows:
        spans = ((span, "") if isinstance(span, str) else span for span in row)
        cells.append([(visible(text, keep=""), style) for text, style in spans])
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for row in cells:
        line: list[Span] = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell[0]))
            line += [gap, cell, "  "] if index >= len(heads) - right else [cell, f"{gap}  "]
        yield line[:-1]


def usage(run: Report) -> str:
    inputs, cached, outputs, cost = figures(run.usage)
    tokens = f"{inputs} tokens in, {outputs} out" if inputs != "unknown" else "tokens unknown"
    if run.usage.at_least.cached_input_tokens:
        tokens += f" ({cached} cached)"
    steps = sum(step.step > 0 for step in run.usage.steps)
    counts = f"{counted(steps, 'step')}, {counted(run.usage.model_calls, 'model call')}"
    return f"{counts}, {tokens}, cost {cost}"


def evidence(label: str, records: Sequence[Evidence]) -> Iterator[Line]:
    for record in records:
        verdict = {
            True: ("holds", "green"),
            False: ("fails", "red"),
            None: ("is unknown", "yellow"),
        }
        subject = f" for {record.subject} {record.revision[:12]}"
        source = f"from {record.action}" if record.action else f"by {record.by}"
        more = "".join(f", {name}: {brief(value)}" for name, value in record.fields.items())
        rest = f"{subject}, {ago(record.at)}, {source}{more}"
        yield field(label, f"{record.kind} ", verdict[record.holds], rest)
        if record.note:
            yield from quoted(record.note)
        label = ""


def draws(each: Sequence[Drawing], label: str = "draws") -> Iterator[Line]:
    for one in each:
        key = f" for {exact(one.key)}" if one.key else ""
        over = [(" (over the limit)", "red")] if one.over else []
        yield field(label, f"{one.allowance}{key}: {draw(one)}", *over)
        label = ""


def lookups(each: Sequence[Lookup], *, whole: bool) -> Iterator[Line]:
    """Yield what the rules looked up. Unless it is `whole`, a long list puts its failures first."""
    shown = each
    if not whole and len(each) > LISTED_LOOKUPS:
        shown = sorted(each, key=lambda one: one.error is None)[:LISTED_LOOKUPS]
    label, folded = "looked up", len(shown) < len(each)
    for one in shown:
        texts = [exact(one.arguments), exact(one.error or one.result)]
        arguments, value = short = texts if whole else [cut(text, 200) for text in texts]
        ending: list[Span] = [(" failed: ", "red")] if one.error else [" gave "]
        yield field(label, f"{one.name}: {one.action} {arguments}", *ending, value)
        label, folded = "", folded or short != texts
    if folded:
        rest = f"{counted(len(each), 'lookup')}, cut here. `remit show RUN --full` cuts nothing."
        yield field("", (rest, "dim"))


def approval(one: Approval) -> Iterator[Line]:
    """Yield all that an approver is deciding on. Only long lookups are cut."""
    expiry = f"expires in {duration(max(one.expires_at - datetime.now(UTC), timedelta(0)))}"
    yield [(f"{one.action} needs approval", "bold"), f" ({one.id})"]
    if over := overdrawn(one):
        yield field("warning", (f"Approving this lets it go over {over}.", "red"))
    yield field("asked", f"{ago(one.asked_at)} for {one.principal or 'no principal'}, {expiry}")
    yield field("run", f"{one.run_id}, on case {one.case_id}")
    if one.context:
        yield field("context", brief(one.context))
    yield field("capability", one.capability)
    if not one.reason.endswith(f"the capability {one.capability}."):  # The authority said why.
        yield from prose("because", one.reason)
    yield field("arguments", exact(one.arguments))
    if one.amends:
        yield field("amends", f"{one.amends}, whose arguments an approver changed to these")
    yield from _approvers(one)
    yield from decisions(one)
    yield from draws(one.draws)
    yield from lookups(one.lookups, whole=False)
    yield from evidence("evidence", one.evidence) if one.evidence else [field("evidence", "none")]
    if one.preview is not None:
        yield []
        yield from quoted(one.preview, diff=True)


def refusals(each: Mapping[str, Sequence[str]]) -> Iterator[Line]:
    """Warn of the requests that approving cannot get through."""
    for approval_id, reasons in each.items():
        warning = (
            f"As things stand, the request of {approval_id} would be refused, even if approved:"
        )
        yield [("Warning: ", "red"), warning]
        yield from (line for reason in reasons for line in quoted(reason))


def damage(cases: Mapping[str, str]) -> list[Line]:
    return [[("Warning: ", "red"), problem] for problem in cases.values()]


def _approvers(one: Approval) -> Iterator[Line]:
    """Yield each tier with who has signed, and who may sign next."""
    label = "approvers"
    for tier in one.approvers:
        role = f'with the role "{tier.role}"' if tier.role else "of any role"
        names = f": {', '.join(tier.signed)}" if tier.signed else ""
        yield field(label, f"{len(tier.signed)} of {tier.count} {role}{names}")
        label = ""
    if one.approvers:
        barred = f", other than {one.principal}" if one.principal and not one.self_approval else ""
        shared = ". One signature counts in each tier that it fits" if one.approvers[1:] else ""
        yield field("needs", f"{still_needed(one)}{barred}{shared}")


def signers(one: Approval) -> str:
    return " and ".join(dict.fromkeys(made.by for made in one.decisions if made.approved))


def decisions(one: Approval) -> Iterator[Line]:
    """Yield every signature and denial, and the latest amendment."""
    for made in one.decisions:
        roles = f" ({', '.join(made.roles)})" if made.roles else ""
        yield field("signed" if made.approved else "denied", f"by {made.by}{roles}, {ago(made.at)}")
        yield from quoted(made.reason) if made.reason else ()
    if change := one.amendment:
        yield field("amended", f"by {change.by}, to {exact(change.changes)}")
        yield from quoted(change.reason) if change.reason else ()
        yield from prose("", f"That was refused: {change.refused}") if change.refused else ()


def history(asked: Sequence[tuple[Approval, ApprovalStage]]) -> Iterator[Line]:
    """Yield what became of each approval that one request has had."""
    successors = {one.amends: one.id for one, _ in asked}
    for one, stage in asked:
        ending = _ENDS[stage]
        if stage == "void" and one.id in successors:
            ending = f"gave way to its amendment, {successors[one.id]}"
        yield field("approval", f"{one.id} {ending}")
        if stage != "waiting":  # One that waits is shown in full.
            yield from decisions(one)


def scope(one: Halt) -> str:
    """Say what a halt stops."""
    what = one.action or "all writes and model calls"
    agent = f" of the agent {one.agent}" if one.agent else ""
    return f"{what}{agent}{f' for {one.principal}' if one.principal else ''}"


def halt(one: Halt, verb: str = "stops") -> Iterator[Line]:
    yield [(one.id, "bold"), f" {verb} {scope(one)}"]
    yield from prose("halted", f"by {one.by}, {moment(one.at)}. {one.reason}")


def halts(each: Iterable[Halt]) -> Iterator[Line]:
    for one in each:
        yield from halt(one)


def _allowed_by(one: Request) -> Iterator[Line]:
    """Yield who let a request start, if anyone had to."""
    if one.waived:
        yield field("allowed by", 'a waiver: its rule\'s "unless" held')
    elif one.capability and one.revalidation != "admitted":
        yield field("capability", one.capability)
    elif one.capability:
        who = f"{signers(one.approval)}, who approved" if one.approval else ""
        yield field("allowed by", f"{who or 'the authority, which granted'} {one.capability}")


def doubt(effect: Effect) -> Iterator[Line]:
    yield [(f"{effect.action} is in doubt", "bold"), f" ({effect.id})"]
    yield field("arguments", exact(effect.arguments))


def request(
    one: Request, state: str, asked: Sequence[tuple[Approval, ApprovalStage]], *, whole: bool
) -> Iterator[Line]:
    """Yield what was proposed, what admitted or refused it, and what happened."""
    effect = one.effect
    style = {"performed": "green", "refused": "red", "failed": "red"}.get(state, "yellow")
    when = f" (step {one.step}, {one.at.astimezone():%H:%M:%S})"
    yield [f"{one.number}. ", (one.action[:200], "bold"), " ", (state, style), (when, "dim")]
    arguments = one.proposed if one.arguments is None else exact(one.arguments)
    if one.amended:
        yield field("proposed", exact(asked[0][0].arguments))
    if arguments != "{}":
        yield field("arguments", arguments if whole or one.approval else cut(arguments, 200))
    yield from _allowed_by(one)
    yield from history(asked)
    yield from evidence("rested on", one.evidence)
    yield from draws(one.draws, "drew" if drew(one) else "would draw")
    yield from lookups(one.lookups, whole=whole)
    if whole and one.approval and one.approval.preview and state != "waiting":
        yield from quoted(one.approval.preview, diff=True)
    if why := (effect.reason if effect else "") or one.reason:
        yield from prose("reason", why)
    if one.reason not in ("", why):
        yield from prose("model told", one.reason)
    if effect and effect.status == "performed" and effect.result is not None:
        if not whole:
            yield field("result", brief(effect.result))
        elif isinstance(effect.result, dict):
            for name, value in effect.result.items():
                yield from prose(name, value if isinstance(value, str) else exact(value))
        else:
            result = effect.result
            yield from prose("result", result if isinstance(result, str) else exact(result))
    for attachment in effect.attachments if effect else ():
        yield field("attached", attachments.label(attachment))
    yield from evidence("proved", effect.evidence if effect else ())
