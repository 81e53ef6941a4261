"""`remit ui`."""

import asyncio
import ipaddress
import os
import secrets
import socket

import click

from remit import UsageError
from remit.hosts.cli import options
from remit.hosts.cli.invocation import Invocation, subcommand
from remit.hosts.cli.reply import OK, Reply, deliver

TOKEN = "REMIT_UI_TOKEN"
LOOPBACK = "127.0.0.1"


@subcommand
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=7364,
    help="0 picks a free one (7364).",
)
@click.option("--host", metavar="ADDRESS", default=LOOPBACK, help=f"Where to listen ({LOOPBACK}).")
@click.option("--url", metavar="URL", help="Where people reach it, if at another address.")
@click.option("--by", metavar="NAME", help="Who decides (your login name).")
@click.option(
    "--user-header",
    metavar="NAME",
    help=f"Take names from a sign-in proxy, which proves itself with {TOKEN}.",
)
async def command(
    cli: Invocation, port: int, host: str, url: str | None, by: str | None, user_header: str | None
) -> Reply:
    """It prints the address to open, with a token that is new each time unless REMIT_UI_TOKEN gives
    one. It performs nothing itself: an approved run goes on when it is resumed. Ctrl-C stops it.
    """
    from remit.hosts.web import Access, serve

    token = os.environ.get(TOKEN)
    if user_header is not None and (not token or not url or by is not None):
        raise UsageError(
            f"--user-header needs --url, the proxy's address, and {TOKEN}, which the proxy sends. "
            "It takes no --by."
        )
    if host != LOOPBACK and url is None:
        raise UsageError("With --host, give --url too: the address that people will open.")
    if by is None and user_header is None:
        by = options.login()
    access = Access(
        token or secrets.token_urlsafe(32), by=by or "", user_header=user_header, url=url
    )
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            cli.note(f"Traffic to {host} is not encrypted. Use a network that you trust.")
        opening = cli.runtime(create=_may_create(cli))
        async with opening as runtime, serve(cli, runtime, access, listener):
            stop = asyncio.Event()
            cli.on_interrupt = stop.set
            opened = access.address(port)
            remark = f"Serving {cli.location.name} on port {port}. Ctrl-C stops it."
            deliver(Reply({"url": opened}, [[opened]], [[remark]]), as_json=cli.as_json)
            await stop.wait()
    raise click.exceptions.Exit(OK)  # Its one reply has been delivered.


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {error}. Try another --port, or 0 for any."
        ) from None


def _may_create(cli: Invocation) -> bool:
    """The pages may start before the first run does, but a mistyped path must not go unnoticed."""
    try:
        cli.location.open(create=False)
    except UsageError:
        cli.location.open(create=True)
        cli.note(f"There was no journal at {cli.location.name}, so this starts an empty one.")
        return True
    return cli.location.is_default
