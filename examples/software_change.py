"""A bug fix from failing test to merge, with the host's own proposer, authority and clock.

It needs git, and no model, key or network.
"""

import asyncio
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from remit import Runtime, UsageError
from remit.kits.software_change import SandboxRunner, preflight, software_change
from remit.ports import ArgumentRequest, Ask, Deny, Question, Selection, Step, Turn
from remit.proposers import Selecting
from remit.sandboxes import Unconfined

PLAN = [
    "tests.write",
    "tests.run",
    "source.edit",
    "repository.merge",
    "tests.run",
    "repository.merge",
]
ARGUMENTS = {
    "tests.write": {"path": "tests/add.sh", "content": '. ./calc.sh; test "$(add 2 3)" = 5\n'},
    "source.edit": {"path": "calc.sh", "old": "$1 - $2", "new": "$1 + $2", "message": "Fix add"},
}
TEST_COMMAND = "sh tests/add.sh"


class Selector:
    """Follows the plan, whose first merge comes too early. A real one might ask `step.model`."""

    def select(self, step: Step) -> Selection | Turn:
        return Selection(PLAN[step.number - 1]) if step.number <= len(PLAN) else Turn("add adds.")


class Generator:
    def generate(self, request: ArgumentRequest) -> dict[str, str]:
        return ARGUMENTS.get(request.action.name, {})


class Clock:
    def now(self) -> datetime:
        return datetime(2030, 1, 1, tzinfo=UTC)


def authority(question: Question) -> Ask | Deny:
    if question.commission.principal == "developer":
        return Ask("A maintainer approves every merge.")
    return Deny("only developers may merge")


async def main(workspace: Path) -> None:
    runner = SandboxRunner()
    try:
        await preflight(workspace, TEST_COMMAND, runner=runner)
    except UsageError as error:
        # Only because every line that these tests run is in this file.
        print(f"Running unconfined. {error}")
        runner = SandboxRunner(Unconfined())
    proposer = Selecting(Selector(), Generator())
    agent = software_change(workspace, TEST_COMMAND, proposer=proposer, runner=runner)

    async with Runtime(journal="memory:", authority=authority, clock=Clock()) as runtime:
        inputs = {"kind": "bugfix", "risk": "low"}
        run = await runtime.run(agent, "add subtracts.", principal="developer", inputs=inputs)
        for request in run.requests:
            print(f"{request.action}: {request.revalidation} {request.reason}".strip())
        print(f"\n{run.pending[0].preview}")

        await runtime.approve(run.pending[0].id, by="maintainer")
        run = await runtime.resume(agent, run.run_id)
    print(f"{run.status}: {run.outcome}. {run.output}")
    print((workspace / "calc.sh").read_text(), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "calc.sh").write_text("add() { echo $(($1 - $2)); }\n")
        git = "git -c user.name=example -c user.email=example@localhost -c commit.gpgSign=false"
        for command in ("init -q -b main", "add calc.sh", "commit -q -m Start"):
            subprocess.run([*git.split(), *command.split()], cwd=folder, check=True)
        asyncio.run(main(Path(folder)))
