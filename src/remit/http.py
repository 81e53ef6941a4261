"""The HTTP that providers and tools share: addresses, headers, proxies, trust and sessions.

aiohttp is loaded by the first `Route`.
"""

import io
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qsl, urlsplit

from msgspec import Struct

from remit.core.errors import UsageError
from remit.credentials import SECRET_NAME, Secret, Secrets
from remit.ports.resources import Resources

if TYPE_CHECKING:
    from ssl import SSLContext

    import aiohttp
    from yarl import URL

CONNECT_SECONDS = 30
_LARGE_BODY_BYTES = 2**20
"""Past this, aiohttp warns unless it gets a file, which costs two more copies of the body."""


def split_url(url: str, what: str) -> SplitResult:
    problem = "must be an http:// or https:// URL with a host"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            problem = 'needs a port from 1 to 65535 after its host\'s ":"'
            if parts.netloc.endswith(":"):
                problem += ", and has none. If a variable gives the port, set it"
            elif parts.port != 0:
                return parts
    # The value stays out of the message, since it may be a key in the wrong place.
    raise UsageError(f"{what} {problem}")


def checked_headers(headers: Mapping[str, str], what: str = "headers=") -> dict[str, str]:
    """Return the headers under lower-case names. An error never quotes a value."""
    checked = {}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise UsageError(f"a name in {what} is not a legal HTTP header name")
        if not (isinstance(value, str) and value.strip().isprintable()):
            raise UsageError(f'the header "{name}" must be one line of text')
        checked[name.lower()] = value if isinstance(value, Secret) else value.strip()
    return checked


def secrets_in(url: SplitResult, headers: Mapping[str, str]) -> Secrets:
    """Return the headers and query parameters that are credentials, by type or by name."""
    secrets = Secrets()
    for name, value in (*headers.items(), *parse_qsl(url.query)):
        if isinstance(value, Secret) or re.search(SECRET_NAME, name):
            secrets.add_header(name, value)
    return secrets


def is_local(url: SplitResult) -> bool:
    from ipaddress import ip_address

    with suppress(ValueError):
        return ip_address(url.hostname or "").is_loopback
    return url.hostname == "localhost"


def service_url(url: str, what: str, allow_http: bool) -> SplitResult:
    """Check the address of a service that tools act on."""
    parts = split_url(url.strip(), what)
    if parts.username is not None:
        raise UsageError(f"{what} cannot hold a user or password. Send them in a header.")
    if parts.scheme == "http" and not (allow_http or is_local(parts)):
        raise UsageError(
            f"{what} is plain HTTP to another machine, which anyone on the way can read and "
            "change. Use https://, or pass allow_http=True."
        )
    return parts


def find_proxy(url: SplitResult, secrets: Secrets) -> str | None:
    """Return the proxy that the environment names for `url`. Its password joins `secrets`.

    This machine is reached directly, since a proxy would take its address for the proxy's own.
    """
    import urllib.request

    if is_local(url) or url.hostname in ("0.0.0.0", "::"):  # As OLLAMA_HOST often is.
        return None
    proxies = urllib.request.getproxies_environment()
    proxy = (proxies.get(url.scheme) or proxies.get("all") or "").strip()
    if not proxy or urllib.request.proxy_bypass(url.netloc) or _bypassed(url, proxies):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    parts = split_url(proxy, f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY")
    secrets.add(parts.password or parts.username or "")
    return proxy


def _bypassed(url: SplitResult, proxies: Mapping[str, str]) -> bool:
    """Say whether NO_PROXY lists the host by address or network, which urllib does not read."""
    from ipaddress import ip_address, ip_network

    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return True
    return False


def default_trust() -> "SSLContext":
    """Return the system's CAs, or those in SSL_CERT_FILE and SSL_CERT_DIR. It blocks."""
    return _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _trust(file: str | None, directory: str | None) -> "SSLContext":
    """OpenSSL reads the two variables itself; here they key the cache."""
    import ssl

    return ssl.create_default_context()


def turns_away(status: int) -> bool:
    """Say whether a status means that the request was not acted on.

    301 to 303 are how some services report success. 408 and 499 come from proxies that gave up.
    """
    return status in (307, 308) or (400 <= status < 499 and status != 408)


class NoReply(Struct, frozen=True):
    """Why a request got no response."""

    message: str
    sent: bool = False
    """Whether the request may have arrived."""
    lasting: bool = False
    """Whether the configuration is at fault."""
    proxy_status: int | None = None


class Route:
    """The way to one host. It holds no connection: those belong to the caller's resources."""

    def __init__(self, scheme: str, proxy: str | None, tls: "SSLContext | None") -> None:
        """Load aiohttp and the trusted certificates, which blocks."""
        # Importing aiohttp loads the default CAs. A copy from an earlier import may be out of date.
        loads_trust = "aiohttp" not in sys.modules
        import aiohttp
        from yarl import URL

        self.broken = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
        """What reading a response can raise."""
        self._proxy = URL(proxy) if proxy else None
        secure = "https" in (scheme, self._proxy and self._proxy.scheme)
        if tls is None and secure and not loads_trust:
            tls = default_trust()
        self._tls: SSLContext | bool = tls or True

    async def send(
        self,
        resources: Resources,
        method: str,
        url: "URL",
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> "aiohttp.ClientResponse | NoReply":
        """Send a request, following no redirect.

        A failure is returned since aiohttp's exceptions hold the request's headers, and must not
        become the context of ours.
        """
        session = await resources.get(_open_session, _open_session)
        try:
            return await session.request(
                method,
                url,
                data=io.BytesIO(body) if body and len(body) >= _LARGE_BODY_BYTES else body,
                headers=headers,
                proxy=self._proxy,
                ssl=self._tls,
                allow_redirects=False,
            )
        except self.broken as error:
            return self._no_reply(error)

    def _no_reply(self, error: Exception) -> NoReply:
        import aiohttp

        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "to trust a private CA, set SSL_CERT_FILE or pass ssl_context="
            return NoReply(f"{error.certificate_error}; {advice}", lasting=True)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return NoReply(f"the proxy answered HTTP {error.status}", proxy_status=error.status)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            through = " through the proxy" if self._proxy else ""
            return NoReply(f"cannot connect{through}: {getattr(error, 'os_error', 'timed out')}")
        if isinstance(error, aiohttp.InvalidURL):
            return NoReply("base_url is not a valid URL", lasting=True)
        cause = type(error.__cause__ if type(error) is aiohttp.ClientError else error).__name__
        return NoReply(f"the connection failed before a reply ({cause})", sent=True)


def _open_session() -> "aiohttp.ClientSession":
    import aiohttp

    # asyncio takes a new block of 256 KiB for each read. glibc maps and unmaps every such block,
    # which costs more than the read, until it has once been handed back a larger one.
    bytes(2**19)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
