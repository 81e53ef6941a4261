"""Cancelling a run that is live in another process."""

import asyncio
import sys
from pathlib import Path

import pytest

from remit import Agent, CancelToken, Child, Limits, Rule, Rulebook, Runtime, audit
from remit.core.journal.index import CANCELS
from remit.testing import ScriptedProvider, call
from tests.shop import Gate, Shop

PAY = call("refund", cents=500)


@pytest.fixture(autouse=True)
def watchful(monkeypatch):
    monkeypatch.setattr("remit.engine.cancellations.LOOK_SECONDS", 0.01)


class Thinking(ScriptedProvider):
    """A model that answers only once its gate is opened."""

    def __init__(self, script):
        super().__init__(script)
        self.gate = Gate()

    async def stream(self, request):
        await self.gate()
        async for part in super().stream(request):
            yield part


async def asked_to_cancel(runtime):
    while not await runtime.journal.marks(CANCELS):
        await asyncio.sleep(0.005)


async def is_tidy(runtime):
    journal = runtime.journal
    return not (await journal.marks(CANCELS) or (await audit.verify(journal)).faults)


async def test_a_run_that_waits_for_its_model_stops_and_can_be_resumed(place, shop):
    agent = Agent("payer", model=(model := Thinking([PAY, "Paid."])), tools=[shop.refund])
    async with Runtime(place) as runtime, Runtime(place) as other:
        running = asyncio.create_task(runtime.run(agent, "Pay.", run_id="r"))
        await model.gate.reached.wait()
        reports = await asyncio.gather(other.cancel("r"), other.cancel("r"), running)
        assert ([one.status for one in reports], shop.paid) == (["cancelled"] * 3, [])
        assert await is_tidy(other)
        model.gate.opened.set()
        assert (await runtime.resume(agent, "r")).output == "Paid."


@pytest.mark.parametrize("status", ["cancelled", "limit_reached"])
async def test_a_call_that_only_waits_does_not_claim_to_have_stopped_the_run(place, shop, status):
    agent = Agent("payer", model=(model := Thinking([PAY, "Paid."])), tools=[shop.refund])
    async with Runtime(place) as runtime, Runtime(place) as other:
        running = asyncio.create_task(runtime.run(agent, "Pay.", run_id="r"))
        await model.gate.reached.wait()
        if status == "cancelled":
            asyncio.get_running_loop().call_later(0.3, (token := CancelToken()).cancel)
            waited = await other.resume(agent, "r", cancel=token)
        else:
            waited = await other.resume(agent, "r", limits=Limits(seconds=0.3))
        assert (waited.status, "did not stop the run" in waited.reason) == (status, True)
        model.gate.opened.set()
        assert ((await running).output, shop.paid) == ("Paid.", [500])


async def test_a_write_that_has_started_finishes_and_the_next_does_not_start(place, shop):
    shop.after_paying = gate = Gate()
    async with Runtime(place) as runtime, Runtime(place) as other:
        running = asyncio.create_task(runtime.run(shop.free_agent([[PAY, PAY]]), ".", run_id="r"))
        await gate.reached.wait()
        cancelling = asyncio.create_task(other.cancel("r"))
        await asked_to_cancel(other)
        gate.opened.set()
        for report in await asyncio.gather(running, cancelling):
            assert (report.status, [one.status for one in report.effects]) == (
                "cancelled",
                ["performed"],
            )
        assert await is_tidy(other)


async def test_the_request_stands_when_the_canceller_has_stopped_waiting(
    runtime, other, shop, monkeypatch
):
    monkeypatch.setattr("remit.engine.decisions.CANCEL_SECONDS", 0)
    monkeypatch.setattr("remit.engine.cancellations.LOOK_SECONDS", 60)
    shop.after_paying = gate = Gate()
    running = asyncio.create_task(runtime.run(shop.free_agent([[PAY, PAY]]), ".", run_id="r"))
    await gate.reached.wait()
    assert (await other.cancel("r")).status is None
    gate.opened.set()
    assert ((await running).status, shop.paid) == ("cancelled", [500])


async def test_a_run_that_is_about_to_wait_is_cancelled_instead(shop, monkeypatch):
    monkeypatch.setattr("remit.engine.decisions.CANCEL_SECONDS", 0)
    monkeypatch.setattr("remit.engine.cancellations.LOOK_SECONDS", 60)
    runtime = Runtime("memory:")

    async def revisions(ctx):
        if ctx.arguments == {} and (await runtime.show("r")).requests:
            await Runtime(runtime.journal).cancel("r")
        return {}

    rules = Rulebook({"refund": Rule(needs="pay")})
    agent = Agent(
        "payer",
        model=ScriptedProvider([PAY]),
        tools=[shop.refund],
        rules=rules,
        revisions=revisions,
    )
    run = await runtime.run(agent, "Pay.", run_id="r")
    assert (run.status, run.pending, await is_tidy(runtime)) == ("cancelled", (), True)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("resumed", [False, True])
async def test_a_live_child_stops_with_its_parent(runtime, other, shop, background, resumed):
    clerk = Agent("clerk", model=(model := Thinking([PAY, "Paid."])), tools=["refund"])
    boss = Agent(
        "boss",
        model=ScriptedProvider([call("clerk", task="Pay."), "Done."]),
        tools=[shop.refund, Child(clerk, background=background)],
        rules=Rulebook({"refund": Rule(needs="pay")}),
    )
    if resumed:  # Then the child has an owner, and its parent has none yet.
        model.gate.opened.set()
        await other.deny((await runtime.run(boss, "Go.", run_id="r")).pending[0].id, by="finance")
        model.gate = Gate()
    running = asyncio.create_task(runtime.run(boss, "Go.", run_id="r"))
    await model.gate.reached.wait()
    for report in await asyncio.gather(other.cancel("r"), running):
        assert (report.status, report.children[1].status) == ("cancelled", "cancelled")
    assert await is_tidy(other)


async def pay_for_ever(place):
    """What the process of `owner` does."""

    async def hang():
        print("paying", flush=True)
        await asyncio.Event().wait()

    (shop := Shop()).after_paying = hang
    await Runtime(place).run(shop.free_agent([[PAY, PAY]]), "Pay.", run_id="r")


@pytest.fixture
async def owner(place):
    """A process that is in the middle of the first write of the run "r"."""
    code = f"import asyncio, {__name__} as t; asyncio.run(t.pay_for_ever({place!r}))"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stdout=asyncio.subprocess.PIPE, cwd=Path(__file__).parents[2]
    )
    assert (await process.stdout.readline()).strip() == b"paying"
    yield process
    if process.returncode is None:
        process.kill()
    await process.wait()


@pytest.mark.parametrize("waits", [True, False], ids=["the canceller waits", "it has left"])
async def test_a_run_whose_owner_dies_meanwhile_is_still_cancelled(
    place, owner, shop, monkeypatch, waits
):
    monkeypatch.setattr("remit.engine.decisions.CANCEL_SECONDS", 30 if waits else 0)
    async with Runtime(place) as runtime:
        cancelling = asyncio.create_task(runtime.cancel("r"))
        await (asked_to_cancel(runtime) if waits else cancelling)
        owner.kill()
        await owner.wait()
        agent = shop.free_agent([[PAY, PAY]])
        run = await (cancelling if waits else runtime.resume(agent, "r", revive=False))
        assert (run.status, await is_tidy(runtime)) == ("in_doubt", True)
        await runtime.resolve(run.in_doubt.id, performed=True, by="ops")
        assert ((await runtime.show("r")).status, shop.paid) == ("cancelled", [])
