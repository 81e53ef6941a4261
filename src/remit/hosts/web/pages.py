"""What each address shows or does. Every request has been admitted already."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from math import ceil
from typing import Any, TypeVar, get_args

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from remit import Runtime, UsageError, audit
from remit.checking.explaining import explain_folded
from remit.core.admission.evidence import currency_of
from remit.hosts.cli.invocation import Invocation
from remit.hosts.web import attachments, charts, deciding, forms, rendering
from remit.hosts.web.access import Access
from remit.hosts.web.cards import Card, card_of, judged
from remit.hosts.web.cases import Case, Cases
from remit.hosts.web.deciding import VERDICTS
from remit.hosts.web.forms import MAX_REASON_CHARS
from remit.hosts.web.inbox import Inbox
from remit.hosts.web.runs import PAGE_RUNS, RunLists
from remit.hosts.web.timeline import timeline
from remit.hosts.web.waits import Kind, Wait
from remit.ports import Clock

T = TypeVar("T")

PAGE_ROWS = 100
AGEING_SECONDS = 30
"""How often an open page is made again with no news, since ages grow and evidence lapses."""
_VERSION = ContextVar("version", default="")
"""How things stood before the request's page was begun."""


class Pages:
    def __init__(self, cli: Invocation, runtime: Runtime, access: Access, clock: Clock) -> None:
        self._runtime, self._journal, self._access = runtime, runtime.journal, access
        self._now = clock.now
        self._cases = Cases(self._journal)
        self.inbox = Inbox(self._journal, self._cases, clock)
        self._run_lists = RunLists(self._journal, self._cases, clock)
        self._templates = rendering.templates(cli, access.base, clock)
        self._deciding = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        base = self._access.base
        return [
            web.get(f"{base}/", self._inbox),
            web.get(f"{base}/runs", self._runs),
            web.get(f"{base}/allowances", self._allowances),
            web.get(f"{base}/halts", self._halts),
            web.get(f"{base}/halt", self._halt),
            web.get(f"{base}/run", self._run),
            web.get(f"{base}/attachment", self._attachment),
            web.get(f"{base}/case", self._case),
            web.get(f"{base}/{{kind:{'|'.join(get_args(Kind))}}}", self._wait),
            web.post(f"{base}/{{kind:{'|'.join(VERDICTS)}}}", self._decide),
        ]

    async def unless_seen(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Serve a request, or tell an open page that it has nothing to update."""
        if request.method != "POST" and "filename" not in request.match_info:
            await self.inbox.catch_up()
            version = f"{self.inbox.version}.{self._now().timestamp() // AGEING_SECONDS:.0f}"
            if request.query.get("seen") == version:
                return web.Response(status=204)
            _VERSION.set(version)
        return await handler(request)

    async def render(
        self, request: web.Request, template: str, status: int = 200, **values: Any
    ) -> web.Response:
        person = self._access.admit(request)
        # The feed does not tell of a live run's steps, so its pages are made anew each time.
        live = "case" in values and values["case"].live
        values |= {
            "person": person,
            "seal": self._access.seal(person.name),
            "now": self._now(),
            "version": "" if live or status != 200 else _VERSION.get(),
            "halts": {} if status == 503 else {one.id: one for one in await self._runtime.halts()},
        }
        page = self._templates.get_template(f"{template}.html")
        body = await asyncio.to_thread(lambda: page.render(values).encode(errors="replace"))
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")

    async def _inbox(self, request: web.Request) -> web.Response:
        page = await self.inbox.page(_after(cursor := request.query.get("after")))
        now, later = self._now(), None
        shown = (card_of(page.cases[one.case_id], one.kind, one.id, now) for one in page.waits)
        cards = [await judged(self._journal, card, now) for card in shown]
        if page.more:
            last = page.waits[-1]
            later = self._link(after=msgspec.json.encode([last.since, last.kind, last.id]).decode())
        return await self.render(
            request, "inbox", page=page, cards=cards, after=cursor, later=later
        )

    async def _wait(self, request: web.Request) -> web.Response:
        template, card = "brief" if "brief" in request.query else "wait", await self._card(request)
        return await self.render(request, template, card=card, case=card.case)

    async def _card(self, request: web.Request) -> Card:
        kind, name = request.match_info["kind"], request.query.get("id", "")
        if kind == "damage":
            case = await self._cases.load(name)
        else:
            case = await self._cases.holding("run" if kind == "evidence" else kind, name)
        now = self._now()
        return await judged(self._journal, card_of(case, kind, name, now), now)

    async def _decide(self, request: web.Request) -> web.Response:
        kind, form = request.match_info["kind"], await forms.read(request)
        name, person = request.query.get("id", ""), self._access.admit(request)
        self._access.check_seal(form.typed.get("seal", ""), person.name)
        if form.verdict not in VERDICTS[kind] or len(form.reason) > MAX_REASON_CHARS:
            raise web.HTTPBadRequest(
                text=f"Give a verdict, and a reason of at most {MAX_REASON_CHARS:,} characters."
            )
        try:
            if kind == "halts":
                await deciding.halt(self._runtime, form, person)
            elif kind == "halt":
                await self._runtime.lift(name, by=person.name, reason=form.reason)
            elif kind == "run":
                await deciding.cancel(self._runtime, name)
            else:
                async with self._deciding:
                    await deciding.answer(self._runtime, await self._card(request), form, person)
        except UsageError as error:
            told = {"problem": f"Nothing was recorded. {error}", "draft": form.reason}
            if kind in get_args(Kind):
                return await self.render(
                    request, "wait", 409, card=await self._card(request), **told
                )
            return await self.render(request, "problem", 409, **told)
        if "in-place" in form.typed:  # A script could not tell our redirect from a sign-in's.
            return web.Response(status=204)
        raise web.HTTPSeeOther(self._link(kind, id=name))

    async def _halts(self, request: web.Request) -> web.Response:
        return await self.render(request, "halts")

    async def _halt(self, request: web.Request) -> web.Response:
        case = await self._cases.halt(request.query.get("id", ""))
        if case.state.halt is None:
            return await self._unreadable(request, case)
        return await self.render(request, "halt", case=case)

    async def _attachment(self, request: web.Request) -> web.Response:
        case = await self._cases.holding("run", run_id := request.query.get("run", ""))
        return attachments.response_for(case.state.runs.get(run_id), request.query)

    async def _run(self, request: web.Request) -> web.Response:
        case = await self._cases.holding("run", run_id := request.query.get("id", ""))
        if run_id not in case.state.runs:
            return await self._unreadable(request, case)
        now = self._now()
        run, moments = await asyncio.to_thread(
            lambda: (case.report(run_id, now), timeline(case, run_id, now))
        )
        if whole := request.query.get("whole"):
            for place, moment in enumerate(moments):
                if moment.id == whole:
                    shown: dict[str, Any] = {"moment": moment, "page": place // PAGE_ROWS + 1}
                    return await self.render(request, "moment", run=run, case=case, **shown)
            raise UsageError(f'The run "{run_id}" has no entry "{whole}".')
        groups = await asyncio.to_thread(charts.step_groups, run.usage.steps)
        return await self.render(
            request,
            "run",
            run=run,
            case=case,
            fault=await self._cases.fault(case),
            groups=groups,
            charts=charts.step_charts(groups),
            **_paged(request, moments),
        )

    async def _case(self, request: web.Request) -> web.Response:
        case = await self._cases.load(request.query.get("id", ""))
        state, now = case.state, self._now()
        if state.halt:
            raise web.HTTPSeeOther(self._link("halt", id=state.halt.id))
        if (run := state.runs.get(request.query.get("run", ""), state.latest)) is None:
            return await self._unreadable(request, case)
        halts = await self._runtime.halts()
        seen = await explain_folded(self._journal, state, case.live, halts, run, now)
        every = (
            one for about, each in state.facts.evidence.items() if about[2] is None for one in each
        )
        paged = _paged(request, sorted(every, key=lambda one: -one.moment))
        return await self.render(
            request,
            "case",
            case=case,
            seen=seen,
            viewpoints={one.agent: one.run_id for one in state.runs.values()},
            currencies=[currency_of(state, one, now) for one in paged["rows"]],
            fault=(fault := await self._cases.fault(case)),
            runs=await self._run_lists.of_case(case, fault),
            size=PAGE_RUNS,
            whole=request.query.get("whole"),
            **paged,
        )

    async def _unreadable(self, request: web.Request, case: Case) -> web.Response:
        fault = await self._cases.fault(case)
        return await self.render(request, "unreadable", case=case, fault=fault)

    async def _runs(self, request: web.Request) -> web.Response:
        return await self.render(request, **await self._run_lists.page(request))

    async def _allowances(self, request: web.Request) -> web.Response:
        filters = {name: request.query[name] for name in ("name", "key") if request.query.get(name)}
        page = await audit.allowances(self._journal, **filters, limit=PAGE_ROWS, now=self._now())
        return await self.render(request, "allowances", page=page, filters=filters)

    def _link(self, page: str = "", /, **query: object) -> str:
        return rendering.link(self._access.base, page, **query)


def _after(cursor: str | None) -> Wait | None:
    if not cursor:
        return None
    try:
        since, kind, name = msgspec.json.decode(cursor, type=tuple[datetime, Kind, str])
        # Its case is the last in order, so that the wait itself is not after it.
        return Wait(since.astimezone(UTC), kind, name, "\U0010ffff")
    except (ValueError, OverflowError):
        raise web.HTTPBadRequest(text="That is no page of the inbox.") from None


def _paged(request: web.Request, rows: Sequence[T]) -> dict[str, Any]:
    pages, given = max(ceil(len(rows) / PAGE_ROWS), 1), request.query.get("page", "1")
    if not (given.isdecimal() and 1 <= (page := int(given)) <= pages):
        raise UsageError(f'There is no page "{given}". The last is {pages}.')
    return {"rows": rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS], "page": page, "pages": pages}
