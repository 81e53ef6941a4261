"""A secret argument is shown by its hash, whatever became of its request."""

import pytest
from pydantic import SecretStr

from remit import Agent, BlockingRuntime, Rule, Rulebook, Runtime, tool
from remit.testing import ScriptedProvider, call
from tests.hosts.cli.terminal import remit
from tests.hosts.web.site import hosted


@tool
def sign_in(user: str, password: SecretStr) -> None:
    """Sign in."""


RULES = {
    "performed": Rule(),
    "refused": Rule(when='arg(user) == "nobody"'),
    "waiting": Rule(needs="sign_in"),
    "amended": Rule(needs="sign_in"),
}


@pytest.mark.parametrize("fate", RULES)
def test_no_command_or_page_shows_it(tmp_path, fate):
    model = ScriptedProvider([call("sign_in", user="clerk", password="hunter2"), "Done."])
    agent = Agent("a", model=model, tools=[sign_in], rules=Rulebook({"sign_in": RULES[fate]}))
    with BlockingRuntime(Runtime(journal := tmp_path / "j.db")) as runtime:
        run = runtime.run(agent, "Go.")
        if fate == "amended":
            runtime.approve(run.pending[0].id, by="finance", arguments={"password": "hunter22"})
            run = runtime.resume(agent, run.run_id)
    assert run.requests[0].arguments["password"].startswith("secret:")

    with hosted(journal) as site:
        shown = [site.text("run", id=run.run_id), site.text("runs", text="clerk")]
    for command in (["show", run.run_id], ["runs", "--search", "clerk"]):
        shown.append(remit(*command, "--journal", journal).text)
    assert [("secret:" in one, "hunter2" in one) for one in shown] == [(True, False)] * 4


async def test_an_amendment_hides_only_what_replaces_a_secret():
    model = ScriptedProvider([call("sign_in", user="secret: clerk", password="hunter2")])
    agent = Agent("a", model=model, tools=[sign_in], rules=Rulebook({"sign_in": RULES["amended"]}))
    run = await (runtime := Runtime("memory:")).run(agent, "Go.")
    changes = {"user": "clerk", "password": "hunter22"}
    approval = await runtime.approve(run.pending[0].id, by="finance", arguments=changes)
    assert approval.amendment.changes == {"user": "clerk", "password": "(a secret)"}
