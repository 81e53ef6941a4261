"""Providers, which send requests to models. Pass one as `Agent(model=)`."""

from typing import TYPE_CHECKING

from remit.lazy import on_first_use

if TYPE_CHECKING:
    from remit.providers.anthropic import Anthropic
    from remit.providers.clouds import Bedrock, Gemini, Vertex
    from remit.providers.openai_chat import OpenAIChat
    from remit.providers.openai_responses import OpenAIResponses
    from remit.providers.strings import from_string
else:
    _HOMES = {
        "providers.anthropic": "Anthropic",
        "providers.clouds": "Bedrock Gemini Vertex",
        "providers.openai_chat": "OpenAIChat",
        "providers.openai_responses": "OpenAIResponses",
        "providers.strings": "from_string",
    }
    __getattr__, __dir__ = on_first_use(__name__, _HOMES)

__all__ = [
    "Anthropic",
    "Bedrock",
    "Gemini",
    "OpenAIChat",
    "OpenAIResponses",
    "Vertex",
    "from_string",
]
