"""What a subcommand stores with a run, so that `remit resume` can build its agent again.

A subcommand that starts runs defines, beside `command`,

    async def build(settings: Settings, provider: Provider | None, case: str) -> Agent
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from remit import Agent, Limits, RateCard, Report, UsageError
from remit.core.errors import suggest
from remit.hosts.cli.commands import COMMANDS, load
from remit.hosts.cli.location import load_deployment
from remit.hosts.cli.model import Model
from remit.providers.wire import Wire

KEY = "remit.cli"


class Settings(Struct, frozen=True):
    command: str
    """The subcommand whose `build` makes the agent."""
    arguments: dict[str, Any]
    """That subcommand's own."""
    model: Model | None = None
    rates: str | None = None
    limits: dict[str, str] = {}
    """Those that were given, as they were typed. They are laid over the agent's."""
    deployment: str | None = None
    listed_model: str | None = None
    """In place of `model`: one that is served by an endpoint of the deployment's."""

    @classmethod
    def of(cls, run: Report) -> "Settings | None":
        """Return a run's settings, or nothing if these subcommands did not start it."""
        try:
            settings = msgspec.convert(run.metadata.get(KEY), cls)
        except msgspec.ValidationError:
            return None
        return settings if settings.command in COMMANDS else None

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {KEY: msgspec.to_builtins(self)}

    def changed(
        self,
        *,
        model: str | None,
        base_url: str | None,
        api_key_env: str | None,
        rates: str | None,
        limit: Sequence[str],
        **flags: str | None,
    ) -> tuple["Settings", Wire | None]:
        """Lay the values of `options.settings` over these. Returns the model's provider too."""
        limits = self.limits | {name: value for name, _, value in (p.partition("=") for p in limit)}
        limits |= {name: value for name, value in flags.items() if value is not None}
        card = str(Path(rates).absolute()) if rates else self.rates
        deployment = load_deployment(self.deployment)
        if "cost_usd" in limits and not (card or deployment.file.rates):
            raise UsageError("--cost-usd needs prices. Give a rate card with --rates FILE.")
        settings, listed = replace(self, rates=card, limits=limits), model or self.listed_model
        if listed and deployment.file.models and not (base_url or api_key_env):
            return replace(settings, model=None, listed_model=listed), deployment.provider(listed)
        chosen, wire = _model(self.model, model, base_url, api_key_env)
        return replace(settings, model=chosen, listed_model=None), wire

    async def agent(self, provider: Wire | None, case: str) -> Agent[Any]:
        agent: Agent[Any] = await load(self.command).build(self, provider, case)
        return agent

    def rate_card(self) -> RateCard | None:
        return RateCard.load(self.rates) if self.rates else None

    def limits_of(self, agent: Agent[Any]) -> Limits:
        """Return the agent's limits under the given ones, within the deployment's ceilings."""
        base = agent.definition.limits
        names = Limits.__struct_fields__
        for name in self.limits.keys() - names:
            raise UsageError(f'There is no limit "{name}"{suggest(name, names)}.')
        try:
            given = msgspec.convert(self.limits, Limits, strict=False)
        except msgspec.ValidationError as error:
            typed = ", ".join(f"{name}={value}" for name, value in self.limits.items())
            raise UsageError(f"These limits cannot be used ({typed}): {error}") from None
        limits = replace(base, **{name: getattr(given, name) for name in self.limits})
        deployment = load_deployment(self.deployment)
        for _, excess in deployment.excesses(limits, self.limits):
            raise UsageError(f"The limit {excess}.")
        return deployment.narrowed(limits, {*agent.definition.actions, *limits.per_action})


def _model(
    stored: Model | None, name: str | None, base_url: str | None, key_variable: str | None
) -> tuple[Model | None, Wire | None]:
    if stored is None and name is None:
        if base_url or key_variable:
            raise UsageError("--base-url and --api-key-env need --model.")
        return None, None
    if stored is None or (name and name.partition(":")[0] != stored.name.partition(":")[0]):
        return Model.choose(name or "", base_url, key_variable)
    if base_url and base_url.partition("?")[0].rstrip("/") != stored.base_url:
        return Model.choose(name or stored.name, base_url, key_variable)  # The key stays behind.
    model = replace(stored, name=name or stored.name)
    if key_variable:
        model = replace(model, key_variable=key_variable, key_check=None)
    return model, model.reopen(base_url)
