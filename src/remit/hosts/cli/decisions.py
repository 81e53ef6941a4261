"""What is said to someone who has signed, amended or denied a request."""

from collections.abc import Iterator

from remit import Approval, Runtime
from remit.core.rules.facts import same_person
from remit.hosts.cli import stops, views
from remit.hosts.cli.channel import Line
from remit.hosts.cli.invocation import Invocation
from remit.hosts.cli.outlook import Asked, outlook_of
from remit.hosts.cli.reply import Reply
from remit.hosts.display import overdrawn, still_needed


async def reply(cli: Invocation, runtime: Runtime, approval: Approval, by: str) -> Reply:
    """Say what the decision of `by` has come to, and what is left to do."""
    now = await outlook_of(runtime, await runtime.show(approval.run_id))
    asked = next(one for one in now.asked if one.approval.id == approval.id)
    lines = [*_verdict(asked, by), *views.refusals(now.refusals), *views.halts(now.halts)]
    lines += stops.elsewhere(now.case, now.run)
    data = {
        "approval": asked.approval,
        "stage": asked.stage,
        "halts": now.halts,
        "refusals": now.refusals,
    }
    return Reply(data, lines, (), stops.steps(cli, now.run, now.activity))


def _verdict(asked: Asked, by: str) -> Iterator[Line]:
    one = asked.approval
    what = f"{one.action} {views.exact(one.arguments)}"
    if one.approved is False:
        deniers = dict.fromkeys(made.by for made in one.decisions if not made.approved)
        yield [("Denied", "red"), f" by {' and '.join(deniers)}: {what}"]
    elif one.amendment and not one.amendment.refused and same_person(one.amendment.by, by):
        amended = views.exact(one.arguments | one.amendment.changes)
        yield [("Amended", "yellow"), f" by {one.amendment.by}: {one.action} {amended}"]
        yield ["Its run judges that as a new request. If that is refused, the original waits on."]
    else:
        over = f", going over {names}" if (names := overdrawn(one)) else ""
        word = ("Approved", "green") if one.approved else ("Signed", "yellow")
        yield [word, f" by {views.signers(one)}: {what}{over}"]
        if not one.approved:
            yield [f"It is not approved yet. It needs {still_needed(one)}."]
