"""What the three providers share: their settings, their bound, and the course of one call."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from msgspec.structs import replace

from remit.core.errors import UsageError
from remit.core.messages import Effort
from remit.credentials import KeyFunction, KeyUnavailable, Secrets
from remit.ports.provider import Bound, ModelRequest, Part, ProviderError, Reasoning
from remit.providers import truncation
from remit.providers.billing import caches_long, variant_of
from remit.providers.dialects import dialect_of
from remit.providers.encoding import Json, encode
from remit.providers.endpoint import Endpoint
from remit.providers.faults import WireFault
from remit.providers.pdfs import PDFs
from remit.providers.reply import CONTEXT_FULL, Reply, Sent
from remit.providers.transcript import Target, Transcript
from remit.providers.vendors import Vendor

if TYPE_CHECKING:
    from ssl import SSLContext

    from remit.providers.http import Exchange

DEFAULT_OUTPUT_TOKENS = 8192
"""For a model whose most is not known, since servers reject an allowance that is too large."""

# A token is at least one byte, so a request costs at most its size and what the server adds to it.
# That was at most 455 tokens in recorded traffic.
_ADDED_TOKENS = 1024

# How long to wait for what follows a terminal marker: first usage, then the end of the body,
# without which the connection cannot be used again.
_USAGE_SECONDS = 5.0
_END_SECONDS = 0.25

_ALIVE = Reasoning("")
"""Tells the runtime that a server which sends only pings has not stalled."""

_KEPT_SETTINGS = 16
"""Near a cap, each request has an allowance of its own."""

_OWN_KEYS = frozenset(("model", "messages", "input", "system", "instructions", "stream"))
_FREE_OPTIONS = (
    r"temperature|top_[pka]|min_p|seed|random_seed|\w+_penalty|logit_bias|(top_)?logprobs"
    r"|stop(_sequences)?|tool_choice|parallel_tool_calls|response_format|text|verbosity"
    r"|output_config|reasoning(_effort|_format)?|include(_reasoning)?|thinking|think"
    r"|chat_template_kwargs|stream_options|store|truncation|metadata|user|safety_identifier"
    r"|prompt_cache_key|keep_alive|cache_prompt|service_tier|speed|inference_geo"
)
_FREE_VALUES = {"n": (1,)}
_SEARCHING_MODEL = r"(^|/)(compound|sonar)|:online|-search-|-search$|deep-research"


class Wire(ABC):
    """A provider that speaks HTTP. It holds no connection, and any number of runs may share it."""

    _home: Vendor
    _path: ClassVar[str]
    _headers: ClassVar[Mapping[str, str]] = {}
    _reply: ClassVar[type[Reply]]
    _transcript_type: type[Transcript]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | KeyFunction | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        prompt_caching: bool = True,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        ssl_context: "SSLContext | None" = None,
        bound: Callable[[ModelRequest, Bound], Bound] | None = None,
        vendor: str | None = None,
        dialect: Mapping[str, Any] | None = None,
    ) -> None:
        """Building a provider sends nothing. Any number of runs may share one.

        Args:
            model: The model's name at the server.
            base_url: The server's address, written as for the vendor's SDK. The default comes from
                the same environment variable as there.
            api_key: The key, or a sync or async function that returns it and is called before each
                request. The default comes from the environment variable of the vendor that
                `base_url` belongs to.
            temperature: The sampling temperature. It is sent only if you give it.
            top_p: The nucleus sampling threshold. It is sent only if you give it.
            max_output_tokens: The most that one turn may write, reasoning included.
            context_window: The size of the model's context, in tokens. If you give it, the history
                is shortened before it overflows.
            prompt_caching: Whether to ask for caching where it is not automatic.
            headers: More HTTP headers.
            options: More fields for each request's JSON body. A `tools` field adds to the agent's
                tools.
            ssl_context: TLS settings, for a private CA or a client certificate.
            bound: A function that takes a request and the `Bound` for its text, and returns the
                most that the request can be billed. A token or cost limit needs it if you use
                server tools, or options that cost extra.
            vendor: The vendor that really answers behind a gateway, such as `mistral`.
            dialect: What this model accepts, if that differs from what Remit assumes for it.
        """
        if not isinstance(model, str) or not model.strip():
            raise UsageError(f"{type(self).__name__} needs the name of a model")
        for name, size in (
            ("max_output_tokens", max_output_tokens),
            ("context_window", context_window),
        ):
            if size is not None and (type(size) is not int or size < 1):
                raise UsageError(f"{name} must be a positive whole number, not {size!r}")
        try:
            self._options: Json = msgspec.json.decode(encode(dict(options or {})))
        except TypeError as error:
            raise UsageError(f"options must be JSON: {error}") from None
        if own := _OWN_KEYS.intersection(self._options):
            raise UsageError(f'options cannot set "{min(own)}", which the runtime writes')
        self._server_tools: list[Json] = self._options.pop("tools", [])
        if not isinstance(self._server_tools, list) or not all(
            isinstance(tool, dict) for tool in self._server_tools
        ):
            raise UsageError('the option "tools" must be a list of objects')
        sampling = {"temperature": temperature, "top_p": top_p}
        self._options = {k: v for k, v in sampling.items() if v is not None} | self._options
        self.model = model.strip()
        self.max_output_tokens = max_output_tokens
        self.context_window = context_window
        self._host_bound = bound
        self._tls = ssl_context
        self._endpoint = Endpoint(
            self._home, self._path, base_url, api_key, {**self._headers, **(headers or {})}, vendor
        )
        self.key_variable = self._endpoint.key_variable
        """The environment variable that the key was read from, unless it was given as `api_key`."""
        self._dialect = dialect_of(self.vendor, self.model, dialect)
        # A mark that lasts longer may not follow one that ends sooner, so all are alike.
        mark = self._options.get("cache_control") or {"type": "ephemeral"}
        self._cache_mark = mark if prompt_caching else None
        origin = f"{self._endpoint.host}{self._path} {self.model}"
        self._target = Target(
            self.model, origin, self._dialect, self._server_tools, self._cache_mark
        )
        self._stated_window = context_window
        self._exchange: Exchange | None = None
        self._rests: dict[tuple[int | None, Effort | None, bytes], bytes] = {}

    @property
    def vendor(self) -> str | None:
        """This names who answers, at its own host or behind a gateway, if that is known."""
        return self._endpoint.vendor.name if self._endpoint.vendor else None

    @property
    def base_url(self) -> str:
        """This is as the argument or the variable gave it. Its query may be a credential."""
        return self._endpoint.base_url

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model} at {self._endpoint}>"

    @abstractmethod
    def _settings(
        self, allowance: int | None, reasoning: Effort | None, answer: Json | None
    ) -> Json:
        """Return the body's members for these settings. `answer` is the schema to enforce."""

    def _usual_output_tokens(self, reasoning: Effort | None) -> int:
        """Return the allowance that a turn has when nothing limits it."""
        return self._dialect.max_output_tokens or DEFAULT_OUTPUT_TOKENS

    def _min_output_tokens(self, reasoning: Effort | None) -> int:
        return 1

    def check(self, reasoning: Effort | None) -> None:
        """Raise `UsageError` if no request with these settings can succeed."""
        vendor = self._endpoint.owner
        if vendor and not self._endpoint.has_key:
            raise UsageError(
                f"{self._place} needs a key: set {vendor.key_variable} or pass api_key="
            )
        if reasoning is not None and reasoning not in (efforts := self._dialect.efforts):
            choice = f"use one of {', '.join(efforts)}" if efforts else "leave it unset"
            raise UsageError(f'{self._place} does not take reasoning="{reasoning}"; {choice}')
        self._check_sampling()
        least = self._min_output_tokens(reasoning)
        if (self.max_output_tokens or least) < least:
            raise UsageError(f"{self._place} needs max_output_tokens of at least {least}")

    def _check_sampling(self) -> None:
        sampling, keys = self._dialect.sampling, ("temperature", "top_p", "top_k")
        given = [key for key in keys if self._options.get(key) is not None]
        if sampling == "one" and "temperature" in given and "top_p" in given:
            raise UsageError(f"{self._place} takes temperature or top_p, not both; drop one")
        changed = [key for key in given if self._options[key] != 1]
        if sampling == "none" and changed:
            raise UsageError(f"{self._place} does not take {changed[0]}; leave it unset")

    async def prepare_bound(self, request: ModelRequest) -> None:
        """Read the request's PDFs, so that `bound` does not block the event loop."""
        await PDFs(request).read_ahead(request.history)

    def bound(self, request: ModelRequest) -> Bound:
        """Return the most that this request can be billed, or raise `UsageError` with why not."""
        transcript = self._transcript(request)
        size = len(transcript.body) + len(encode(self._options))
        size -= sum(len(each.data) * 4 // 3 for each in transcript.attachments)
        if transcript.answer:  # The server puts it in the prompt, with words of its own.
            size += len(transcript.answer_text) + _ADDED_TOKENS
        text = Bound(
            size + _ADDED_TOKENS,
            self.max_output_tokens or self._usual_output_tokens(request.reasoning),
            self._min_output_tokens(request.reasoning),
            b'"cache_control":' in self._body(transcript, None, request.reasoning),
        )
        if self._host_bound:
            text = self._host_bound(request, text)
        elif cause := self._unbounded():
            raise UsageError(
                f"a token or cost cap cannot hold for {self.model}, because {cause} has no provable"
                f" bound; drop it or the cap, or give {type(self).__name__} your own bound="
            )
        else:
            text = replace(text, input_tokens=text.input_tokens + transcript.most_attached())
        return replace(
            text,
            writes_long_cache=text.writes_long_cache or caches_long(self._options),
            variant=text.variant or variant_of(self._options),
        )

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Part, None]:
        """Send one request, once, and yield its parts."""
        try:
            exchange = self._exchange or await asyncio.to_thread(self._find_exchange)
            if self._dialect.pdf == "text":
                await PDFs(request).read_ahead(request.history)
            headers, secrets = await self._endpoint.credentials(self._dialect.key_header)
            transcript = self._transcript(request)
            self._check_tools(request)
        except (KeyUnavailable, ValueError) as error:
            raise self._unsent(error) from None
        allowance = self._allowance(request)
        # Concurrent calls may share the transcript, so it is read before anything is awaited.
        origin, begun = transcript.paused or (transcript.origin(), None)
        sent = Sent(self.model, origin, transcript.actions, allowance, begun, self._options)
        body = self._body(transcript, allowance, request.reasoning)
        response = await exchange.post(request.resources, headers, body)
        if isinstance(response, tuple):
            raise self._error(response[0], secrets, response[1])
        try:
            reply, deadline, events = self._reply(sent), None, 0
            while True:
                block = await exchange.read(response, deadline)
                for part in (parts := reply.feed(block)):
                    yield part
                if not block or reply.fault or (reply.closed and response.content.at_eof()):
                    break
                if not parts and not reply.reason:
                    yield _ALIVE
                if reply.reason and reply.events > events:
                    patience = _END_SECONDS if reply.closed else _USAGE_SECONDS
                    deadline, events = asyncio.get_running_loop().time() + patience, reply.events
        finally:
            if not response.closed:  # The body has not ended, so this closes the connection.
                response.release()
        may_be_cut = not reply.fault and (self._dialect.cuts_history or reply.cuts_history)
        if may_be_cut and (size := truncation.estimate(body)) > truncation.SMALLEST_WINDOW:
            running = await exchange.get(request.resources, headers, "/api/ps")
            self._learn_window(truncation.loaded_window(running, self.model))
            read = reply.usage.input_tokens if reply.usage else None
            reply.fault = truncation.find_cut(request.history, size, read, self.context_window)
        if reply.reason == "length" and self._fills_context(reply):
            reply.fail(CONTEXT_FULL)
        end = reply.end()
        if isinstance(end, WireFault):
            raise self._error(end, secrets, billed=True, reply=reply)
        yield replace(end, detail=secrets.line(reply.detail)) if reply.detail else end

    def _allowance(self, request: ModelRequest) -> int | None:
        asked, most = request.max_output_tokens, self.max_output_tokens
        return min(asked, most) if asked and most else asked or most

    def _check_tools(self, request: ModelRequest) -> None:
        most = self._dialect.max_tools
        if most and (count := len(request.tools) + len(self._server_tools)) > most:
            raise UsageError(
                f"it takes at most {most} tools, and the agent has {count}; grant fewer"
            )

    def _learn_window(self, served: int | None) -> None:
        if served:
            self.context_window = min(served, self._stated_window or served)

    def _fills_context(self, reply: Reply) -> bool:
        """Most servers give one reason for a spent allowance and for a full context."""
        usage, window = reply.usage, self.context_window
        if usage is None or window is None or usage.output_tokens == reply.sent.allowance:
            return False
        return usage.input_tokens + usage.output_tokens >= window - 1

    @property
    def _place(self) -> str:
        return f"{self.model} at {self._endpoint.address}"

    def _find_exchange(self) -> "Exchange":
        from remit.providers.http import Exchange

        self._exchange = Exchange(self._endpoint, self._tls)
        return self._exchange

    def _transcript(self, request: ModelRequest) -> Transcript:
        transcript: Transcript | None = request.memo.get(self)
        if transcript is None or not transcript.begins(request):
            transcript = request.memo[self] = self._transcript_type(self._target, request)
        transcript.extend(request.history)
        return transcript

    def _body(
        self, transcript: Transcript, allowance: int | None, reasoning: Effort | None
    ) -> bytes:
        key = allowance, reasoning, transcript.answer_text
        if (rest := self._rests.get(key)) is None:
            if len(self._rests) > _KEPT_SETTINGS:
                self._rests.clear()
            rest = self._rests[key] = self._rest(allowance, reasoning, transcript.answer)
        return b"".join((transcript.body, transcript.closing, rest))

    def _rest(self, allowance: int | None, reasoning: Effort | None, answer: Json | None) -> bytes:
        """Return the members that follow the history, and the body's closing brace."""
        settings = self._settings(allowance, reasoning, answer)
        for key, value in self._options.items():
            ours = settings.get(key)
            both = isinstance(ours, dict) and isinstance(value, dict) and "type" not in value
            settings[key] = {**settings[key], **value} if both else value
        members = {key: value for key, value in settings.items() if value is not None}
        return b"," + encode({"stream": True, **members})[1:]

    def _unbounded(self) -> str | None:
        if self._server_tools or re.search(_SEARCHING_MODEL, self.model):
            return "a tool that the server runs"
        for key, value in self._options.items():
            free = re.fullmatch(_FREE_OPTIONS, key) or value in _FREE_VALUES.get(key, ())
            if not free or (key == "reasoning" and _adds_work(value)):
                return f'the option "{key}"'
        return None

    def _unsent(self, error: KeyUnavailable | ValueError) -> ProviderError:
        fault = WireFault(str(error), "rejected" if isinstance(error, ValueError) else "transient")
        return self._error(fault, Secrets(), billed=False)

    def _error(
        self, fault: WireFault, secrets: Secrets, billed: bool, reply: Reply | None = None
    ) -> ProviderError:
        return ProviderError(
            f"{self._place}: {secrets.line(fault.message)}",
            kind=fault.kind,
            billed=billed,
            retry_after=fault.retry_after,
            overloaded=fault.overloaded,
            correction=secrets.line(fault.message) if fault.generated else "",
            usage=reply.billed if reply else None,
            served_model=reply.served_model if reply else None,
        )


def _adds_work(reasoning: object) -> bool:
    """Say whether this reasoning option does more than choose an effort and what is shown."""
    return isinstance(reasoning, dict) and not reasoning.keys() <= {"effort", "summary", "exclude"}
