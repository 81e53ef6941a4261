"""Where a provider sends its requests, and the only object that holds its credentials."""

import os
import re
from collections.abc import Mapping

from remit.core.errors import UsageError
from remit.http import checked_headers, find_proxy, secrets_in, split_url
from remit.providers.vendors import ANTHROPIC, AZURE, Vendor, vendor_at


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
        # An empty one is an error, or an unset variable would send a local job to the vendor.
        base_url = str(configured if base_url is None else base_url).strip()
        base = self._base = split_url(base_url, f"base_url (or {home.url_variable})")
        if base.username is not None:
            raise UsageError("base_url cannot hold a user or password; use api_key= or headers=")
        self.base_url = base._replace(path=base.path.rstrip("/"), fragment="").geturl()
        self.url = base._replace(path=base.path.rstrip("/") + path, fragment="").geturl()
        self.scheme, self.address, self.host = base.scheme, base.netloc, base.hostname or ""
        self.vendor = vendor_at(self.host)

        token = source = ""
        if api_key is None:
            own = self.vendor if self.scheme == "https" else None
            api_key = variable(source := own.key_variable) if own else ""
            if not api_key and (own is home or base_url.rstrip("/") == configured.rstrip("/")):
                api_key = variable(source := home.key_variable)
                if not api_key and home is ANTHROPIC:
                    token = variable("ANTHROPIC_AUTH_TOKEN")
        self.key_variable = source if source and api_key else None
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
        elif key and self.vendor is AZURE and "/deployments/" in base.path:
            self.headers["api-key"] = key  # As Azure's own client does, outside the v1 API.
        elif key:
            self.headers["authorization"] = f"Bearer {key}"
        self.headers |= checked_headers(headers)

        self._secrets = secrets_in(base, self.headers)
        self.has_key = bool(self._secrets)
        self._secrets.add(base.query)

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.address}"

    def find_proxy(self) -> str | None:
        """Return the proxy that the environment names for this endpoint."""
        return find_proxy(self._base, self._secrets)

    def scrub(self, text: str) -> str:
        """Return a server's words as one short, printable line that holds no credential."""
        return self._secrets.line(text)
