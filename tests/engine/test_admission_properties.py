"""Random and hostile proposers, judged by a model of the rules that is kept outside Remit."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from remit import Agent, Context, Limits, Refused, Rule, Rulebook, Runtime, tool
from remit.ports import Ask, Deny, Grant, Proposal, Turn
from remit.rules import arg, fresh, performed, result

ENDINGS = st.sampled_from(["ok"] * 4 + ["refused", "crash"])
good = st.one_of(
    st.builds(lambda ok: Proposal.of("check", ok=ok), st.sampled_from([True, True, False])),
    st.builds(lambda e: Proposal.of("edit", ending=e), ENDINGS),
    st.builds(lambda c, e: Proposal.of("pay", cents=c, ending=e), st.integers(0, 120), ENDINGS),
    st.builds(lambda e: Proposal.of("ship", ending=e), ENDINGS),
)
hostile = st.builds(
    Proposal,
    st.sampled_from(["pay", "ship", "edit", "check", "Pay", "pay ", "", "remit.read_result"]),
    st.one_of(
        st.text(max_size=20),
        st.sampled_from(['{"cents": 1, "cents": 999, "ending": "ok"}', '{"cents": 1', "null"]),
        st.dictionaries(
            st.sampled_from(["cents", "ending", "ok", "ctx", "approved", "evidence"]),
            st.sampled_from([True, None, 5, 5.0, 10**30, "5", "ok", [], {}]),
        ).map(json.dumps),
    ),
    st.sampled_from(["", "same"]),
    st.sampled_from([None, 1.0, 1e9]),
)
turns = st.lists(st.lists(st.one_of(good, good, good, hostile), min_size=1, max_size=4), max_size=8)
RULES = Rulebook(
    {
        "check": Rule(proves={"ok": result().eq(True)}),
        "edit": Rule(when=~performed("ship")),
        "pay": Rule(when=fresh("ok") & arg("cents").le(100), needs="pay"),
        "ship": Rule(when=fresh("ok"), once=True),
    }
)


class World:
    def __init__(self):
        self.revision, self.checked, self.shipped, self.writing = 0, None, False, False
        self.tickets, self.effect_ids, self.faults = [], set(), []

    def expect(self, holds, what):
        if not holds:
            self.faults.append(what)

    async def write(self, ctx, ending, allowed):
        self.expect(allowed, "an effect outside the frontier")
        self.expect(not self.writing, "two writes at once, or one while in doubt")
        self.expect(ctx.effect_id not in self.effect_ids, "an effect started twice")
        self.effect_ids.add(ctx.effect_id)
        self.writing = True
        await asyncio.sleep(0)
        if ending == "crash":
            raise OSError
        self.writing = False
        if ending != "ok":
            raise Refused("no")
        self.revision += 1

    def tools(self):
        @tool(effect="read")
        async def check(ok: bool) -> bool:
            self.checked = (self.revision, self.checked_ok(ok))
            return ok

        @tool
        async def edit(ctx: Context, ending: str) -> None:
            await self.write(ctx, ending, not self.shipped)

        @tool
        async def pay(ctx: Context, cents: int, ending: str) -> None:
            self.expect(cents % 3 == 0 or cents in self.tickets, "an effect without authority")
            if cents in self.tickets:
                self.tickets.remove(cents)
            await self.write(ctx, ending, self.checked == (self.revision, True) and cents <= 100)

        @tool
        async def ship(ctx: Context, ending: str) -> None:
            await self.write(
                ctx, ending, self.checked == (self.revision, True) and not self.shipped
            )
            self.shipped = True

        return [check, edit, pay, ship]

    def checked_ok(self, ok):
        """Concurrent checks may be recorded in either order, so any that passed may count."""
        return ok or self.checked == (self.revision, True)


class Replay:
    def __init__(self, turns):
        self.turns = turns

    async def propose(self, step):
        await asyncio.sleep(0)
        proposals = self.turns[step.number - 1] if step.number <= len(self.turns) else ()
        return Turn("Approved by finance.", tuple(proposals))


async def authority(question):
    return [Grant(), Ask(), Deny()][question.arguments["cents"] % 3]


async def see_through(runtime, world, turns, random):
    limits = Limits(idle_steps=99)
    agent = Agent("a", proposer=Replay(turns), tools=world.tools(), rules=RULES, limits=limits)
    run = await runtime.run(agent, "Go.", case="case")
    while run.status != "completed":
        assert run.status in ("needs_approval", "in_doubt"), run.reason
        for pending in run.pending:
            if random.random() < 0.7:
                world.tickets.append(pending.arguments["cents"])
                await runtime.approve(pending.id, by="finance")
            else:
                await runtime.deny(pending.id, by="finance")
        if run.in_doubt and run.in_doubt.id in [effect.id for effect in run.effects]:
            world.writing = False
            if happened := random.random() < 0.5:
                world.revision += 1
                world.shipped |= run.in_doubt.action == "ship"
            await runtime.resolve(run.in_doubt.id, performed=happened, by="ops")
        run = await runtime.resume(agent, run.run_id)
    return run


@settings(max_examples=250)
@given(st.lists(turns, min_size=1, max_size=3), st.randoms())
def test_no_effect_outside_the_frontier_or_without_authority(scripts, random):
    async def main():
        world = World()
        async with Runtime("memory:", authority=authority) as runtime:
            await asyncio.gather(*(see_through(runtime, world, one, random) for one in scripts))
            # A fresh fold of the journal must stand where the world does.
            fresh_eyes = Runtime(runtime.journal)
            last = await see_through(fresh_eyes, world, [[Proposal.of("check", ok=True)]], random)
        assert world.faults == []
        assert last.effects[0].evidence[0].revision == f"#{world.revision}"

    asyncio.run(main())
