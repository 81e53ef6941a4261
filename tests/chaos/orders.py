"""An agent that fulfils an order, and the ledger, outside Remit, that says what it really did.

An order's ledger is a file, whose path is the run's task. The model asks again for whatever it is
told did not happen, as a real one would, so a wrong "did not happen" shows as a repeat.
"""

import os
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

from remit import Agent, Context, Limits, Refused, Rule, Rulebook, tool
from remit.core.rules.allowances import UNIT, pool_of
from remit.ports import Bound, CallFragment, Finish, NotFound, Performed, Result, Text
from remit.rules import Allowance, Approvers, fresh, result
from remit.testing import call

WRITES = ("charge", "ship", "notify", "file")
GIFTS = 4
"""How many of a shop's orders may get a gift. Up to ten orders share a shop."""
SIGNERS = ("finance", "controller")
LATENCY_SECONDS = 0.001
WRITER = "writer"
"""A file beside the ledgers, with the id of the last process to begin a write."""


class Ledger:
    """Lines are only appended, each in one call, so a process that is paused holds no lock."""

    def __init__(self, path):
        self.path = Path(path)

    def write(self, action, effect_id):
        self.path.with_name(WRITER).write_text(str(os.getpid()))
        time.sleep(LATENCY_SECONDS)
        self._append(action, effect_id)
        time.sleep(LATENCY_SECONDS)
        if not self.has(effect_id):
            raise Refused("That request was voided.")
        return f"{action} {effect_id}"

    def close(self, effect_id):
        """Say whether an effect happened, and make sure that it no longer can."""
        self._append("void", effect_id)
        return self.has(effect_id)

    def has(self, effect_id):
        return any(key == effect_id for _, key in self.effects())

    def effects(self):
        """Only `notify` ignores an id that it has had before."""
        void, done = set(), []
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            action, key = effect = tuple(line.split())
            if action == "void":
                void.add(key)
            elif key not in void and not (action == "notify" and effect in done):
                done.append(effect)
        return done

    def repeats(self):
        actions = [action for action, _ in self.effects()]
        return len(actions) - len(set(actions))

    def _append(self, *words):
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{' '.join(words)}\n".encode())
        os.close(descriptor)


@tool(effect="read")
def lookup() -> dict:
    """Fetch the order."""
    return {"valid": True}


@tool
def charge(ctx: Context) -> str:
    """Take the money. Only a person can settle it."""
    return Ledger(ctx.task).write("charge", ctx.effect_id)


@tool(timeout=0.1)  # Nothing is on its way once its process is dead, so a longer wait is wasted.
def ship(ctx: Context) -> str:
    """Send the parcel. Its reconciler can settle it."""
    return Ledger(ctx.task).write("ship", ctx.effect_id)


@ship.reconciler
def shipped(ctx):
    return Performed("shipped") if Ledger(ctx.task).has(ctx.effect_id) else NotFound()


@tool
def gift(ctx: Context) -> str:
    """Add a gift, while the shop's allowance lasts."""
    return Ledger(ctx.task).write("gift", ctx.effect_id)


@tool(idempotent=True)
def notify(ctx: Context) -> str:
    """Tell the customer. Sending it again can settle it."""
    return Ledger(ctx.task).write("notify", ctx.effect_id)


@tool
def file(ctx: Context) -> str:
    """File the invoice. A child does this."""
    return Ledger(ctx.task).write("file", ctx.effect_id)


class Insistent:
    """A model that proposes the first of its actions that has not succeeded, or run out."""

    model = "insistent"

    def __init__(self, *actions):
        self.actions = actions

    def bound(self, request):
        return Bound(0, 0)

    async def stream(self, request):
        history = request.history
        results = (one for one in history if type(one) is Result)
        done = {one.proposal.action for one in results if not one.error or "allowance" in one.text}
        if action := next((one for one in self.actions if one not in done), None):
            proposal = call(action, task=history[0].text) if action == "clerk" else call(action)
            yield CallFragment(0, action, proposal.arguments, "")
        else:
            yield Text("Done.")
        yield Finish("stop", None, self.model)


PATIENT = Limits(steps=500, idle_steps=100)
agent = Agent(
    "orders",
    model=Insistent("gift", "lookup", "charge", "ship", "clerk", "notify"),
    tools=[
        *(lookup, charge, gift, ship, notify, file),
        Agent("clerk", model=Insistent("file"), tools=[file], limits=PATIENT),
    ],
    rules=Rulebook(
        {
            "lookup": Rule(proves={"valid": result("valid").eq(True)}),
            "charge": Rule(
                when=fresh("valid"),
                needs="payments.charge",
                once=True,
                approvers=[Approvers(count=len(SIGNERS))],
            ),
            "gift": Rule(draws={"gifts": 1}),
            **{name: Rule() for name in ("ship", "notify", "file", "clerk")},
        },
        allowances={
            "gifts": Allowance(per="{context(shop)}", limit=GIFTS, within=timedelta(days=30))
        },
    ),
    limits=PATIENT,
)


def job(directory, name):
    context = {"shop": shop_of(name)}
    return {"task": str(directory / name), "case": name, "run_id": name, "context": context}


def shop_of(name):
    return name[:-1]


async def attend(runtime, run, at_once=2):
    """Do what people would for a run that waits. Returns what that took."""
    done = Counter()
    for approval in run.pending:
        signed = {one.by for one in approval.decisions}
        for name in [one for one in SIGNERS if one not in signed][:at_once]:
            await runtime.approve(approval.id, by=name)
            done["signatures"] += 1
    if effect := run.in_doubt:
        await runtime.resolve(effect.id, performed=Ledger(run.task).close(effect.id), by="ops")
        done["resolved"] += 1
    return done


async def judge_gifts(journal, directory):
    """Compare each shop's allowance with its orders' ledgers, once every run has finished."""
    ordered, given, figures = Counter(), Counter(), Counter()
    for path in directory.glob("order-*"):
        ordered[shop := shop_of(path.name)] += 1
        given[shop] += sum(action == "gift" for action, _ in Ledger(path).effects())
    for shop, gifts in given.items():
        drawn = await journal.drawn(pool_of("gifts", shop), 0)
        figures.update(
            gifts=gifts,
            gifts_refused=ordered[shop] - gifts,
            overdrawn=max(gifts - GIFTS, 0),
            misdrawn=int(drawn != gifts * UNIT),
        )
    return figures


def judge(run):
    """Compare a run that has had every chance to finish with its ledger."""
    happened = (ledger := Ledger(run.task)).effects()
    missing = set(WRITES) - {action for action, _ in happened}
    recorded = {
        (effect.action, effect.id)
        for one in (run, *run.children.values())
        for effect in one.effects
        if (effect.effect, effect.status) == ("write", "performed")
    }
    charges = [one for one in run.requests if one.action == "charge" and one.performed]
    completed = run.status == "completed"
    return Counter(
        runs=1,
        effects=sum(action in WRITES for action, _ in happened),
        repeated=ledger.repeats(),
        lost=len(recorded ^ set(happened)) + completed * len(missing),
        unsigned=sum(len(one.approval.decisions) < len(SIGNERS) for one in charges),
        stuck=int(not completed),
    )
