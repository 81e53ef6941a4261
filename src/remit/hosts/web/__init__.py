"""The pages where people approve actions and see what their agents did. `remit ui` serves them."""

from importlib.util import find_spec

from remit.core.errors import missing_extra

if find_spec("jinja2") is None:
    raise missing_extra("web", "remit ui")

from remit.hosts.web.access import Access
from remit.hosts.web.server import serve

__all__ = ["Access", "serve"]
