from remit import Agent, Runtime, kits, tool
from remit.checking import explain
from remit.testing import ScriptedProvider, call


def responder(script):
    site = {"release": "v2", "drained": False}

    @tool(name="metrics.inspect", effect="read")
    def metrics() -> dict:
        """Read the service's health."""
        return {"healthy": site["release"] == "v1" or site["drained"], "impact_bounded": True}

    @tool(name="logs.search", effect="read")
    def logs(text: str) -> dict:
        """Search the logs."""
        return {"cause": {"timeout": "a slow query", "blank": ""}.get(text)}

    @tool(name="release.inspect", effect="read")
    def release() -> dict:
        """Show what is deployed."""
        return {"release": site["release"]}

    @tool(name="traffic.shift")
    def shift() -> None:
        """Drain the failing region."""
        site["drained"] = True

    @tool(name="release.rollback")
    def rollback() -> None:
        """Go back to the release before."""
        site["release"] = "v1"

    @tool(name="emergency.leave")
    def leave() -> None:
        """Stand the responders down."""

    return Agent(
        "responder",
        model=ScriptedProvider(script),
        tools=[metrics, logs, release, shift, rollback, leave],
        rules=kits.rulebook("incident-response"),
        revisions=lambda ctx: {"release": site["release"], "service": str(site)},
    )


async def test_a_rollback_is_approved_and_verified_and_the_incident_is_resolved():
    look, leave = call("metrics.inspect"), call("emergency.leave")
    searches = [call("logs.search", text="timeout"), call("release.inspect")]
    agent = responder(
        [look, leave, searches, call("release.rollback"), look, leave, "Rolled back."]
    )
    async with Runtime("memory:") as runtime:
        run = await runtime.run(agent, "Checkout is failing.", case="inc-1", principal="on-call")
        assert 'The obligation "restore_service" is open.' in run.requests[1].reason
        await runtime.approve(run.pending[0].id, by="commander")
        run = await runtime.resume(agent, run.run_id)
        assert (run.status, run.awaits) == ("needs_evidence", ("rollback_complete",))
        await runtime.submit("inc-1", "rollback_complete", True, by="commander")
        run = await runtime.resume(agent, run.run_id)
    assert (run.outcome, run.output) == ("resolved", "Rolled back.")


async def test_without_a_rollback_it_resolves_by_itself_once_the_cause_is_found():
    steps = [call("traffic.shift"), call("metrics.inspect"), call("emergency.leave"), "Too soon."]
    agent = responder([*steps, call("logs.search", text="timeout"), "It was a timeout."])
    async with Runtime("memory:") as runtime:
        run = await runtime.run(agent, "Checkout is failing.", case="inc-2")
        await runtime.approve(run.pending[0].id, by="commander")
        run = await runtime.resume(agent, run.run_id)
    assert (run.outcome, run.output) == ("resolved", "It was a timeout.")


async def test_a_search_that_finds_nothing_contradicts_none_that_finds_the_cause():
    searches = [call("logs.search", text=text) for text in ("blank", "timeout", "blank", "null")]
    async with Runtime("memory:") as runtime:
        await runtime.run(responder([*searches, *["Found."] * 3]), "It is slow.", case="inc-3")
        assert (await explain(runtime.journal, "inc-3")).obligations["investigate_cause"] == ()
