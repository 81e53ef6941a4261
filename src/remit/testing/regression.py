"""A recorded run as a test of today's agent."""

import os
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import Any, get_args

from msgspec import Struct

from remit.agent import Agent
from remit.audit.cases import contents
from remit.audit.exports import exported
from remit.checking.playback.playing import play
from remit.checking.playback.recording import Aspect, Recording
from remit.core.errors import UsageError
from remit.core.journal.fold import fold
from remit.core.journal.index import key
from remit.journals import open_journal
from remit.ports import Entry, Journal
from remit.text.escapes import visible

_TITLES: dict[Aspect, str] = {
    "instructions": "the instructions differ",
    "tools": "the tools differ",
    "arguments": "the arguments differ",
    "decision": "the decision differs",
    "told": "what the model is told differs",
    "ending": "the ending differs",
}
_SHOWN_CHARS = 400


class RegressionReport(Struct, frozen=True, kw_only=True):
    """The result of `regression_test`. It is truthy only if nothing differs."""

    run_id: str
    """The run, or child run, that differs. If none does, the last run that was played."""
    differs: Aspect | None = None
    """The kind of difference, or `None` if there is none."""
    step: int = 0
    about: str = ""
    was: str | None = None
    """What the recording has at that point, or `None` if it has no such thing."""
    now: str | None = None
    """What the agent does now, or `None` if it does no such thing."""
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.differs is None

    def __repr__(self) -> str:
        """This is what a failed `assert` shows."""
        if self.differs is None:
            return "Nothing differs."
        pairs = zip(self.was or "", self.now or "", strict=False)
        alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        start = max(0, alike - _SHOWN_CHARS // 2)
        was, now = (
            "nothing" if text is None else text[start : start + _SHOWN_CHARS]
            for text in (self.was, self.now)
        )
        title = f"{self.run_id}, step {self.step}: {_TITLES[self.differs]}, for {self.about}."
        return visible("\n  ".join([title, f"was: {was}", f"now: {now}", *self.notes]))


async def regression_test(
    agent: Agent[Any],
    source: Journal | str | os.PathLike[str],
    run_id: str | None = None,
    *,
    deps: object = None,
    ignore: Collection[Aspect] = (),
) -> RegressionReport:
    """Play a recorded run against the agent as it is now, and report the first difference.

    No model or tool is called. Their answers come from the recording.

    Args:
        source: A journal, its path or URL, or the path of an export.
        run_id: The run to play. The default is every run that an agent of this name started.
        deps: The `deps` for the agent's `instructions` and `validate` functions, which really run.
        ignore: The kinds of difference to ignore.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"The first argument must be an Agent, not a {type(agent).__name__}.")
    if isinstance(ignore, str) or not set(ignore) <= set(get_args(Aspect)):
        raise UsageError(f"ignore= takes a list of some of {get_args(Aspect)}, not {ignore!r}.")
    report, erased = None, False
    async with aclosing(_cases(source, run_id)) as cases:
        async for entries in cases:
            starts = [e for e in entries if e.kind == "Started" and run_id in (None, e.run_id)]
            erased = erased or any(entry.body is None for entry in starts)
            for name in _playable(agent, entries, run_id) if starts else ():
                report = RegressionReport(run_id=name)
                if found := await play(agent.definition, Recording(entries, name), deps, ignore):
                    place = found.place
                    return RegressionReport(
                        run_id=place.run_id,
                        differs=place.aspect,
                        step=place.step,
                        about=place.about,
                        was=found.was,
                        now=found.now,
                        notes=found.notes,
                    )
    if report is not None:
        return report
    which = f'run "{run_id}"' if run_id else f'run of the agent "{agent.name}"'
    if erased:
        raise UsageError(
            f"No {which} can be played, because its case was forgotten and its content erased. "
            "Use another run."
        )
    raise UsageError(f"The recording has no {which}. Check the name and the source.")


def _playable(agent: Agent[Any], entries: Sequence[Entry], run_id: str | None) -> list[str]:
    names = []
    for run in fold(entries).runs.values():
        if run.ancestors:
            problem = f"is a child. Play its root, {run.root.run_id}"
        elif run.started.agent != agent.name:
            problem = f'is of the agent "{run.started.agent}", not "{agent.name}"'
        elif run.only_authorizes:
            problem = "was only authorized, and another loop performed it. Use `remit replay`"
        elif not run.labels:
            problem = "took no step, so there is nothing to play"
        else:
            names += [run.run_id] if run_id in (None, run.run_id) else []
            continue
        if run.run_id == run_id:
            raise UsageError(f'The run "{run_id}" {problem}.')
    return names


async def _cases(
    source: Journal | str | os.PathLike[str], run_id: str | None
) -> AsyncGenerator[Sequence[Entry], None]:
    named = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike) and _is_export(source):
        async for entries in exported(source):
            yield entries
        return
    journal = (
        open_journal(source, create=False) if isinstance(source, str | os.PathLike) else source
    )
    try:
        case_id = await journal.find(key("run", run_id)) if run_id else None
        if case_id or not run_id:
            async for _, entries in contents(journal, case_id):
                yield entries
    finally:
        if named:
            await journal.aclose()


def _is_export(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read(1) == b"{"
    except OSError:
        return False
