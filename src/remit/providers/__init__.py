"""Models behind the three common wires."""

from remit.providers.anthropic import Anthropic
from remit.providers.openai_chat import OpenAIChat
from remit.providers.openai_responses import OpenAIResponses
from remit.providers.strings import from_string

__all__ = ["Anthropic", "OpenAIChat", "OpenAIResponses", "from_string"]
