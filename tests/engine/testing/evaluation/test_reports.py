"""Reports of real evaluations. Their layout, caps and escaping are in tests/diagrams/test_report.py."""

import pytest
from bs4 import BeautifulSoup

from stateward.engine import Agent, App
from stateward.engine.hooks import Redact
from stateward.engine.journal.memory import MemoryStore
from stateward.engine.testing import ScriptedModel, evaluate
from tests.support.cli import stateward
from tests.support.help_desk import desk, play, store_chat


@pytest.fixture
def store(tmp_path):
    for id in ("a", "b"):
        store_chat(tmp_path / "runs.db", id)
    return tmp_path / "runs.db"


def page(evaluation):
    return BeautifulSoup(evaluation.to_html(), "html.parser")


def said(page, selector):
    return [" ".join(element.stripped_strings) for element in page.select(selector)]


@pytest.mark.slow
def test_a_changed_prompt_shows_in_the_cell_the_page_and_the_comment(store):
    evaluation = evaluate(desk("Be kind."), store, ["a", "b", "gone"])
    shown = page(evaluation)
    assert shown.h1.text == "2 of 3 runs changed"
    assert (said(shown, "del"), said(shown, "ins")) == (["brief"] * 2, ["kind"] * 2)
    assert "2 runs part here" in next(box for box in said(shown, "g.state") if box.count("think"))
    assert "there is no run 'gone'" in shown.text
    assert evaluation._repr_html_() in evaluation.to_html()
    assert "```diff\n- Be brief.\n+ Be kind.\n```" in evaluation.to_markdown()


@pytest.mark.slow
def test_a_changed_rule_opens_at_the_call_that_it_refuses(store):
    stored, now = said(page(evaluate(desk(limit=5), store, ["a"])), ".sw-here")
    assert "use_tools → approvals" in stored and "refund fails denied" in now


@pytest.mark.slow
def test_a_live_report_has_the_figures_and_both_answers(store):
    shown = page(evaluate(desk(model=ScriptedModel(default="No.")), store, live=True, repeat=2))
    assert shown.h1.text == "0 of 2 runs passed all 2 times"
    assert "Model calls per run 4 1" in said(shown, ".sw-figures div")
    assert said(shown, ".sw-edit")[0].startswith("calls find") and said(shown, ".sw-edit")[0].endswith("No.")


@pytest.mark.slow
def test_a_live_run_that_passed_by_another_path_is_shown(store):
    model = ScriptedModel(
        default=lambda request: "No." if request.messages[-1].role == "tool" else play(request)
    )
    evaluation = evaluate(desk(model=model), store, live=True, passes=lambda stored, replayed: True)
    [summary] = said(page(evaluation), ".sw-group > summary")
    assert evaluation and summary.startswith(
        "2 runs It passed, but never came to the stored Approve of refund"
    )


@pytest.mark.parametrize(
    ("changes", "live"),
    [({"limit": 5}, False), ({"system": "Be kind."}, False), ({"model": ScriptedModel(default="No.")}, True)],
)
@pytest.mark.slow
def test_the_page_marks_the_record_that_the_text_names(store, changes, live):
    evaluation = evaluate(desk(**changes), store, ["a"], live=live)
    seq = evaluation.failed[0].divergence.seq
    assert f"record {seq}" in str(evaluation) and said(page(evaluation), ".sw-here")[0].split()[0] == str(seq)


@pytest.mark.slow
def test_there_is_a_report_when_nothing_differs_or_the_runs_have_gone(store):
    assert "2 of 2 runs unchanged" in evaluate(desk(), store).to_markdown()
    assert page(evaluate(desk(), MemoryStore())).h1.text == "There are no stored runs"
    evaluation = evaluate(desk("Be kind."), store)
    with Agent(desk(), store=store) as agent:
        agent.delete("a")
    assert said(page(evaluation), "ins") == ["kind"] * 2


def test_the_command_writes_both_reports_and_never_over_the_store(store):
    words = "eval", "tests.support.help_desk:desk", "--store", store, "--set", "system=Be kind."
    html, markdown = store.with_name("a.html"), store.with_name("a.md")
    done = stateward(*words, "--json", "--html", html, "--markdown", markdown)
    assert done.code == 1 and done.lines[-1]["failed"] == 2
    assert "<ins>kind</ins>" in html.read_text("utf-8") and "+ Be kind." in markdown.read_text("utf-8")
    for wrong, why in ((store, "the same file as the store"), (html / "a" / "b", "a folder that exists")):
        refused = stateward(*words, "--html", wrong)
        assert refused.code == 2 and why in refused.err and not refused.out


def test_an_agent_or_an_app_brings_its_own_hooks(tmp_path):
    store_chat(store := tmp_path / "runs.db")
    for target in (Agent(desk(), hooks=[Redact()]), App(desk(), hooks=[Redact()])):
        assert "[email]" in evaluate(target, store).to_markdown()
        assert evaluate(target, store, hooks=[])
