"""Tries a feature of each extra, and prints as JSON what each said was missing. It needs only Stateward."""

import importlib.util
import json
import os

from stateward.engine import Agent, StatewardError, UserQueryReceived, model
from stateward.engine.models.prices import why_unlisted
from stateward.engine.testing import ScriptedModel, evaluate
from stateward.machines import assistant

QUERY = UserQueryReceived(content="Hi")
machine = assistant(ScriptedModel(default="Hello."))
agent = Agent(machine)
outcome = agent.run(QUERY)


def evals():
    judges = [object()]
    if importlib.util.find_spec("pydantic_evals"):
        from pydantic_evals.evaluators import Contains

        judges = [Contains("Hello")]
    assert evaluate(machine, agent, live=True, evaluators=judges)


def mcp():
    from stateward.engine.tools import MCPServer

    MCPServer(["a-server-that-is-not-started"])


def notebook():
    if importlib.util.find_spec("anywidget"):
        importlib.import_module("stateward.diagrams.console.widget")
        return ""
    return repr(agent.explore())


def postgres():
    Agent(machine, store=f"postgresql:///runs?host={os.getcwd()}").runs()  # no server has its socket here


def prices():
    return why_unlisted(ScriptedModel())


def pydantic_ai():
    if not importlib.util.find_spec("pydantic_ai"):
        model("mistral:small")
    from pydantic_ai.models.test import TestModel

    assert Agent(assistant(TestModel(custom_output_text="Hello."))).run(QUERY).event.content == "Hello."


def temporal():
    from stateward.engine.temporal import TemporalAgent

    TemporalAgent(machine, "", store=":memory:")  # with the extra, this is refused after its imports


def web():
    from stateward.engine.web import web_app  # noqa: F401


def missing(feature):
    try:
        said = feature() or ""
    except (StatewardError, ImportError) as error:
        said = str(error)
        assert isinstance(error, StatewardError) or "stateward[" in said, said
    return said if "stateward[" in said else ""


if __name__ == "__main__":
    features = (evals, mcp, notebook, postgres, prices, pydantic_ai, temporal, web)
    print(json.dumps({each.__name__.replace("_", "-"): missing(each) for each in features}))
