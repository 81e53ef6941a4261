import asyncio
import secrets
import socket
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from remit.hosts.cli.invocation import Invocation
from remit.hosts.web import Access, serve
from tests.hosts.web.site import Site, client
from tests.shop import Shop


@pytest.fixture
def site(tmp_path, capsys):
    """The pages on a thread, which starts far sooner than the process that `opened` gives."""
    journal, done = tmp_path / "remit.db", Future()
    cli = Invocation(str(journal), None, as_json=False)
    access = Access(secrets.token_urlsafe(32), by="finance", user_header=None, url=None)

    async def host(listener):
        async with cli.runtime(create=True) as runtime, serve(cli, runtime, access, listener):
            await asyncio.wrap_future(done)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        url = access.address(listener.getsockname()[1])
        hosting = thread.submit(asyncio.run, host(listener))
        try:
            with client() as browser:
                yield Site(journal, url, browser)
        finally:
            done.set_result(None)
    hosting.result()
    assert "Traceback" not in capsys.readouterr().err


@pytest.fixture
def shop():
    return Shop()
