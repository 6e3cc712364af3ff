import pytest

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


def test_importing_the_engine_loads_none_of_the_parts_that_few_programs_use(tmp_path):
    loaded = Program(tmp_path, "import sys, stateward.engine")("print(*sys.modules)").split()
    parts = [
        "core.app",
        "core.settings",
        "correction.breaker",
        "explorer",
        "journal.transfer",
        "tools.mcp",
        "views",
        "web",
    ]
    assert [part for part in parts if f"stateward.engine.{part}" in loaded] == []
    assert [name for name in loaded if name.startswith("stateward.diagrams.")] == ["stateward.diagrams.graph"]


@pytest.mark.slow
def test_importing_the_engine_defines_every_built_in_event(tmp_path):
    """Or a stored run would read differently, by what the program had used before it."""
    program = Program(
        tmp_path,
        "import importlib, pkgutil, stateward.engine as engine\n"
        "from stateward.engine.core.events import subclasses\n"
        "before = set(subclasses(engine.Event))\n"
        "for module in pkgutil.walk_packages(engine.__path__, 'stateward.engine.'):\n"
        "    importlib.import_module(module.name)\n",
    )
    assert program("print(set(subclasses(engine.Event)) - before)").strip() == "set()"
