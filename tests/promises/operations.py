"""What can happen to the world. To add something, write one function under `@operation`.

Each keyword of the decorator lists the values of one argument, or is a function that lists them for
the world as it stands. An operation is offered only while every one of its lists has something.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import msgspec
import pytest

from remit import UsageError
from tests.promises.world import (
    AFTER_EFFECT,
    AFTER_LOOKUP,
    BEFORE_EFFECT,
    BEFORE_INTENT,
    BEFORE_STOPPING,
    FREE_CENTS,
    LARGE_CENTS,
    MID_WRITE,
    SHOPPER,
    Job,
    Signature,
    Terms,
    agent_of,
)

OPERATIONS = {}
PLACES = (None, BEFORE_EFFECT, AFTER_EFFECT, BEFORE_INTENT, BEFORE_STOPPING, AFTER_LOOKUP)
"""Where a call may be told to stop. With `None`, it goes on to its end."""
PEOPLE = ("ann", "bo", " Ann")
EITHER, MOSTLY = (True, False), (True, True, False)


@dataclass(frozen=True)
class Operation:
    function: Callable
    weight: int
    when: Callable
    arguments: dict

    def choices(self, world):
        """Return the values of each argument, or `None` if this cannot happen now."""
        values = {key: one(world) if callable(one) else one for key, one in self.arguments.items()}
        return values if self.when(world) and all(values.values()) else None

    def narrowed(self, **values):
        """Return it with fewer values for those of these arguments that it has."""
        arguments = {key: values.get(key, one) for key, one in self.arguments.items()}
        return replace(self, arguments=arguments)


def operation(*, weight=1, when=lambda world: True, **arguments):
    def register(function):
        OPERATIONS[function.__name__] = Operation(function, weight, when, arguments)
        return function

    return register


def idle(world):
    return [one for one in world.workers if not one.task]


def busy(world):
    return [one for one in world.workers if one.task]


def writing(world):
    return [one for one in world.workers if one.place in MID_WRITE]


def cases(world):
    """Two are open at any time, and the last to close can still be tried."""
    closed = sorted(world.closed())
    names = (f"case-{number}" for number in range(1, len(closed) + 3))
    return [*(name for name in names if name not in closed), *closed[-1:]]


def open_cases(world):
    return [name for name in world.cases() if name not in world.closed()]


def kinds(world):
    return [terms.kind for terms in world.release]


def orders(world):
    """One of two that are new, or one of the last two that were paid for or tried."""
    tried = list(dict.fromkeys(one.job.order for one in world.ledger.payments.values()))
    return [*tried[-2:], f"order-{len(tried) + 1}", f"order-{len(tried) + 2}"]


def unfinished(world):
    runs = ((name, run) for name, run in world.runs.items() if not world.jobs[name].outside)
    return [name for name, run in runs if run.status != "completed"]


def unattended(world):
    runs = (name for name, run in world.runs.items() if run.status != "completed")
    return [name for name in runs if name not in live(world)]


def waiting_in_chats(world):
    waiting = (name for name, run in world.runs.items() if run.status and run.status.waiting)
    jobs = (world.jobs[name] for name in waiting)
    return [job.run_id for job in jobs if job.session and job.kind in kinds(world)]


def calm_cases(world):
    """A call from the desk cannot be stopped halfway, so it must not wait for a worker."""
    return [name for name in cases(world) if not world.unsettled(name)]


def live(world):
    return {one.job.run_id for one in busy(world)}


def looked_up(world):
    return list(world.ledger.orders)[-3:]


def pending(world):
    return list(world.pending())


def amendable(world):
    return [name for name, one in world.pending().items() if not world.jobs[one.run_id].outside]


def withdrawable(world):
    return [name for name, one in world.pending().items() if one.principal == SHOPPER]


def signed(world, *, outside=False):
    runs = (one.shown.run_id for one in world.ledger.signatures.values() if one.stands)
    return [name for name in runs if world.jobs[name].outside == outside]


def halts(world):
    return [one.id for one in world.ledger.halts]


def approvals(world):
    """The latest few, whatever has become of them, since people click on old pages."""
    return list(world.approvals)[-3:]


def unknown(world):
    """The writes that a run reports as in doubt, and those that are still going on."""
    return sorted(world.doubts() | {one.effect_id for one in writing(world)})


def stragglers(world):
    held = {one.effect_id for one in world.workers}
    return [name for name in world.ledger.where("sent") if name not in held]


# Workers


@operation(
    weight=6,
    worker=idle,
    case=cases,
    kind=kinds,
    order=orders,
    cents=(FREE_CENTS, 500, LARGE_CENTS),
    until=PLACES,
    chats=(False, True),
)
async def run(world, worker, case, kind, order, cents, until, chats=False):
    job = Job(world.new("run"), case, kind, order, cents, f"chat-{case}" if chats else None)
    world.jobs[job.run_id], world.started_under[job.run_id] = job, len(world.releases)
    await worker.call(job, until)


@operation(weight=5, worker=idle, run_id=waiting_in_chats, same=EITHER, order=orders, until=PLACES)
async def write_meanwhile(world, worker, run_id, same, order, until):
    """Send a message while a run waits. It asks for the same payment, or for another."""
    job = world.jobs[run_id]
    order = job.order if same else order
    await run(world, worker, job.case, job.kind, order, job.cents, until, chats=True)


@operation(weight=2, worker=idle, case=open_cases, until=(None, BEFORE_STOPPING))
async def finish(world, worker, case, until):
    """Start a run that only says that the case is done."""
    await run(world, worker, case, None, "", 0, until)


@operation(weight=3, worker=idle, run_id=unfinished, by_id=EITHER, until=PLACES)
async def resume(world, worker, run_id, by_id, until):
    """Both ways in must be safe: resuming by id, and delivering the job again."""
    await worker.call(world.jobs[run_id], until, by_id=by_id)


@operation(weight=6, worker=idle, run_id=signed, until=PLACES)
async def resume_approved(world, worker, run_id, until):
    await resume(world, worker, run_id, True, until)


@operation(weight=4, worker=busy, until=PLACES)
async def go_on(world, worker, until):
    await worker.go_on(until)


@operation(weight=2, worker=busy)
async def crash(world, worker):
    world.workers.remove(worker)
    await worker.kill()
    await world.hire()


@operation(weight=2, worker=writing)
async def drop_the_line(world, worker):
    await worker.go_on(error=ConnectionError("The line dropped."))


@operation(weight=3, worker=busy, force=EITHER)
async def cancel_live(world, worker, force):
    worker.token.cancel(force=force)
    if worker.place not in MID_WRITE:
        await worker.go_on()
    elif force:
        await worker.rest()
    else:
        for _ in range(10):  # It hears of it, and must stay in its write.
            await asyncio.sleep(0)


# People and the outside world


@operation(weight=6, approval_id=pending, by=PEOPLE)
async def approve(world, approval_id, by):
    await decide(world, approval_id, True, by)


@operation(approval_id=approvals, approved=(False, True), by=PEOPLE)
async def decide(world, approval_id, approved, by):
    """Deny, take back, or approve. Only what is shown as pending takes a first decision."""
    signatures, shown = world.ledger.signatures, world.approvals[approval_id]
    waits = approval_id in pending(world)
    with nullcontext() if waits else suppress(UsageError):
        if approved:
            await world.desk.approve(approval_id, by=by, roles=["finance"])
            known = (
                waits or approval_id in signatures or shown.amends or shown.run_id in live(world)
            )
            assert known, "It was approved, and was not pending"
            amender = signatures[f"{shown.amends} amended"].by if shown.amends else ()
            signature = signatures.setdefault(approval_id, Signature(shown, {*amender}))
            signature.by.add(by.strip().lower())
        else:
            await world.desk.deny(approval_id, by=by)
            signatures[approval_id] = Signature(shown, stands=False, denied=True)
            if amendment := signatures.get(f"{approval_id} amended"):
                amendment.stands = False


@operation(approval_id=withdrawable)
async def withdraw(world, approval_id):
    await decide(world, approval_id, False, SHOPPER)


@operation(weight=3, approval_id=amendable, by=PEOPLE[:2], cents=(FREE_CENTS, 501, LARGE_CENTS + 1))
async def amend(world, approval_id, by, cents):
    """It is judged before the original expires, and then lasts as long as a new approval."""
    shown = world.approvals[approval_id]
    if cents == shown.arguments["cents"]:
        await approve(world, approval_id, by)
        return
    await world.desk.approve(approval_id, by=by, roles=["finance"], arguments={"cents": cents})
    arguments, expires_at = {**shown.arguments, "cents": cents}, shown.expires_at + timedelta(7)
    made = msgspec.structs.replace(shown, arguments=arguments, expires_at=expires_at)
    world.ledger.signatures[f"{approval_id} amended"] = Signature(made, {by})


@operation(when=lambda world: not halts(world), action=(None, "refund*", "goodwill*"))
async def halt(world, action):
    world.ledger.halts.append(await world.desk.halt(by="ops", action=action))


@operation(weight=3, halt_id=halts)
async def lift(world, halt_id):
    world.ledger.halts.remove(await world.desk.lift(halt_id, by="ops"))


@operation(when=lambda world: pending(world) or signed(world) or world.goodwill(), days=(7, 4))
async def expire(world, days):
    """An approval lasts seven days, and a draw counts for five."""
    world.clock.advance(days=days)


@operation(weight=2, order=looked_up, part=("grade", "frozen", "memo"))
async def edit_order(world, order, part):
    now = getattr(before := world.ledger.orders[order], part)
    world.ledger.orders[order] = replace(before, **{part: not now if part == "frozen" else now + 1})


@operation(weight=2, case=open_cases, holds=MOSTLY)
async def submit(world, case, holds):
    await world.desk.submit(case, "confirmed", holds, by="customer")
    if holds:
        world.ledger.confirmed.add(case)
    else:
        world.ledger.confirmed.discard(case)


@operation(run_id=unattended)
async def cancel(world, run_id):
    await world.desk.cancel(run_id)
    for one in world.ledger.signatures.values():
        one.stands &= one.shown.run_id != run_id


@operation(weight=2, effect_id=unknown)
async def resolve(world, effect_id):
    """Tell the truth, as a person who had looked would. A live write cannot be settled."""
    held = effect_id in {one.effect_id for one in world.workers}
    with pytest.raises(UsageError) if held else nullcontext():
        await world.desk.resolve(effect_id, performed=world.ledger.close(effect_id), by="ops")


@operation(weight=2, effect_id=stragglers)
async def arrive_late(world, effect_id):
    """The request of a write that was cut off reaches the bank after all."""
    world.ledger.pay(world.ledger.payments[effect_id])


# A loop that runs its own tools


@operation(weight=2, case=calm_cases, order=orders, cents=(FREE_CENTS, 500), pays=MOSTLY)
async def authorize(world, case, order, cents, pays):
    """Each call has a new key. The loop may go ahead, or its user may stop it."""
    job, key = Job("", case, "refund", order, cents, outside=True), world.new("call")
    agent, action = agent_of(world.release, None, "", 0), world.release[0].tool
    reply = await world.desk.authorize(agent, action, job.arguments, case=case, key=key)
    job = world.jobs[reply.run.run_id] = replace(job, run_id=reply.run.run_id)
    world.started_under.setdefault(job.run_id, len(world.releases))
    if reply.status == "authorized":
        world.keys[effect_id := reply.run.effects[0].id] = case, key
        payment = world.ledger.send(effect_id, job, job.arguments, world.clock.now(), None)
        if pays:
            world.ledger.pay(payment)
        world.ledger.close(effect_id)


def authorizable(world):
    calm = calm_cases(world)
    return [name for name in signed(world, outside=True) if world.jobs[name].case in calm]


@operation(weight=4, run_id=authorizable, pays=MOSTLY)
async def authorize_approved(world, run_id, pays):
    job = world.jobs[run_id]
    await authorize(world, job.case, job.order, job.cents, pays)


@operation(weight=2, effect_id=lambda world: [*world.keys])
async def report(world, effect_id):
    (case, key), agent = world.keys.pop(effect_id), agent_of(world.release, None, "", 0)
    await world.desk.report(agent, case=case, key=key, performed=world.ledger.close(effect_id))


# Deployments


def spent(world):
    """A deployment can free only what has been taken."""
    return bool(world.ledger.payments)


@operation(when=spent, kind=kinds, declared=MOSTLY)
async def rename(world, kind, declared):
    world.deploy(kind, declared, tool=world.new(kind))


@operation(when=spent, declared=MOSTLY)
async def change_key(world, declared):
    world.deploy("refund", declared, key=f"{world.new('shop')}:{{order}}")


@operation(when=lambda world: len(world.releases) > 1)
async def roll_back(world):
    world.releases.append(world.releases[-2])
    world.declared = False


@operation(when=lambda world: spent(world) and "voucher" not in kinds(world))
async def add_unrelated_rule(world):
    world.releases.append((*world.release, Terms("voucher", "voucher", "voucher:{order}")))
