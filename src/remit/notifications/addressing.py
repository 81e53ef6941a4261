"""What a notice gains and loses before it leaves: its link, and its arguments."""

from copy import deepcopy
from urllib.parse import urlencode

from msgspec.structs import replace

from remit import http
from remit.core import values
from remit.core.errors import UsageError
from remit.core.notices import Notice

MAX_ARGUMENT_BYTES = 2**14
"""A model must not be able to make a notice that its destination refuses for ever."""


class Addressing:
    def __init__(self, url: str | None, arguments: bool) -> None:
        if url is not None:
            parts = http.split_url(url, "The address for links")
            if parts.query or parts.fragment or parts.username is not None:
                raise UsageError(
                    "The address for links cannot hold a token, a query or a password, since every "
                    "notice would repeat it. Open the inbox, and copy the address that it then has."
                )
        self._url, self._arguments = url and url.rstrip("/"), arguments

    def complete(self, notice: Notice) -> Notice:
        shown = self._arguments and len(values.encode(notice.arguments)) <= MAX_ARGUMENT_BYTES
        arguments = deepcopy(notice.arguments) if shown else None
        kind, name = notice.type.partition(".")[0], notice.about
        if notice.type == "effect.resolved":  # A write that was never in doubt has no page.
            kind, name = "run", notice.run_id or ""
        page = "" if kind == "halt" else f"{kind}?{urlencode({'id': name})}"
        return replace(notice, arguments=arguments, url=self._url and f"{self._url}/{page}")
