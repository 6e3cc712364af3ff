"""List prices. A hosted URL here is answered by a mock transport, with no socket.

The expected costs are worked out here from the rates in the installed list, so that they outlast a change of price.
"""

import json
from datetime import UTC, datetime

import pytest
from genai_prices.data_snapshot import get_snapshot

from stateward.engine import Agent, Limits, Price, Retry, Usage, UserQueryReceived
from stateward.engine.models import prices
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from tests.engine.models.cases import serving
from tests.engine.models.test_endings import stopped
from tests.support.processes import Program

QUERY = UserQueryReceived(content="Hi")
GPT, CLAUDE = "gpt-6-sol", "claude-opus-5-5"


def rate(provider, name, kind, **tier):
    """Dollars for one token, in a short prompt."""
    _, entry = get_snapshot().find_provider_model(name, None, provider, None)
    price = getattr(entry.get_prices(datetime.now(UTC), tier), f"{kind}_mtok")
    return float(getattr(price, "base", price)) / 1e6


def plain_cost(provider, name, **tier):
    cost = 1000 * rate(provider, name, "input", **tier) + 100 * rate(provider, name, "output", **tier)
    assert cost > 0
    return pytest.approx(cost)


def chat(name, served_by=None, usage=None, **options):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, **(usage or {})}
    return serving(
        name, {"model": served_by, "choices": [{"message": {"content": "Hi"}}], "usage": counts}, **options
    )


def claude(**options):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 5000,
        "cache_creation_input_tokens": 300,
        "output_tokens": 100,
    }
    return serving(
        f"anthropic:{CLAUDE}", {"content": [{"type": "text", "text": "Hi"}], "usage": usage}, **options
    )


def scripted(name, base_url=None, usage=None):
    model = ScriptedModel("Hi", name=name, usage=usage or Usage(input_tokens=1000, output_tokens=100))
    model.base_url = base_url
    return model


def run(model, **limits):
    return Agent(assistant(model, retry=Retry(wait=0)), limits=Limits(**limits)).run(QUERY)


@pytest.mark.parametrize(
    ("name", "base_url", "provider", "listed"),
    [
        (f"openai:{GPT}", None, "openai", GPT),
        (f"openai:{GPT}", "https://shop.openai.azure.com/openai/v1", "azure", GPT),
        ("gemini:models/gemini-3.5-flash", None, "google", "gemini-3.5-flash"),
        ("openrouter:anthropic/claude-opus-5.5", None, "openrouter", "anthropic/claude-opus-5.5"),
        ("openai:mistral-large-latest", "https://api.mistral.ai/v1", "mistral", "mistral-large-latest"),
    ],
)
def test_a_hosted_model_has_the_price_of_whoever_serves_it(name, base_url, provider, listed):
    assert run(chat(name, base_url=base_url), cost=1).usage.cost == plain_cost(provider, listed)


@pytest.mark.parametrize(
    ("name", "base_url", "provider"),
    [
        ("bedrock:us.anthropic.claude-sonnet-4-6", "https://vpce-1.example.com", "aws"),
        (f"azure:{GPT}", "https://shop.example.com", "azure"),
        ("google-vertex:gemini-3.5-flash", None, "google"),
        ("google-cloud:gemini-3.5-flash", "https://aiplatform.googleapis.com", "google"),
        ("google:gemini-3.5-flash", "https://generativelanguage.googleapis.com", "google"),
        ("mistral:mistral-large-latest", "https://api.mistral.ai", "mistral"),
        (f"openai:{GPT}", None, "openai"),
    ],
)
def test_so_has_any_other_model_with_a_providers_name(name, base_url, provider):
    assert run(scripted(name, base_url), cost=1).usage.cost == plain_cost(provider, name.partition(":")[2])


@pytest.mark.parametrize(("cache", "write"), [(True, "cache_write"), ("1h", "cache_write_1h")])
def test_cache_reads_and_writes_have_their_own_rates(cache, write):
    counts = {"input": 10, "cache_read": 5000, write: 300, "output": 100}
    cost = sum(count * rate("anthropic", CLAUDE, kind) for kind, count in counts.items())
    assert run(claude(cache=cache)).usage.cost == pytest.approx(cost)


def test_an_hours_cache_costs_no_more_where_there_is_no_such_thing():
    usage = {"prompt_tokens_details": {"cached_tokens": 400, "cache_write_tokens": 600}}
    counts = {"cache_read": 400, "cache_write": 600, "output": 100}
    cost = sum(count * rate("openai", GPT, kind) for kind, count in counts.items())
    assert run(chat(f"openai:{GPT}", usage=usage, cache="1h")).usage.cost == pytest.approx(cost)


def test_a_service_tier_has_its_own_rates():
    cost = run(chat(f"openai:{GPT}", settings={"service_tier": "flex"})).usage.cost
    assert cost == plain_cost("openai", GPT, service_tier="flex") != plain_cost("openai", GPT).expected


def test_the_model_that_answered_is_the_one_that_is_paid_for():
    assert run(chat(f"openai:{GPT}", "gpt-6-luna")).usage.cost == plain_cost("openai", "gpt-6-luna")
    assert run(chat(f"openai:{GPT}", "unheard-of")).usage.cost == plain_cost("openai", GPT)


def test_the_users_price_wins_and_then_the_cost_that_the_provider_reports():
    name = "openrouter:anthropic/claude-opus-5.5"
    assert run(chat(name, usage={"cost": 0.25})).usage.cost == 0.25
    assert run(chat(name, usage={"cost": 0.25}), prices={name: Price(input=1000, output=0)}).usage.cost == 1
    assert run(chat(f"openai:{GPT}"), prices={f"openai:{GPT}": Price(input=0, output=0)}).usage.cost == 0


@pytest.mark.parametrize(
    ("name", "base_url"),
    [
        (f"openai:{GPT}", "http://127.0.0.1:8000/v1"),
        (f"openai:{GPT}", "https://gateway.example.com/v1"),
        ("openai:openai/gpt-oss-120b", "https://mine.modal.run/v1"),
        (f"ollama:{GPT}", None),
        (f"vllm:{GPT}", "https://api.openai.com/v1"),
        ("openai:gpt-99", None),
    ],
)
def test_a_model_that_is_not_known_to_be_billed_by_a_list_has_no_price(name, base_url):
    sent = []
    refused = run(chat(name, base_url=base_url, sent=sent), cost=1)
    assert (refused.status, sent) == ("failed", [])
    assert "no price" in refused.event.message and "Price(input=" in refused.event.message
    assert run(chat(name, base_url=base_url)).usage.cost is None


def test_nor_has_one_whose_url_the_environment_changed_or_whose_name_only_looks_like_a_providers(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example.com/v1")
    assert "at gateway.example.com" in run(chat(f"openai:{GPT}"), cost=1).event.message
    assert run(scripted(f"my-openai:{GPT}")).usage.cost is None


def test_counts_that_contradict_one_another_are_no_cost_and_end_nothing_without_a_limit():
    usage = Usage(input_tokens=1, cache_read_tokens=9, output_tokens=1)
    outcome = run(scripted(f"openai:{GPT}", usage=usage))
    assert (outcome.state, outcome.usage.cost) == ("answered", None)
    assert "not known" in run(scripted(f"openai:{GPT}", usage=usage), cost=1).event.reason


def test_replies_that_are_discarded_are_paid_for_and_reach_the_limit():
    sent = []
    model = serving(f"anthropic:{CLAUDE}", stopped("anthropic", "schema_enforcement_failed"), sent=sent)
    each = 7 * rate("anthropic", CLAUDE, "input") + 3 * rate("anthropic", CLAUDE, "output")
    outcome = run(model, cost=1.5 * each)
    assert (outcome.event.code, len(sent), outcome.usage.cost) == ("cost", 2, pytest.approx(2 * each))


def test_a_recorded_cost_stays_when_the_prices_change(tmp_path, monkeypatch):
    def agent(**limits):
        return Agent(assistant(chat(f"openai:{GPT}")), store=tmp_path / "runs.db", limits=Limits(**limits))

    with agent() as first:
        cost = first.run(QUERY, id="chat").usage.cost
    assert cost == plain_cost("openai", GPT)
    monkeypatch.setattr(prices, "is_installed", lambda: False)
    with agent(prices={f"openai:{GPT}": Price(input=1000, output=0)}) as second:
        assert second.get("chat").usage.cost == second.resume("chat").usage.cost == cost
        assert second.send("chat", QUERY).usage.cost == pytest.approx(cost + 1)


def test_without_the_extra_there_is_no_cost_and_a_limit_names_the_extra(monkeypatch):
    monkeypatch.setattr(prices, "is_installed", lambda: False)
    assert run(chat(f"openai:{GPT}")).usage.cost is None
    assert "stateward[prices]" in run(chat(f"openai:{GPT}"), cost=1).event.message


@pytest.mark.slow
def test_the_list_is_loaded_only_for_a_hosted_model_and_nothing_is_fetched(tmp_path):
    source = """
        import json, sys
        from stateward.engine import Agent, UserQueryReceived
        from stateward.engine.testing import ScriptedModel
        from stateward.machines import assistant

        reached = []
        sys.addaudithook(lambda name, _: name in ("socket.connect", "socket.getaddrinfo") and reached.append(name))
        for name in ("ollama:qwen3", "openai:gpt-6-sol"):
            outcome = Agent(assistant(ScriptedModel("Hi", name=name))).run(UserQueryReceived(content="Hi"))
            print(json.dumps(["genai_prices" in sys.modules, bool(outcome.usage.cost), reached]))
    """
    lines = Program(tmp_path, source)("").splitlines()
    assert list(map(json.loads, lines)) == [[False, False, []], [True, True, []]]
