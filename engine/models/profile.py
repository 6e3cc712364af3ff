"""The columns of the table in `catalog.py`, and how a row says which models it is about."""

import re
from dataclasses import dataclass
from typing import Any, Literal

ProtocolName = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What is known of one model on one server. The defaults suit a server of which nothing is known."""

    protocol: ProtocolName = "chat"
    base_url: str = ""
    """The provider's default URL. Only a provider that has one can be named in "provider:model"."""
    key_variables: tuple[str, ...] = ()
    host_variable: str = ""
    """A variable that holds the server's address, which may lack the scheme, the host or the port."""
    pydantic_ai_extra: str = ""
    """For a provider that only pydantic-ai reaches, the extra of that package which installs its SDK."""
    pydantic_ai_name: str = ""
    """The provider's name in pydantic-ai, if that is another."""
    otel_name: str = ""
    """The provider's name in OpenTelemetry's conventions, if that is another."""
    price_list: str = ""
    """The provider's id in genai-prices, for a model whose URL does not say who bills for it."""
    private_endpoints: bool = False
    """Whether it is billed by that list at any URL, as a cloud's own endpoints are."""
    reports_cost: bool = False
    """Whether a reply's usage has what it cost, in US dollars."""

    max_tokens_field: str = "max_tokens"
    default_max_tokens: int = 8192
    """For Messages, which requires a limit."""
    reports_length: bool = False
    """Whether Responses can be relied on to say that a reply ran out of tokens."""
    omits_finish_reason: bool = False
    """Whether only the usage, which comes last, tells pydantic-ai that a stream was whole."""
    hides_failed_calls: bool = False
    """Whether pydantic-ai turns the server's `tool_use_failed` error into a reply."""
    needs_cache_markers: bool = False
    """Whether a prompt is cached only if the request says so."""

    efforts: tuple[str, ...] | None = None
    """The values of `reasoning_effort` that it takes, if known."""
    thinking_off: str = "disabled"
    """The type of `thinking` that stands for the effort "none" in Messages."""
    encrypts_reasoning: bool = True
    """Whether Responses may be asked for encrypted reasoning."""
    signs_thinking: bool = False
    """Whether a thinking block with no signature is rejected."""
    binds_thinking: bool = False
    """Whether a thinking block is rejected once anything before it has changed."""

    chat_tools: Literal["always", "without reasoning", "never"] = "always"
    """When Chat Completions takes tools."""
    reasons_by_responses: bool = False
    """Whether a call that needs both tools and reasoning can be taken to Responses."""
    call_id: str = ".+"
    """The ids that it takes for a tool call, on Chat Completions or through pydantic-ai."""
    takes_user_after_tool: bool = True
    """Whether Chat Completions takes a user's message straight after a tool's result."""
    unsigned_call: dict[str, Any] | None = None
    """The `extra_content` for a call that another model made, where every call needs a signature."""

    pdfs: tuple[ProtocolName, ...] = ("chat", "responses", "messages")
    """The protocols on which it takes a PDF."""
    pdf_addresses: tuple[ProtocolName, ...] = ("responses", "messages")
    """Those on which it also fetches one from an address."""

    output_format: Literal["json_schema", "json_object"] = "json_schema"
    format_with_tools: bool = True
    """If false, a request with both is rejected, or its model can call no tool."""
    enforces_format: bool = False
    """Whether Responses or Messages can be relied on not to ignore an output format."""
    max_optional_fields: int | None = None
    max_union_fields: int | None = None


class Row:
    """Facts, as fields of `Profile`, about the models that match every condition given.

    `provider` and `host` are patterns for the whole of those names. `model` is searched for in the model's
    name, and `since` is compared with the version that follows it there, such as 5.6 or 5-6.
    """

    def __init__(
        self,
        provider: str = ".*",
        *,
        host: str = ".*",
        model: str = "",
        since: tuple[int, int] | None = None,
        **facts: Any,
    ) -> None:
        self.provider, self.host, self.model, self.since, self.facts = provider, host, model, since, facts

    def matches(self, provider: str, host: str, model: str) -> bool:
        if not (re.fullmatch(self.provider, provider) and re.fullmatch(self.host, host)):
            return False
        if self.since is None:
            return re.search(self.model, model) is not None
        found = re.search(rf"(?:{self.model})(?P<major>\d)(?:[-.](?P<minor>\d\d?))?(?!\d)", model)
        return found is not None and (int(found["major"]), int(found["minor"] or 0)) >= self.since
