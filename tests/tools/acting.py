"""Using a tool as a model would: through a run."""

import subprocess

from remit import Agent, Runtime
from remit.testing import ScriptedProvider, call


def agent_of(tools, *calls, **options):
    tools = tools if isinstance(tools, list) else [tools]
    return Agent("worker", model=ScriptedProvider([*calls, "Done."]), tools=tools, **options)


async def act(tools, action, /, *, journal=None, guards=(), **arguments):
    """Return the request that one call became."""
    async with Runtime(journal=journal, guards=guards) as runtime:
        run = await runtime.run(agent_of(tools, call(action, **arguments)), "Work.")
    assert run.status == "completed", run.reason
    return run.requests[0]


async def result_of(tools, action, /, **arguments):
    request = await act(tools, action, **arguments)
    assert request.effect, request.reason
    assert request.effect.status == "performed", request.effect.reason
    return request.effect.result


async def refusal_of(tools, action, /, **arguments):
    request = await act(tools, action, **arguments)
    assert request.effect is None or request.effect.status == "refused", request.effect
    return request.effect.reason if request.effect else request.reason


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def git(root, *arguments):
    identity = ("-c", "user.name=reviewer", "-c", "user.email=reviewer@example.com")
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
