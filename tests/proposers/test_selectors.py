import pytest

from remit import Agent, Runtime
from remit.ports import CallFragment, Finish, Proposal, Selection, Text, Turn
from remit.proposers import (
    FirstUseful,
    FixedArguments,
    Hybrid,
    ModelArguments,
    ModelSelector,
    Selecting,
)
from tests.shop import Shop


class Picks:
    def __init__(self, *picks):
        self.picks = picks

    def select(self, step):
        pick = self.picks[step.number - 1] if step.number <= len(self.picks) else Turn("Done.")
        if isinstance(pick, Exception):
            raise pick
        return pick


async def governed(shop, selector, generator=None, model=()):
    own = shop.agent(needs=None).definition
    proposer = Selecting(selector, generator or FixedArguments({"refund": {"cents": 5}}))
    tools = [shop.lookup, shop.refund, shop.note]
    agent = Agent("a", model=model, proposer=proposer, tools=tools, rules=own.rulebook)
    return await Runtime().run(agent, "Go.", case="c")


async def test_confidence_grants_nothing():
    run = await governed(shop := Shop(), Picks(Selection("refund", 1.0), Selection("nope", 1.0)))
    assert [(r.revalidation, r.confidence) for r in run.requests] == [("refused", 1.0)] * 2
    assert shop.paid == []


async def test_the_generator_sees_only_the_selected_action():
    seen = []

    class Spy:
        def generate(self, request):
            seen.append(request)
            return '{"cents": 7}'

    await governed(shop := Shop(), Picks(Selection("lookup"), Selection("refund")), Spy())
    assert ([request.action.name for request in seen], shop.paid) == (["refund"], [7])
    assert not {"actions", "frontier"} & set(dir(seen[0]))


async def test_the_deterministic_selector_works_through_the_frontier():
    run = await governed(shop := Shop(), FirstUseful())
    assert [r.action for r in run.requests] == ["lookup", "refund", "lookup", "note", "lookup"]
    assert (run.status, run.usage.model_calls, shop.paid) == ("completed", 0, [5])


class InOrder:
    model = "m"

    def __init__(self, *turns):
        self.turns, self.offered = list(turns), []

    async def stream(self, request):
        self.offered.append([spec.name for spec in request.tools])
        said = self.turns.pop(0)
        yield Text(said) if isinstance(said, str) else CallFragment(0, said.action, said.arguments)
        yield Finish()


async def test_a_model_can_select_and_generate():
    pick = [
        Proposal.of("select_action", action=a, confidence=0.9) for a in ("lookup", "refund", "note")
    ]
    model = InOrder(pick[0], pick[1], Proposal.of("refund", cents=3), pick[2], "No call.", "Done.")
    run = await governed(shop := Shop(), ModelSelector(), ModelArguments(), model)
    assert (run.output, shop.paid, model.offered[2]) == ("Done.", [3], ["refund"])
    assert [r.revalidation for r in run.requests] == ["admitted", "admitted", "refused"]
    assert [step.model_calls for step in run.usage.steps] == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("fast", "asked"),
    [
        (Selection("lookup", 0.8), "fast"),
        (Selection("lookup", 0.79), "strong"),
        (Selection("lookup"), "strong"),
        (Selection("lookup", 7), "strong"),
        (Selection("lookup", float("nan")), "strong"),
        (Selection("refund", 1), "strong"),
        (Selection("nope", 1), "strong"),
        (Turn("Done."), "strong"),
        (OSError(), "strong"),
    ],
)
async def test_the_hybrid_falls_back_unless_the_fast_pick_is_open_and_sure(fast, asked):
    run = await governed(Shop(), Hybrid(Picks(fast), Picks(Selection("note")), threshold=0.8))
    first = run.requests[0]
    assert (first.label, first.action) == (asked, "lookup" if asked == "fast" else "note")
