"""The HTTP exchange that every wire shares."""

import asyncio
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from yarl import URL

from remit import http
from remit.ports.resources import Resources
from remit.providers.endpoint import Endpoint
from remit.providers.faults import MAX_ERROR_BYTES, WireFault, read_fault

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_SHORT_BODY_SECONDS = 2


class Exchange:
    """Posts to one endpoint, and reads what goes wrong as a `WireFault`."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext | None) -> None:
        """Load aiohttp, the proxy variables and the trusted certificates, which blocks."""
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        self._route = http.Route(endpoint.scheme, endpoint.find_proxy(), tls)
        self._hangs_up = False
        """Whether the server closes, after each stream, a connection that it promised to keep.

        A request that meets that cannot be told from one that was read, so none is sent on it.
        """

    async def post(
        self, resources: Resources, headers: Mapping[str, str], body: bytes, url: str = ""
    ) -> "ClientResponse | tuple[WireFault, bool]":
        """Return a successful response, or the fault and whether the call may have been billed."""
        if self._hangs_up:
            headers = {**headers, "connection": "close"}
        address = URL(url, encoded=True) if url else self._url  # A signature covers its spelling.
        response = await self._route.send(resources, "POST", address, headers, body)
        if isinstance(response, http.NoReply):
            if response.proxy_status:
                return WireFault(
                    response.message, read_fault(b"", response.proxy_status).kind
                ), False
            if response.lasting:
                return WireFault(response.message, "rejected"), False
            return WireFault(response.message), response.sent
        if response.headers.get("Server") == "llama.cpp":
            self._hangs_up = True
            if response.connection and response.connection.protocol is not None:
                response.connection.protocol.force_close()
        if response.status < 300:
            return response
        try:
            fault = await self._refusal(response)
            return fault, fault.generated
        finally:
            response.release()

    async def get(self, resources: Resources, headers: Mapping[str, str], path: str) -> bytes:
        """Return the short body at one of the server's own paths, or nothing if that fails."""
        url = URL(self._endpoint.url_of(path))
        with suppress(TimeoutError):
            async with asyncio.timeout(http.CONNECT_SECONDS):
                response = await self._route.send(resources, "GET", url, headers, None)
                if not isinstance(response, http.NoReply):
                    async with response:
                        return await self._short_body(response)
        return b""

    async def _short_body(self, response: "ClientResponse") -> bytes:
        body = bytearray()
        deadline = asyncio.get_running_loop().time() + _SHORT_BODY_SECONDS
        while len(body) < MAX_ERROR_BYTES and (block := await self.read(response, deadline)):
            body += block
        return bytes(body[:MAX_ERROR_BYTES])

    async def _refusal(self, response: "ClientResponse") -> WireFault:
        fault = read_fault(await self._short_body(response), response.status, response.headers)
        message = f"HTTP {response.status}"
        if response.status < 400:
            message += " (redirects are not followed; set base_url to the final address)"
        elif response.status in (401, 403) and not self._endpoint.has_key:
            message += " (no key was sent to this address; pass api_key=)"
        return replace(fault, message=f"{message}: {fault.message}".rstrip(": "))

    async def read(self, response: "ClientResponse", deadline: float | None) -> bytes:
        """Return the next block, or nothing if the body ended, broke or outlasted the deadline."""
        try:
            if deadline is None or response.content.is_eof():
                return await response.content.readany()
            if deadline > asyncio.get_running_loop().time():
                async with asyncio.timeout_at(deadline):
                    return await response.content.readany()
        except self._route.broken:
            pass
        return b""
