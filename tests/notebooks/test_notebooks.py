import re

import nbformat
import pytest

from stateward.engine import Agent, Approve, Final, Machine, State
from tests.notebooks.kernel import NOTEBOOKS, WIDGET, execute, outputs

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def kinds(notebook):
    return [output.get("name") or sorted(output.data.keys() - {WIDGET}) for output in outputs(notebook)]


def run(*cells):
    return outputs(execute(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))))


@each_notebook
@pytest.mark.slow
def test_a_notebook_runs_and_shows_what_it_was_saved_with(path):
    assert kinds(execute(nbformat.read(path, 4))) == kinds(nbformat.read(path, 4))


@each_notebook
def test_a_notebook_is_saved_with_pictures_and_nothing_of_the_machine_that_ran_it(path):
    saved = kinds(nbformat.read(path, 4))
    assert ["image/svg+xml", "text/plain"] in saved and "stderr" not in saved
    assert not re.search(
        r"widget-view|site-packages|ipykernel_|/(tmp|home|Users|root)/", path.read_text("utf-8")
    )


QUICK_START = '''
import asyncio, anyio
from stateward.engine import Agent, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant

@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    await anyio.sleep(0.01)
    return a + b

def reply(request):
    last = request.messages[-1]
    return f"It is {last.content}." if last.role == "tool" else tool_call(add, a=2, b=3)

agent = Agent(assistant(ScriptedModel(default=reply), tools=[add]))
query = UserQueryReceived(content="What is 2 + 3?")
'''
BLOCKING, AWAITED = "print(agent.run(query).event.content)", "print((await agent.arun(query)).event.content)"


@pytest.mark.slow
def test_the_quick_start_gives_one_result_blocking_twice_and_then_awaited():
    """Field case: the first example fails in Jupyter. It is run again the other way round, on a new agent."""
    unpatched = "print(asyncio.run.__module__, hasattr(asyncio.get_running_loop(), '_nest_patched'))"
    said = run(QUICK_START, BLOCKING, BLOCKING, AWAITED, QUICK_START, AWAITED, BLOCKING, unpatched)
    assert [output.text for output in said] == ["It is 5.\n"] * 5 + ["asyncio.runners False\n"]


@pytest.mark.slow
def test_an_outcome_is_a_widget_with_a_picture_and_without_the_extra_a_picture():
    no_extra = "import sys; sys.modules['anywidget'] = None; outcome"
    waiting = (
        "from stateward.engine import Agent, Approve, Final, Machine, State\n"
        "ask = State('ask')\n"
        "(outcome := Agent(Machine('form', ask.on(Approve).to(Final('done')), initial=ask)).run())"
    )
    widget, picture = run(waiting, no_extra)
    assert widget.data.keys() == {WIDGET, "image/svg+xml", "text/plain"}
    assert picture.data.keys() == {"image/svg+xml", "text/plain"}
    assert "now here" in picture.data["image/svg+xml"]


def test_an_explorer_that_cannot_act_names_the_extra(capsys):
    ask = State("ask")
    agent = Agent(Machine("form", ask.on(Approve).to(Final("done")), initial=ask))
    outcome = agent.run()
    assert "image/svg+xml" in outcome._repr_mimebundle_() and capsys.readouterr().err == ""
    assert "image/svg+xml" in outcome.explore(agent, actor="ana")._repr_mimebundle_()
    assert "stateward[notebook]" in capsys.readouterr().err
