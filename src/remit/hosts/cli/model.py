"""A run's model, as it is stored: where it is and where its key comes from, but never the key."""

import os
import re
from hashlib import sha256

from msgspec import Struct

from remit import UsageError
from remit.providers import from_string
from remit.providers.wire import Wire


class Model(Struct, frozen=True):
    name: str
    """A model string."""
    base_url: str
    """Without its query, which may be a credential."""
    has_query: bool = False
    key_variable: str | None = None
    key_check: str | None = None
    """Sixteen bits of a digest of the key, unless the user named the variable.

    In another shell the vendor's variable may hold another key, which must not be sent to this
    address. So few bits tell the two apart, and say nothing of use about either.
    """

    @classmethod
    def choose(
        cls, name: str, base_url: str | None, key_variable: str | None
    ) -> tuple["Model", Wire]:
        """Return what the flags and this shell's variables mean, with the provider for it."""
        wire = _wire(name, base_url, _key(key_variable) if key_variable else None)
        url, found = wire.base_url, wire.key_variable
        check = _check(url, found) if found and not key_variable else None
        address, _, query = url.partition("?")
        return cls(name, address, bool(query), key_variable or found, check), wire

    def reopen(self, whole_url: str | None) -> Wire:
        """Return the provider again, whatever address this shell's variables now give."""
        url = whole_url or self.base_url
        if self.has_query and not whole_url:
            url = from_string(self.name).base_url
            if url.partition("?")[0] != self.base_url:
                raise UsageError(
                    f"The run's model is at {self.base_url} with a query, which is never stored. "
                    "Give the whole URL again with --base-url."
                )
        variable = self.key_variable
        if variable and self.key_check in (None, _check(url, variable)):
            return _wire(self.name, url, _key(variable))
        return _wire(self.name, url, None)

    def missing_key(self, wire: Wire) -> str | None:
        """Say so if the run had a key, and this provider has none."""
        same = self.key_check in (None, _check(self.base_url, self.key_variable or ""))
        if same or wire.key_variable:
            return None
        return (
            f"{self.key_variable} does not hold the key that this run started with, so no key is "
            f"sent to {self.base_url}. To send another, use --api-key-env NAME."
        )


def _wire(name: str, base_url: str | None, key: str | None) -> Wire:
    wire = from_string(name, base_url=base_url, api_key=key)
    try:
        wire.check(None)
    except UsageError as error:
        raise UsageError(str(error).replace("api_key=", "--api-key-env NAME")) from None
    return wire


def _key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    # What is not plainly a variable's name stays out of the message, since it may be the key.
    named = f", {variable}," if re.fullmatch(r"[A-Z][A-Z_0-9]*_[A-Z]+", variable) else ""
    raise UsageError(f"The variable that --api-key-env names{named} must hold the model's key.")


def _check(url: str, variable: str) -> str:
    text = f"{url.partition('?')[0]} {os.environ.get(variable, '').strip()}"
    return sha256(os.fsencode(text)).hexdigest()[:4]
