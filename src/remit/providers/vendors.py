"""The services that Remit knows by name, and how each departs from the common wire."""

from msgspec import Struct


class Vendor(Struct, frozen=True):
    """One service. Its key variable is read only for its own domain or its own URL variable."""

    base_url: str
    key_variable: str
    url_variable: str = ""
    domains: tuple[str, ...] = ()
    """Where it is hosted, subdomains included. A server that the user runs has none."""
    efforts: tuple[str, ...] | None = None
    """The reasoning efforts that some model there accepts, if that is not all of them."""


OPENAI = Vendor(
    "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", ("api.openai.com",)
)
ANTHROPIC = Vendor(
    "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ("api.anthropic.com",)
)
AZURE = Vendor(
    "",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT",
    ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
)
OPENROUTER = Vendor(
    "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", domains=("openrouter.ai",)
)
GROQ = Vendor(
    "https://api.groq.com/openai/v1",
    "GROQ_API_KEY",
    domains=("api.groq.com",),
    efforts=("none", "low", "medium", "high"),
)
DEEPSEEK = Vendor("https://api.deepseek.com", "DEEPSEEK_API_KEY", domains=("api.deepseek.com",))
MISTRAL = Vendor("https://api.mistral.ai/v1", "MISTRAL_API_KEY", domains=("api.mistral.ai",))
GEMINI = Vendor(
    "https://generativelanguage.googleapis.com/v1beta/openai",
    "GEMINI_API_KEY",
    domains=("generativelanguage.googleapis.com",),
    efforts=("none", "minimal", "low", "medium", "high"),
)
OLLAMA = Vendor("http://127.0.0.1:11434/v1", "", "OLLAMA_HOST")
VLLM = Vendor("http://127.0.0.1:8000/v1", "VLLM_API_KEY", "VLLM_BASE_URL")
LLAMA_CPP = Vendor("http://127.0.0.1:8080/v1", "LLAMA_API_KEY", "LLAMA_BASE_URL")

_HOSTED = (OPENAI, ANTHROPIC, AZURE, OPENROUTER, GROQ, DEEPSEEK, MISTRAL, GEMINI)


def vendor_at(host: str) -> Vendor | None:
    """Return the vendor whose own host this is."""
    for vendor in _HOSTED:
        if any(f".{host}".endswith(f".{domain}") for domain in vendor.domains):
            return vendor
    return None
