"""The HTTP exchange that every wire shares. Importing this loads aiohttp."""

import asyncio
import io
import os
import ssl
from contextlib import suppress
from functools import cache

import aiohttp
from yarl import URL

from remit.ports.resources import Resources
from remit.providers.endpoint import Endpoint
from remit.providers.faults import MAX_ERROR_BYTES, Fault, read_fault

_CONNECT_SECONDS = 30
_ERROR_BODY_SECONDS = 2
_LARGE_BODY_BYTES = 2**18
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Route:
    """The way to one endpoint. It holds no connection: those belong to the caller's resources."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext | None) -> None:
        """Read the proxy variables and the trusted certificates, which blocks."""
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        proxy = endpoint.find_proxy()
        self._proxy = URL(proxy) if proxy else None
        if tls is None and "https" in (endpoint.scheme, self._proxy and self._proxy.scheme):
            tls = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._tls: ssl.SSLContext | bool = tls or True

    async def post(
        self, resources: Resources, body: bytes
    ) -> aiohttp.ClientResponse | tuple[Fault, bool]:
        """Return a successful response, or the fault and whether the call may have been billed.

        A fault is returned since aiohttp's exceptions hold the request's headers, and must not
        become the context of ours.
        """
        session = await resources.get(aiohttp.ClientSession, _open_session)
        try:
            response = await session.post(
                self._url,
                data=body if len(body) < _LARGE_BODY_BYTES else io.BytesIO(body),
                headers=self._endpoint.headers,
                proxy=self._proxy,
                ssl=self._tls,
                allow_redirects=False,
            )
        except aiohttp.ClientConnectorCertificateError as error:
            advice = "to trust a private CA, set SSL_CERT_FILE or pass ssl_context="
            return Fault(f"{error.certificate_error}; {advice}", "rejected"), False
        except aiohttp.ClientHttpProxyError as error:
            kind = read_fault(b"", error.status).kind
            return Fault(f"the proxy answered HTTP {error.status}", kind), False
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            through = " through the proxy" if self._proxy else ""
            cause = getattr(error, "os_error", "timed out")
            return Fault(f"cannot connect{through}: {cause}"), False
        except aiohttp.InvalidURL:
            return Fault("base_url is not a valid URL", "rejected"), False
        except _BROKEN as error:
            return Fault(f"the connection failed before a reply ({type(error).__name__})"), True
        if response.status < 300:
            return response
        try:
            return await self._refusal(response), False
        finally:
            response.release()

    async def _refusal(self, response: aiohttp.ClientResponse) -> Fault:
        body = bytearray()
        deadline = asyncio.get_running_loop().time() + _ERROR_BODY_SECONDS
        while len(body) < MAX_ERROR_BYTES and (block := await self.read(response, deadline)):
            body += block
        fault = read_fault(bytes(body[:MAX_ERROR_BYTES]), response.status, response.headers)
        message = f"HTTP {response.status}"
        if response.status < 400:
            message += " (redirects are not followed; set base_url to the final address)"
        elif response.status in (401, 403) and not self._endpoint.has_key:
            message += " (no key was sent to this address; pass api_key=)"
        return Fault(f"{message}: {fault.message}".rstrip(": "), fault.kind, fault.retry_after)

    @staticmethod
    async def read(response: aiohttp.ClientResponse, deadline: float | None) -> bytes:
        """Return the next block, or nothing if the body ended, broke or outlasted the deadline."""
        with suppress(*_BROKEN):
            if deadline is None or response.content.is_eof():
                return await response.content.readany()
            if deadline > asyncio.get_running_loop().time():
                async with asyncio.timeout_at(deadline):
                    return await response.content.readany()
        return b""


def _open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


@cache
def _trust(file: str | None, directory: str | None) -> ssl.SSLContext:
    """Load the default CAs. OpenSSL reads the two variables itself; here they key the cache."""
    return ssl.create_default_context()
