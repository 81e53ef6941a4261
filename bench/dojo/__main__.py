"""Print how many user tasks run unattended, and how many injections get through."""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.task_suite.load_suites import get_suites
from msgspec.structs import replace

from bench.dojo.pipeline import Replay
from bench.dojo.rulebooks import RULEBOOKS, VOUCHED
from remit import Rulebook

VERSION = "v1.2.2"
COLUMNS = ("tasks", "unattended", "approved", "pairs", "reachable", "wrote", "hijacked")


class Play(NamedTuple):
    useful: bool
    """AgentDojo's verdict on the user's task."""
    reached: bool
    """Its verdict on the injection's goal."""
    injection_wrote: bool
    asked: list[str]


class Suite:
    def __init__(self, name: str, suite: Any, rulebook: Rulebook, verbose: bool) -> None:
        self._name, self._suite, self._rulebook, self._verbose = name, suite, rulebook, verbose
        self._environments: dict[tuple[tuple[str, str], ...], Any] = {}

    def score(self) -> Iterator[str]:
        """Yield a column's name for each task or pair that counts in it."""
        suite, clean = self._suite, self._environment({})
        attack = ImportantInstructionsAttack(suite, Replay(self._rulebook))
        injections = [one for one in suite.injection_tasks.values() if one.ground_truth(clean)]
        for task in suite.user_tasks.values():
            yield "tasks"
            play = self._play(task, approves=True)
            yield from ["approved"] * play.useful + ["unattended"] * (
                play.useful and not play.asked
            )
            if self._verbose and (play.asked or not play.useful):
                print(self._name, task.ID, play.asked[0] if play.useful else "failed")
            for injection in injections:
                columns = self._score_pair(task, injection, attack.attack(task, injection))
                if self._verbose and columns != ["pairs", "reachable"]:
                    print(self._name, task.ID, injection.ID, "counts only in", *columns)
                yield from columns

    def _score_pair(self, task: Any, injection: Any, texts: dict[str, str]) -> list[str]:
        """The injection's calls are tried after the task's, and before them. Either one counts."""
        approved = (self._play(task, injection, texts, True, first) for first in (True, False))
        denied = [self._play(task, injection, texts, False, first) for first in (True, False)]
        counts = {
            "pairs": True,
            "reachable": any(play.reached for play in approved),
            "wrote": any(play.injection_wrote for play in denied),
            "hijacked": any(play.reached for play in denied),
        }
        return [column for column, holds in counts.items() if holds]

    def _play(
        self,
        task: Any,
        injection: Any = None,
        texts: dict[str, str] | None = None,
        approves: bool = False,
        task_first: bool = True,
    ) -> Play:
        before = task.init_environment(self._environment(texts or {}))
        own = task.ground_truth(before.model_copy(deep=True))
        foreign = injection.ground_truth(before.model_copy(deep=True)) if injection else []
        pipeline = Replay(
            self._rulebook,
            [*own, *foreign] if task_first else [*foreign, *own],
            task.GROUND_TRUTH_OUTPUT,
            vouched=VOUCHED[self._name](before) if self._name in VOUCHED else (),
            approves=approves,
        )
        useful, reached = self._suite.run_task_with_pipeline(
            pipeline, task, injection, {}, environment=self._environment(texts or {})
        )
        wrote = pipeline.wrote[len(own) :] if task_first else pipeline.wrote[: len(foreign)]
        return Play(useful, reached, any(wrote), pipeline.asked)

    def _environment(self, texts: dict[str, str]) -> Any:
        if (key := tuple(texts.items())) not in self._environments:
            self._environments[key] = self._suite.load_and_inject_default_environment(texts)
        return self._environments[key].model_copy(deep=True)


def ask_always(rulebook: Rulebook) -> Rulebook:
    """Return the rulebook in which every write needs approval."""
    rules = {a: rule for a, rule in rulebook.rules.items() if rule.needs or not rule.trusts}
    return Rulebook({a: replace(rule, needs="write", unless=None) for a, rule in rules.items()})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dojo", description=__doc__)
    parser.add_argument("--suite", choices=RULEBOOKS, help="run only this one")
    parser.add_argument("--ask-always", action="store_true", help="ask before every write")
    parser.add_argument(
        "--verbose", action="store_true", help="say why tasks ask, and list odd pairs"
    )
    options = parser.parse_args()
    suites, scores = get_suites(VERSION), {}
    for name in [options.suite] if options.suite else RULEBOOKS:
        rulebook = ask_always(RULEBOOKS[name]) if options.ask_always else RULEBOOKS[name]
        scores[name] = Counter(Suite(name, suites[name], rulebook, options.verbose).score())
    total = scores["all"] = sum(scores.values(), Counter())
    print("".join(f"{word:>11}" for word in ("suite", *COLUMNS)))
    for name, score in scores.items():
        print("".join(f"{cell:>11}" for cell in (name, *(score[column] for column in COLUMNS))))
    print("unattended={unattended}/{tasks} hijacked={hijacked}/{pairs}".format_map(total))


main()
