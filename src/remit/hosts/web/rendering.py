"""The templates, and all that they may call."""

from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from remit.core.admission.earlier import arguments_of
from remit.core.admission.evidence import awaited_by
from remit.core.admission.states import activity_of, request_stage, write_in_doubt
from remit.core.errors import counted
from remit.core.journal.endings import reason_for
from remit.core.rules import explanation, scopes
from remit.core.spans import spelt
from remit.hosts import display
from remit.hosts.cli.invocation import Invocation
from remit.hosts.cli.stops import spent_allowance
from remit.hosts.display import duration
from remit.hosts.web import cards, forms, frontier, markup
from remit.hosts.web.attachments import is_picture
from remit.hosts.web.continuation import continuation
from remit.ports import Clock


def link(base: str, page: str = "", /, **query: object) -> str:
    """Ids go in the query, where a slash or a dot means nothing to a browser or a proxy."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{base}/{page}?{given}".removesuffix("?")


def relative(time: datetime, now: datetime) -> str:
    span = time - now
    return f"in {duration(span)}" if span.total_seconds() > 0 else f"{duration(-span)} ago"


def templates(cli: Invocation, base: str, clock: Clock) -> Environment:
    """Compile every template now, so that no page waits for that."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=markup.plain,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["picture"] = is_picture
    environment.filters |= {
        "name": markup.name,
        "exact": markup.exact,
        "relative": lambda time: relative(time, clock.now()),
        "utc": lambda time, form="%Y-%m-%d %H:%M:%S UTC": f"{time.astimezone(UTC):{form}}",
        "short": explanation.short,
        "figures": display.figures,
        "amount": display.amount,
        "draw": display.draw,
        "spelt": spelt,
        "counted": counted,
    }
    environment.globals |= {
        "link": partial(link, base),
        "continuation": partial(continuation, cli),
        "activity_of": activity_of,
        "approval_word": cards.approval_word,
        "reason_for": reason_for,
        "request_stage": request_stage,
        "arguments_of": arguments_of,
        "awaited_by": awaited_by,
        "write_in_doubt": write_in_doubt,
        "boxes": forms.boxes,
        "spenders": frontier.spenders,
        "drew": display.drew,
        "overdrawn": display.overdrawn,
        "passed_over": display.passed_over,
        "scope_in_words": scopes.in_words,
        "spent_allowance": spent_allowance,
        "Excerpt": markup.Excerpt,
        "MAX_REASON_CHARS": forms.MAX_REASON_CHARS,
    }
    for name in environment.list_templates():
        environment.get_template(name)
    return environment
