"""All that is particular to a provider or a model, as data. To support a new one, add a row.

Every row that matches applies, and a later one wins. `profile.py` says what each column means. A model newer
than any listed gets the rows of the newest, so an exception for an older model names it exactly.
"""

from functools import lru_cache
from typing import Any

from stateward.engine.models.profile import Profile, Row

_OPENAI_URL = "https://api.openai.com/v1"
_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
_OPENAI = "openai|openai-responses"
_OPENAI_HOSTS = r"(.*\.)?api\.openai\.com|.*\.azure\.com"
_ANTHROPIC_HOST = r"api\.anthropic\.com"
_GROQ_HOST = r"api\.groq\.com"
_GPT, _CLAUDE = "^gpt-", "claude-[a-z]+-"
_MISTRAL: dict[str, Any] = {"call_id": "[A-Za-z0-9]{9}", "takes_user_after_tool": False}

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_FROM_LOW = EFFORTS[2:]
_NONE_OR_FROM_LOW = ("none", *_FROM_LOW)

TABLE = (
    # The providers that a name can start with.
    Row("openai", base_url=_OPENAI_URL, key_variables=("OPENAI_API_KEY",)),
    Row("openai-responses", protocol="responses", base_url=_OPENAI_URL, key_variables=("OPENAI_API_KEY",)),
    Row("anthropic", protocol="messages", base_url="https://api.anthropic.com/v1",
        key_variables=("ANTHROPIC_API_KEY",)),
    Row("gemini", base_url=_GEMINI_URL, key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    Row("openrouter", base_url="https://openrouter.ai/api/v1", key_variables=("OPENROUTER_API_KEY",)),
    Row("ollama", base_url="http://127.0.0.1:11434/v1", key_variables=("OLLAMA_API_KEY",),
        host_variable="OLLAMA_HOST"),
    Row("vllm", base_url="http://127.0.0.1:8000/v1", key_variables=("VLLM_API_KEY",)),
    Row("llamacpp", base_url="http://127.0.0.1:8080/v1", key_variables=("LLAMA_API_KEY",)),

    # What others call those providers, and the ones that pydantic-ai brings.
    Row(_OPENAI, price_list="openai", otel_name="openai"),
    Row("anthropic", price_list="anthropic"),
    Row("gemini|google|google-gla", price_list="google", otel_name="gcp.gemini"),
    Row("google-vertex|google-cloud", price_list="google", otel_name="gcp.vertex_ai"),
    Row("bedrock|bedrock-mantle", price_list="aws", otel_name="aws.bedrock"),
    Row("azure", price_list="azure", otel_name="azure.ai.openai"),
    Row("mistral", price_list="mistral", otel_name="mistral_ai"),
    Row("xai", price_list="x-ai", otel_name="x_ai"),
    *(Row(name, price_list=name) for name in (
        "cerebras", "cohere", "deepseek", "fireworks", "groq", "moonshotai", "openrouter", "together", "zai",
    )),
    Row("azure|bedrock|bedrock-mantle|google-vertex|google-cloud", private_endpoints=True),
    Row(host=r".*\.modal\.(run|direct)", price_list=""),  # where users also serve models of their own, by the hour

    # How to get the providers that only pydantic-ai reaches.
    *(Row(name, pydantic_ai_extra=name) for name in (
        "bedrock", "bedrock-mantle", "cerebras", "cohere", "groq", "huggingface", "mistral", "snowflake", "xai", "zai",
    )),
    Row("azure|deepseek|fireworks|moonshotai|together", pydantic_ai_extra="openai"),
    Row("google|google-gla", pydantic_ai_extra="google", pydantic_ai_name="google"),
    Row("google-cloud|google-vertex|vertex|vertexai", pydantic_ai_extra="google", pydantic_ai_name="google-cloud"),

    # OpenAI
    Row(host=_OPENAI_HOSTS, max_tokens_field="max_completion_tokens", call_id=".{1,40}", enforces_format=True,
        reports_length=True, reasons_by_responses=True),
    Row(model="^(ft:)?(gpt-[34]|chatgpt|gpt-5-chat)", encrypts_reasoning=False),
    Row("openai", model=r"^(o\d|gpt-[5-9])", max_tokens_field="max_completion_tokens"),
    Row("openai", model=_GPT, since=(5, 4), chat_tools="without reasoning"),
    Row(_OPENAI, model=_GPT, since=(5, 6), efforts=_NONE_OR_FROM_LOW),
    Row(_OPENAI, model=_GPT, since=(6, 0), efforts=_FROM_LOW, chat_tools="never"),
    Row(_OPENAI, model=r"^gpt-(6-sol|6-luna|6\.1-terra)", efforts=_NONE_OR_FROM_LOW, chat_tools="without reasoning"),
    Row("openai", host=_OPENAI_HOSTS, model=r"^gpt-\d[\d.]*-(pro|codex)", protocol="responses"),

    # Anthropic
    Row("anthropic", needs_cache_markers=True, efforts=_NONE_OR_FROM_LOW, max_optional_fields=24, max_union_fields=16),
    Row(host=_ANTHROPIC_HOST, enforces_format=True, signs_thinking=True),
    Row(host=_ANTHROPIC_HOST, model=_CLAUDE, since=(5, 6), max_optional_fields=None, max_union_fields=None),
    Row("anthropic", model="claude-(haiku|sonnet)-4-5", efforts=("none",)),
    Row("anthropic", model="claude-opus-4-5", efforts=("none", "low", "medium", "high")),
    Row("anthropic", model="claude-[a-z]+-4-6", efforts=("none", "low", "medium", "high", "max")),
    Row("anthropic", model=_CLAUDE, since=(4, 6), default_max_tokens=64_000),
    Row("anthropic", model=_CLAUDE, since=(5, 5), efforts=_FROM_LOW, binds_thinking=True),
    Row("anthropic", model="claude-(fable|mythos)-", efforts=_FROM_LOW),
    Row("anthropic", model="claude-(fable|mythos)-", since=(5, 1), binds_thinking=True),
    Row("anthropic", model="claude-haiku-5-5", efforts=_NONE_OR_FROM_LOW),
    Row("anthropic", model="claude-sonnet-5-5", efforts=_NONE_OR_FROM_LOW, thinking_off="between_tools"),

    # Other servers of Chat Completions
    Row("gemini|ollama|vllm|llamacpp", format_with_tools=False),
    Row("gemini", unsigned_call={"google": {"thought_signature": "skip_thought_signature_validator"}}),
    Row(host=r"openrouter\.ai", reports_cost=True),
    Row(host=r"openrouter\.ai", model="claude", needs_cache_markers=True),
    Row("openrouter", model="claude", needs_cache_markers=True),
    Row(host=r"api\.deepseek\.com", output_format="json_object", format_with_tools=False),
    Row("openai", model=r"^deepseek-(chat|reasoner|flash|v[4-9])", output_format="json_object",
        format_with_tools=False),
    Row(host=_GROQ_HOST, output_format="json_object", format_with_tools=False),
    Row(host=_GROQ_HOST, model=r"gpt-oss|kimi-k2|llama-4|qwen3\.[6-9]", output_format="json_schema"),
    Row("google|google-gla|google-vertex|google-cloud", model="gemini-[12]", format_with_tools=False),
    Row("snowflake", omits_finish_reason=True),
    Row("groq", hides_failed_calls=True),
    Row("anthropic|bedrock", call_id="[A-Za-z0-9_-]{1,64}"),

    # Mistral. Its rules are in its tokenizer, so they hold on other servers too.
    Row("mistral", **_MISTRAL),
    Row(host=r".*\.mistral\.ai", **_MISTRAL),
    Row(model="(?i)(mi[sx]|codes|devs|magis|minis|pix|vox)tral", **_MISTRAL),

    # Documents. A text file goes into the prompt's text, so every model takes those.
    Row("gemini|ollama|vllm|llamacpp", pdfs=()),
    Row(host=rf"api\.deepseek\.com|{_GROQ_HOST}|generativelanguage\.googleapis\.com", pdfs=()),
    Row(host=r".*\.azure\.com", pdfs=("responses", "messages")),
    Row("openrouter", pdf_addresses=("chat",)),
    Row(host=r"openrouter\.ai", pdf_addresses=("chat", "responses", "messages")),
)  # fmt: skip

EXAMPLE = "openai:gpt-6-sol"
"""The model that error messages suggest."""
FAMILIES = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini"}
"""The provider to suggest for a name that has none, by the name's first word."""

# The words below hold for every server, since gateways pass on those of the provider behind them.

STOP_REASONS = {
    "stop": "stop end_turn stop_sequence tool_use tool_calls tool_call function_call eos eos_token end "
    "end_of_turn complete completed finished normal",
    "length": "length max_tokens max_output_tokens max_completion_tokens",
    "refusal": "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation "
    "prohibited_content blocklist spii",
    "pause": "pause_turn compaction",
    "bad_output": "schema_enforcement_failed malformed_function_call unexpected_tool_call function_call_filter "
    "repetition malformed_model_output malformed_tool_use tool_use_failed",
    "context_overflow": "model_context_window_exceeded model_length",
    "cut_off": "server_timeout reasoning_deadline_exceeded",
}
"""The reasons that servers give for the end of a reply, under its `finish` or the code of its failure."""

NO_QUOTA = (
    r"insufficient_quota|enforced_spend_limit_reached|billing_(error|hard_limit_reached|not_active)"
    r"|credit balance is too low|reached your specified (workspace )?API usage limits"
)
OVERFLOW = (
    r"exceed_context_size|context_length_exceeded|request_too_large|prompt is too long|input is too long"
    r"|maximum (context|prompt) length|exceeds? (the )?(available )?context|input token count"
    r"|longer than the (model's context|maximum model) length"
)
BAD_OUTPUT = r"tool_use_failed|json_validate_failed|output_parse_failed|error parsing tool call"
"""The server could not parse what the model wrote."""
BAD_REQUEST = r"json\.exception\.parse_error|Failed to parse tool call arg|'messages' is required"
"""Faults in the request to which llama.cpp answers 500."""
POLICY_CODES = r"\w+_policy|\w+_policy_violation|content_filter|moderation_blocked"
STATUS_OF_CODE = {
    r"invalid_api_key|authentication_error": 401,
    r"permission_error": 403,
    r"not_found_error|model_not_found": 404,
    r"rate_limit_error|rate_limit_exceeded": 429,
    r"server_error": 500,
    r"(invalid|unsupported|image)_\w+|empty_image_file|failed_to_download_image|data_residency_mismatch": 400,
}
"""An error inside a 200 has no status of its own, but its code or type may stand for one."""


@lru_cache(maxsize=256)
def profile_of(provider: str, host: str = "", model: str = "") -> Profile:
    facts: dict[str, Any] = {}
    for row in TABLE:
        if row.matches(provider, host, model):
            facts |= row.facts
    return Profile(**facts)
