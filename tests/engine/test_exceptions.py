"""A model is told an unexpected exception's type, the journal its message, and the log the rest."""

import pytest
from msgspec import Struct
from pydantic import BaseModel, field_serializer

from remit import Agent, Refused, Runtime, audit, tool
from remit.testing import ScriptedProvider, call
from tests.shop import answers, history

MESSAGE = "private words at https://me:SECRET@bank.test/pay?key=SECRET"


def fail(*_):
    raise LookupError(MESSAGE)


def scripted(script, *tools, name="a", **options):
    return Agent(name, model=ScriptedProvider(script), tools=tools, **options)


async def exported(runtime):
    return b"".join([line async for line in audit.export(runtime.journal)]).decode()


def assert_logged(caplog):
    record = caplog.records[-1]
    assert (record.name, str(record.exc_info[1])) == ("remit", MESSAGE)


async def test_a_read_that_fails(caplog):
    agent = scripted([call("look"), "Done."], tool(lambda: fail(), name="look", effect="read"))
    run = await (runtime := Runtime("memory:")).run(agent, "Go.")
    assert answers(agent) == ["look failed: LookupError"]
    assert run.effects[0].reason.endswith("LookupError: private words at https://bank.test/pay?...")
    assert "SECRET" not in await exported(runtime)
    assert_logged(caplog)


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("performed", [False, True])
async def test_a_write_that_fails_and_is_resolved(caplog, idempotent, performed):
    pay = tool(lambda: fail(), name="pay", idempotent=idempotent)
    run = await (runtime := Runtime("memory:")).run(agent := scripted([call("pay"), "."], pay), "")
    assert "private words" in run.reason
    await runtime.resolve(run.in_doubt.id, performed=performed, by="ops")
    assert (await runtime.resume(agent, run.run_id)).status == "completed"
    assert "private" not in repr(history(agent))
    assert "SECRET" not in await exported(runtime)
    assert_logged(caplog)


async def test_refused_is_the_way_to_tell_a_model_more(caplog):
    @tool
    def pay() -> None:
        raise Refused("See https://bank.test/help?topic=limits.")

    await (agent := scripted([call("pay"), "Done."], pay)).run("Go.")
    assert (answers(agent), caplog.records) == (["See https://bank.test/help?topic=limits."], [])


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_the_gate_hands_on_no_message(effect):
    agent = Agent("a", tools=[tool(lambda: fail(), name="act", effect=effect)])
    reply = await Runtime("memory:").propose(agent, "act", {}, key="1")
    assert reply.status == ("refused" if effect == "read" else "in_doubt")
    assert "private" not in reply.text


async def test_nor_does_it_when_its_run_fails():
    agent = Agent("a", tools=[tool(lambda: None, name="act")], revisions=fail)
    reply = await Runtime("memory:").propose(agent, "act", {}, key="1")
    assert "private" in reply.run.reason
    assert "private" not in reply.text


class Broken:
    async def propose(self, step):
        fail()


@pytest.mark.parametrize(
    "build",
    [
        lambda: scripted([call("look")] * 3, "look", name="clerk"),
        lambda: scripted(["Done."], name="clerk", revisions=fail),
        lambda: scripted([LookupError(MESSAGE)], name="clerk"),
        lambda: Agent("clerk", proposer=Broken()),
    ],
    ids=["tool", "revisions", "provider", "proposer"],
)
async def test_a_parent_is_not_told_what_its_child_met(caplog, build):
    look = tool(lambda: fail(), name="look", effect="read")
    boss = scripted([call("clerk", task="Look."), "Done."], look, build())
    run = await (runtime := Runtime("memory:")).run(boss, "Go.")
    assert (run.status, run.requests[0].performed) == ("completed", False)
    assert "private" not in repr(history(boss))
    assert "SECRET" not in await exported(runtime)
    assert_logged(caplog)


async def test_a_reconciler_that_fails_is_logged(caplog):
    pay = tool(lambda: 1 / 0, name="pay")
    pay.reconciler(lambda: fail())
    assert (await scripted([call("pay")], pay).run("Go.")).status == "in_doubt"
    assert_logged(caplog)


class Checked(Struct):
    __post_init__ = fail


async def test_a_validator_that_breaks_gives_no_message():
    @tool
    def pay(order: Checked) -> None:
        pass

    agent = scripted([call("pay", order={}), "{}", "{}"], pay, output=Checked)
    await (runtime := Runtime("memory:")).run(agent, "Go.")
    assert "invalid: they did not pass a check." in answers(agent)[0]
    assert "does not match the schema: LookupError." in repr(history(agent))
    assert "private" not in await exported(runtime)


class Unwritable(BaseModel):
    total: int = 0

    @field_serializer("total")
    def write(self, total):
        fail()


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_result_whose_serialiser_breaks_gives_no_message(effect):
    agent = scripted([call("act"), "."], tool(lambda: Unwritable(), name="act", effect=effect))
    await (runtime := Runtime("memory:")).run(agent, "Go.")
    assert "could not be kept" in answers(agent)[0]
    assert "private" not in answers(agent)[0]
    assert "SECRET" not in await exported(runtime)
