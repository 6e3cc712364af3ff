from tests.support.processes import Program

HEAVY = [
    "docstring_parser",
    "httpx",
    "jsonschema",
    "mcp",
    "opentelemetry",
    "psycopg",
    "temporalio",
    "genai_prices",
    "truststore",
]


def test_importing_the_engine_loads_no_protocol(tmp_path):
    loaded = Program(tmp_path, "import sys, stateward.engine")("print(*sys.modules)").split()
    assert {"stateward.engine.models.codec", "stateward.engine.models.catalog"}.isdisjoint(loaded)


def test_importing_the_engine_and_naming_a_model_load_no_heavy_library_and_no_ready_made_hook(tmp_path):
    program = Program(tmp_path, "import sys; from stateward.engine import model; model('openai:m')")
    loaded = program("print(*sys.modules)").split()
    assert "stateward.engine.hooks.chain" in loaded
    assert [name for name in (*HEAVY, "stateward.engine.hooks.redaction") if name in loaded] == []


def test_importing_the_engine_builds_no_pydantic_model(tmp_path):
    loaded = Program(tmp_path, "import sys, stateward.engine")("print(*sys.modules)").split()
    assert "pydantic.main" in loaded
    assert "pydantic.plugin._loader" not in loaded  # pydantic loads it, slowly, to build its first model
