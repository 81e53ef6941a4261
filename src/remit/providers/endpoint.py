"""Where a provider sends its requests, and the only object that holds its credentials."""

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from remit.core.errors import UsageError
from remit.providers.vendors import ANTHROPIC, Vendor, vendor_at

_SECRET_NAME = r"(?i)auth|key|token|secret|cookie|sig|pass|credential"


def variable(name: str) -> str:
    """Return an environment variable without the white space that files leave round it."""
    return os.environ.get(name, "").strip()


class Endpoint:
    """A URL with its headers and proxy. `home` is the vendor whose variables give the defaults."""

    def __init__(
        self,
        home: Vendor,
        path: str,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
    ) -> None:
        configured = variable(home.url_variable) or home.base_url
        base_url = str(base_url or configured).strip()
        base = _split(base_url, f"base_url (or {home.url_variable})")
        if base.username is not None:
            raise UsageError("base_url cannot hold a user or password; use api_key= or headers=")
        self.url = base._replace(path=base.path.rstrip("/") + path, fragment="").geturl()
        self.scheme, self.address, self.host = base.scheme, base.netloc, base.hostname or ""
        self.vendor = vendor_at(self.host)

        token = ""
        if api_key is None:
            own = self.vendor if self.scheme == "https" else None
            api_key = variable(own.key_variable) if own else ""
            if not api_key and (own is home or base_url.rstrip("/") == configured.rstrip("/")):
                api_key = variable(home.key_variable)
                if not api_key and home is ANTHROPIC:
                    token = variable("ANTHROPIC_AUTH_TOKEN")
        key = api_key.strip().removeprefix("\ufeff") or token
        if not re.fullmatch(r"[ -~]*", key):
            raise UsageError("the API key holds a line break or a character that no key has")

        self.headers = {
            "content-type": "application/json",
            # A compressed stream is buffered on its way.
            "accept-encoding": "identity",
            "user-agent": "remit",
        }
        if key and home is ANTHROPIC and not token:
            self.headers["x-api-key"] = key
        elif key:
            self.headers["authorization"] = f"Bearer {key}"
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise UsageError("a name in headers= is not a legal HTTP header name")
            if not (isinstance(value, str) and value.strip().isprintable()):
                raise UsageError(f'the header "{name}" must be one line of text')
            self.headers[name.lower()] = value.strip()

        self._secrets = {
            secret
            for name, value in (*self.headers.items(), *parse_qsl(base.query))
            if value and re.search(_SECRET_NAME, name)
            for secret in (value, value.rpartition(" ")[2])
        }
        self.has_key = bool(self._secrets)
        self._secrets.add(base.query)

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.address}"

    def find_proxy(self) -> str | None:
        """Return the proxy that the environment names for this endpoint."""
        import urllib.request

        proxies = urllib.request.getproxies_environment()
        url = (proxies.get(self.scheme) or proxies.get("all") or "").strip()
        if not url or urllib.request.proxy_bypass(self.address) or _bypassed(self.host, proxies):
            return None
        url = url if "://" in url else f"http://{url}"
        proxy = _split(url, f"the proxy in {self.scheme.upper()}_PROXY or ALL_PROXY")
        if secret := proxy.password or proxy.username:
            self._secrets |= {secret, unquote(secret)}
        return url

    def scrub(self, text: str) -> str:
        """Return a server's words as one short, printable line that holds no credential."""
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            # A placeholder such as "x" must not be cut out of ordinary words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b"
            text = re.sub(pattern, "[redacted]", text)
        line = " ".join(text.split())[:1500]
        return "".join(char if char.isprintable() else "?" for char in line)


def _split(url: str, what: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    # The value stays out of the message, since it may be a key in the wrong place.
    raise UsageError(f"{what} must be an http:// or https:// URL with a host")


def _bypassed(host: str, proxies: Mapping[str, str]) -> bool:
    """Say whether NO_PROXY lists the host by address or network, which urllib does not read."""
    from contextlib import suppress
    from ipaddress import ip_address, ip_network

    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False
