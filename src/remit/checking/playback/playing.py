"""Taking a recorded run through the engine again, and finding where it first differs."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from remit.checking.playback.recording import Aspect, Place, Recording, Seen, from_outside
from remit.checking.playback.world import OneCase, World
from remit.core.journal import records as r
from remit.core.journal.state import RequestState
from remit.engine.definition import Definition
from remit.engine.lifecycle import execute
from remit.engine.run.call import Call, Hookup, Job
from remit.engine.run.opening import start
from remit.engine.services import Services
from remit.engine.shelf import Shelf
from remit.ports.clock import RandomIds


class Difference(Struct, frozen=True):
    place: Place
    was: str | None
    now: str | None
    """Either is `None` where that playing has no such thing."""
    notes: tuple[str, ...] = ()


async def play(
    agent: Definition, recording: Recording, deps: object, ignore: Collection[Aspect]
) -> Difference | None:
    """Play each stretch between the run's waits. What others did meanwhile is put in as it was."""
    world, run_id, lines = World(recording), recording.run_id, recording.lines
    journal, agent = OneCase(world), world.cast(agent)
    services = Services(journal, world, world.answer, world, RandomIds(), (), None, Shelf())
    world.ledger = services.ledger(recording.case.case_id)
    started = recording.case.runs[run_id].started
    copied = next(n for n, line in enumerate(lines) if line.record is started)
    try:
        await _copy(world, recording, range(copied))
        world.cursor, job = copied, _job(started)
        hookup = Hookup(deps=deps, limits=started.limits)
        await start(services, Call(agent, run_id, job, hookup), job, owner=None)
        for begin, end in _stretches(recording, copied):
            await _copy(world, recording, range(copied, begin))
            await _settle_doubt(world, recording, end)
            given = [line.record for line in lines[copied:begin] if line.run_id == run_id]
            limits = [one.limits for one in given if isinstance(one, r.Resumed)]
            revive = not any(_gave_up(recording, position) for position in range(begin, end))
            hookup = replace(hookup, limits=limits[-1] if limits else None, revive=revive)
            copied = world.cursor = world.start = begin
            world.end = end
            ended = await execute(services, Call(agent, run_id, None, hookup))
            played = Recording(await journal.read(recording.case.case_id), run_id)
            if found := _first_difference(recording, played, end, ignore):
                notes = [f"This lookup was not recorded: {one}" for one in world.unrecorded[:1]]
                notes += [ended.reason] if found.place.aspect == "ending" else []
                return replace(found, notes=(*found.notes, *notes))
            if run_id in recording.cut and recording.cut[run_id] <= end:
                break
        return None
    finally:
        await services.resources.aclose()


def _job(started: r.Started) -> Job:
    return Job(
        task=started.task,
        trusts_task=started.trusts_task,
        trusted=started.trusted,
        case=started.commission.case_id,
        principal=started.commission.principal,
        context=started.commission.context,
        inputs=started.inputs or None,
        session=started.session,
        redeliverable=True,
        proposal=started.proposal,
        history=started.history,
        scope=started.scope,
    )


def _gave_up(recording: Recording, position: int) -> bool:
    """Whether a record refuses a request whose approvals kept expiring, as only a worker does."""
    record, run_id, _ = recording.lines[position]
    if not (isinstance(record, r.Refusal) and record.by == "approval"):
        return False
    return recording.case.runs[run_id].request(record.request).expiries > 0


def _stretches(recording: Recording, first: int) -> Iterator[tuple[int, int]]:
    """Yield the positions between which the run was at work. A crash or outage does not end one."""
    begin, awake = None, True
    for position, (record, run_id, _) in enumerate(recording.lines[first:], first):
        if run_id != recording.run_id or isinstance(record, (r.Started, r.RulesAdopted)):
            continue
        if isinstance(record, r.Resumed):
            awake = True
        elif awake:
            begin = position if begin is None else begin
            if isinstance(record, r.Stopped) and not from_outside(record):
                yield begin, position + 1
                begin, awake = None, False
    if begin is not None:
        yield begin, len(recording.lines)


async def _copy(world: World, recording: Recording, positions: range) -> None:
    """Add what other runs and people recorded."""
    world.start = world.end = 0
    for position in positions:
        record, run_id, _ = recording.lines[position]
        shared = isinstance(record, r.RulesAdopted | r.Submitted)
        if isinstance(record, r.ApprovalDecided | r.Amended):
            request = recording.case.request_of(recording.case.approvals[record.id])
            if request.run_id in recording.own:
                if not ((played := _played(world, request)) and played.approval):
                    continue
                record = replace(record, id=played.approval.asked.id)
        elif isinstance(record, r.Receipt):
            if recording.case.effects[record.effect_id].run_id in recording.own:
                continue
        elif isinstance(record, r.CancelAsked) or (run_id in recording.own and not shared):
            continue
        elif isinstance(record, r.Started | r.Resumed) and record.owner:
            record = replace(record, owner="recorded")  # No lock here has that name.
        await _append(world, position, run_id, record)


async def _settle_doubt(world: World, recording: Recording, end: int) -> None:
    """Add what a person or a reconciler has since found out about a write in doubt."""
    doubted = world.ledger.case.writing
    if doubted is None or doubted.intent is None or doubted.run_id not in recording.own:
        return
    was = recording.case.runs[doubted.run_id].request(doubted.number).intent
    if was and (known := [one for one in recording.receipts[was.effect_id] if one < end]):
        receipt, run_id, _ = recording.lines[known[-1]]
        assert isinstance(receipt, r.Receipt)
        await _append(
            world, known[-1], run_id, replace(receipt, effect_id=doubted.intent.effect_id)
        )


async def _append(world: World, position: int, run_id: str, record: r.Record) -> None:
    world.cursor = position
    await world.ledger.commit(run_id, lambda: ([record], None), sync=False)


def _played(world: World, request: RequestState) -> RequestState | None:
    run = world.ledger.case.runs.get(request.run_id)
    return (
        next((one for one in run.requests if one.number == request.number), None) if run else None
    )


def _first_difference(
    recorded: Recording, played: Recording, end: int, ignore: Collection[Aspect]
) -> Difference | None:
    """Go in the order of the playing, since what it first did otherwise causes the rest."""

    def compared(run_id: str) -> int:
        return min(end, recorded.cut.get(run_id, end), recorded.cut.get(recorded.run_id, end))

    def interrupted(run_id: str) -> bool:
        return any(recorded.cut.get(one, end + 1) <= end for one in (run_id, recorded.run_id))

    def text(seen: Seen | None) -> str | None:
        return seen and (seen.text or "present")

    expected = {at: one for at, one in recorded.seen.items() if one.position < compared(at.run_id)}
    order = sorted(played.seen, key=lambda place: played.seen[place].position)
    order += sorted(expected.keys() - played.seen.keys(), key=lambda at: expected[at].position)
    # An agent's definition comes before all that it did, even a tool that it no longer has.
    for place in sorted(order, key=lambda at: at[:3] != (recorded.run_id, 0, "tools")):
        was, now = expected.get(place), played.seen.get(place)
        same = was and now and (was.text is None or was.text == now.text)
        if same or place.aspect in ignore or (was is None and interrupted(place.run_id)):
            continue
        if place.aspect == "arguments" and not (was and now):
            continue  # Only one of them was refused, which its decision shows.
        reason = played.seen.get(place._replace(aspect="told", ordinal=0))
        refused = place.aspect == "decision" and now and now.text == "refused"
        notes = (reason.text,) if refused and reason and reason.text else ()
        return Difference(place, text(was), text(now), notes)
    return None
