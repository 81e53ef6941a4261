"""`remit ui` in a process of its own, and a client that acts as a browser without scripts."""

import asyncio
import html
import os
import re
import secrets
import socket
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx

from remit import Runtime
from remit.hosts.cli.invocation import Invocation
from remit.hosts.web import Access, serve
from remit.system import WINDOWS

PROGRAM = [sys.executable, "-m", "remit"]


class Site:
    def __init__(self, journal, url, client, clock=None):
        self.journal, self.url, self.client = journal, url, client
        self.runtime, self.clock = Runtime(journal, clock=clock), clock
        self.origin, _, self.token = url.partition("/?token=")
        self.base = str(client.get(url).url) if self.token else url

    def address(self, page="", /, **query):
        return f"{self.base}{page}?{urlencode(query)}".removesuffix("?")

    def get(self, page="", /, **query):
        return self.client.get(self.address(page, **query))

    def text(self, page="", /, **query):
        response = self.get(page, **query)
        assert response.status_code == 200, response.text
        return words(response)

    def seal(self):
        return re.search(r'name="seal" value="(\w+)"', self.get().text)[1]

    def post(self, kind, name, *, headers=None, **form):
        return self.client.post(self.address(kind, id=name), data=form, headers=headers)

    def follow(self, response, label):
        """Return the page behind a link, or nothing if there is no such link."""
        link = re.search(rf'href="([^"]*)"[^>]*>{label}', response.text)
        return link and self.client.get(self.origin + html.unescape(link[1]))


def words(response):
    text = re.sub(r"<[^>]*>", " ", re.sub(r"</?(bdi|mark)[^>]*>", "", response.text))
    return " ".join(html.unescape(text).split())


@contextmanager
def served(journal, *flags, **variables):
    """It must stop cleanly, having logged no fault and no token."""
    command = [*PROGRAM, "ui", "--journal", str(journal), "--port", "0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | {"LOGNAME": "finance"} | variables
    with subprocess.Popen(command, env=env, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url
        finally:
            process.terminate()
            out, err = process.communicate()
    assert (process.returncode, out) == (1 if WINDOWS else 0, ""), err  # There, it was killed.
    assert not re.search("Traceback|Warning", err), err
    assert "token" not in err.replace(str(journal), "")


@contextmanager
def opened(journal, *flags, **variables):
    with served(journal, *flags, **variables) as url, client() as one:
        yield Site(journal, url, one)


@contextmanager
def hosted(journal, clock=None, by="finance", roles=(), port=0, works_for=()):
    """The pages on a thread, which starts far sooner than the process that `opened` gives."""
    cli, done = Invocation(str(journal), None, as_json=False), Future()
    cli.works_for = works_for
    access = Access(secrets.token_urlsafe(32), by=by, user_header=None, url=None, roles=roles)

    async def host(listener):
        runtime = Runtime(journal, clock=clock)
        async with runtime, serve(cli, runtime, access, listener, clock):
            await asyncio.wrap_future(done)

    with socket.create_server(("127.0.0.1", port)) as listener, ThreadPoolExecutor(1) as thread:
        url = access.address(listener.getsockname()[1])
        hosting = thread.submit(asyncio.run, host(listener))
        try:
            with client() as browser:
                yield Site(journal, url, browser, clock)
        finally:
            done.set_result(None)
    hosting.result()


def client(**options):
    return httpx.Client(follow_redirects=True, trust_env=False, timeout=120, **options)
