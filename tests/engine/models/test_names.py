from datetime import timedelta

import httpx
import pytest

from stateward import engine
from stateward.engine import StatewardError
from tests.engine.models.cases import ask, failure, serving

pytestmark = pytest.mark.anyio


async def sent_by(name, **options):
    sent = []
    await failure(serving(name, {}, status=500, sent=sent, **options))
    return sent[0]


@pytest.mark.parametrize(
    ("provider", "variable", "url"),
    [
        ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1/chat/completions"),
        ("openai-responses", "OPENAI_API_KEY", "https://api.openai.com/v1/responses"),
        ("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
        (
            "gemini",
            "GOOGLE_API_KEY",
            "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        ),
        ("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1/chat/completions"),
        ("ollama", "OLLAMA_API_KEY", "http://127.0.0.1:11434/v1/chat/completions"),
        ("vllm", "VLLM_API_KEY", "http://127.0.0.1:8000/v1/chat/completions"),
        ("llamacpp", "LLAMA_API_KEY", "http://127.0.0.1:8080/v1/chat/completions"),
    ],
)
async def test_each_provider_has_its_url_and_its_key(monkeypatch, provider, variable, url):
    monkeypatch.setenv(variable, "from-the-environment\n")
    request = await sent_by(f"{provider}:org/qwen3:8b")
    assert request.url == url
    assert b'"model":"org/qwen3:8b"' in request.content
    if provider == "anthropic":
        assert request.headers["x-api-key"] == "from-the-environment"
    else:
        assert request.headers["authorization"] == "Bearer from-the-environment"


@pytest.mark.parametrize(
    ("name", "variable", "value", "url"),
    [
        ("ollama:m", "OLLAMA_HOST", "0.0.0.0", "http://127.0.0.1:11434/v1/chat/completions"),
        ("ollama:m", "OLLAMA_HOST", ":81", "http://127.0.0.1:81/v1/chat/completions"),
        ("ollama:m", "OLLAMA_HOST", "[::1]", "http://[::1]:11434/v1/chat/completions"),
        ("ollama:m", "OLLAMA_HOST", "https://example.com/", "https://example.com/v1/chat/completions"),
        ("ollama:m", "OLLAMA_HOST", "example.com/llm", "http://example.com:11434/llm/v1/chat/completions"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "https://example.com/a", "https://example.com/a/v1/messages"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "https://example.com/v1/", "https://example.com/v1/messages"),
        (
            "openai-responses:m",
            "OPENAI_BASE_URL",
            "http://example.com?v=1",
            "http://example.com/responses?v=1",
        ),
        (
            "openai-responses:m",
            "OPENAI_BASE_URL",
            "http://example.com/responses",
            "http://example.com/responses",
        ),
    ],
)
async def test_a_url_is_taken_in_its_usual_forms(monkeypatch, name, variable, value, url):
    monkeypatch.setenv(variable, value)
    assert (await sent_by(name)).url == url


async def test_the_environment_is_read_at_the_call_and_a_custom_url_needs_no_key(fake, monkeypatch):
    model = engine.model("openai:fake")
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.add("Hi")
    assert (await ask(model)).text == "Hi"
    assert "authorization" not in fake.requests[0].headers
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:80")
    assert "OPENAI_BASE_URL is not an http or https URL" in (await failure(model)).message


async def test_a_key_may_be_asked_for_at_each_call_or_withheld(fake, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    fake.default = "Hi"
    model = fake.model(api_key=iter(["one", "two"]).__next__)
    for each in (model, model, fake.model(api_key="")):
        await ask(each)
    assert [seen.headers.get("authorization") for seen in fake.requests] == ["Bearer one", "Bearer two", None]
    assert "must return a string" in (await failure(fake.model(api_key=lambda: None))).message


async def test_a_missing_key_names_its_variable_before_anything_is_sent(monkeypatch):
    monkeypatch.setattr("stateward.engine.models.http.post", None)
    error = await failure(engine.model("anthropic:claude"))
    assert (error.kind, error.code) == ("permanent", "missing_key")
    assert "Set ANTHROPIC_API_KEY" in error.message


class Own:
    name = "own:model"

    async def complete(self, request, on_chunk=None): ...


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("gpt-5", {}, "Did you mean 'openai:gpt-5'"),
        ("antropic:claude", {}, "Did you mean 'anthropic:claude'"),
        ("qwen3:8b", {}, "with one of: openai, "),
        ("", {}, "does not start with a provider"),
        ("bedrock:us.m", {}, r"stateward\[pydantic-ai\].*slim\[bedrock\].*infer_model\('bedrock:us.m'\)"),
        ("google-gla:m", {}, r"slim\[google\].*infer_model\('google:m'\)"),
        ("azure:m", {}, r"slim\[openai\].*infer_model\('azure:m'\)"),
        ("unheard-of:m", {}, "pydantic-ai"),
        ("ollama:", {}, "names no model"),
        ("openai:m", {"base_url": "localhost:8000"}, "not an http or https URL"),
        ("openai:m", {"base_url": "http://example.com:port"}, "not an http or https URL"),
        ("openai:m", {"base_url": ""}, "not an http or https URL"),
        ("openai:m", {"base_url": "https://ana:pw@example.com"}, "Pass credentials as api_key="),
        ("openai:m", {"timeout": timedelta(0)}, "positive number"),
        ("openai:m", {"api_key": b"k"}, "must be a string"),
        ("openai:m", {"headers": {"a": 1}}, "strings to strings"),
        ("openai:m", {"client": httpx.MockTransport(print)}, "must be an httpx.AsyncClient"),
        (None, {}, "the model is None"),
        (Own, {}, "the class Own is not a model"),
        (Own(), {"api_key": "k"}, "takes no options"),
    ],
)
def test_a_mistake_is_named_with_its_fix_when_the_model_is_defined(model, options, words):
    with pytest.raises(StatewardError, match=words):
        engine.model(model, **options)


def test_a_model_of_ones_own_is_returned_as_it_is():
    assert engine.model(own := Own()) is own
