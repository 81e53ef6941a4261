"""How every host words what it shows to a person."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from remit.audit import Balances
from remit.core.errors import counted
from remit.core.results import Approval, Drawing, Request
from remit.core.spans import spelt
from remit.core.usage import Totals


def duration(span: timedelta) -> str:
    """Return a length of time in the one unit that suits it."""
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return f"{int(seconds)} s"


def dollars(micro_usd: int) -> str:
    """Return the exact amount, with at least two decimal places."""
    whole, micros = divmod(micro_usd, 1_000_000)
    return f"${whole:,}.{f'{micros:06}'.rstrip('0'):0<2}"


def amount(value: Decimal, of: str | None = None) -> str:
    """Return an amount of an allowance exactly, with its unit if it counts model spend."""
    if of == "cost_usd":
        return dollars(int(value.scaleb(6)))
    return f"{value:,f} tokens" if of == "tokens" else f"{value:,f}"


def draw(one: Drawing) -> str:
    """Say what a request takes from an allowance, and what was left when it was judged."""
    left = f"{amount(one.left)} was left of {amount(one.limit)} within {spelt(one.within)}"
    return f"{amount(one.amount)}; at the time, {left}"


def drew(request: Request) -> bool:
    """Say whether a request's draws count. A refused write gives them back."""
    given_back = request.effect is not None and request.effect.status == "refused"
    return request.revalidation == "admitted" and not given_back


def overdrawn(approval: Approval) -> str:
    """Name the allowances that an approval lets its request go over, if there are any."""
    names = [f'"{one.allowance}"' for one in approval.draws if one.over]
    noun = "allowances" if names[1:] else "allowance"
    return f"the {noun} {' and '.join(names)}" if names else ""


def still_needed(approval: Approval) -> str:
    """Say which signatures an approval lacks, if it has tiers that are not met."""
    wanted = []
    for tier in approval.approvers:
        if (lacking := tier.count - len(tier.signed)) > 0:
            role = f' with the role "{tier.role}"' if tier.role else ""
            wanted.append(counted(lacking, "more approver" if tier.signed else "approver") + role)
    return ", and ".join(wanted)


def passed_over(page: Balances) -> Iterator[str]:
    """Say what a page of balances leaves out, besides damaged cases."""
    if page.forgotten:
        yield (
            f"{counted(page.forgotten, 'balance')} cannot be shown: the last case to draw was "
            "forgotten. Its draws still count."
        )
    if page.more:
        yield "Older balances are not listed. A name and a key together find any of them."


def figures(totals: Totals) -> list[str]:
    """Return the input, cached and output tokens and the cost. What is unknown is said to be."""

    def figure(name: str) -> str:
        whole, least = getattr(totals, name), getattr(totals.at_least, name)
        shown = dollars(least) if name == "cost_micro_usd" else f"{least:,}"
        return shown if whole is not None else f"at least {shown}" if least else "unknown"

    names = ("input_tokens", "cached_input_tokens", "output_tokens", "cost_micro_usd")
    return [figure(name) for name in names]
