import json
import sys
from datetime import UTC, datetime

import pytest

from stateward.engine import Agent, Archive, Failure, Retry, heat_map, records_frame, recover, runs_frame
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.diagrams.readers import states, texts
from tests.support.kit import Go, Ok, asking, gave_up, single

START = datetime(2030, 1, 1, tzinfo=UTC)
libraries = pytest.mark.parametrize("library", ["pandas", "polars"])


@pytest.fixture
def agent(tmp_path):
    """Three runs, whose model was busy no times, once and twice."""
    busy = Failure("transient", "busy")
    model = ScriptedModel("fine", busy, "fine", busy, busy)

    async def work(run, go):
        await run.ask(model, "Well?")
        return Ok()

    machine = single(work, lambda work: recover(work, retry=Retry(attempts=2, wait=60), escalate=gave_up))
    with VirtualClock(start=START), Agent(machine, store=tmp_path / "runs.db") as agent:
        for n in range(3):
            agent.run(Go(n=n), id=f"run-{n}")
        yield agent


def column(frame, name):
    values = frame[name].to_list()
    return [None if repr(value) == "<NA>" else value for value in values]


def test_a_heat_map_counts_the_runs_of_an_agent_an_archive_or_a_list(agent, tmp_path):
    for runs in (agent, Archive(tmp_path / "runs.db"), iter(agent.runs())):
        assert {"5 visits", "3 failures (60%)"} <= set(
            texts(states(heat_map(runs).render().decode())["work"])
        )
    assert heat_map(agent.runs(status="failed"), by="time").summary == "time of 1 run of single"


def test_two_outcomes_are_compared_from_where_they_part(agent):
    assert (
        agent.get("run-1").compare(agent.get("run-2")).summary
        == "The runs part in work, after 2 steps together"
    )


def test_runs_that_cannot_share_a_picture_are_refused_with_the_fix(agent):
    one, stranger = agent.get("run-0"), Agent(asking()).run()
    with pytest.raises(ValueError, match=r"'asking', 'single'.*run\.machine == 'asking'"):
        heat_map([one, stranger])
    with pytest.raises(ValueError, match="no runs to draw"):
        heat_map(agent.runs(status="waiting"))
    with pytest.raises(TypeError, match=r"Archive\(path\)"):
        heat_map("runs.db")
    with pytest.raises(ValueError, match="share no table"):
        one.compare(stranger)
    with pytest.raises(TypeError, match=r"agent\.get\(id\)"):
        one.compare("run-1")


@libraries
def test_a_frame_has_a_row_for_each_run(agent, library):
    frame = runs_frame(agent, library=library)
    assert type(frame).__module__.startswith(library)
    assert column(frame, "id") == ["run-2", "run-1", "run-0"]
    assert column(frame, "status") == ["failed", "done", "done"]
    assert column(frame, "failures") == [2, 1, 0]
    assert column(frame, "steps") == [3, 3, 1]
    assert column(frame, "model_calls") == [2, 2, 1]
    assert column(frame, "input_tokens") == [None, 10, 10]
    assert column(frame, "created")[-1] == START
    assert column(frame, "seconds")[1] > 20


@libraries
def test_a_frame_has_a_row_for_each_record(agent, library):
    outcome = agent.get("run-1")
    frame = records_frame(outcome, library=library)
    assert column(frame, "type") == [record.type for record in outcome.records]
    assert column(frame, "failure") == [None, None, "transient", "transient", None, None, None, None]
    assert column(frame, "output_tokens") == [None] * 6 + [5, None]
    assert set(column(frame, "name")) == {None, "scripted:model"}
    assert json.loads(column(frame, "data")[0]) == {"n": 1}


@libraries
@pytest.mark.parametrize("make", [runs_frame, records_frame])
def test_an_empty_frame_has_the_same_columns_and_types(agent, library, make):
    empty, full = make([], library=library), make(agent, library=library)
    assert len(empty) == 0
    assert (list(empty.columns), list(empty.dtypes)) == (list(full.columns), list(full.dtypes))


def test_a_library_that_is_missing_or_unknown_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"needs pandas.*library='polars'"):
        runs_frame([])
    with pytest.raises(ValueError, match='"pandas" or "polars"'):
        runs_frame([], library="arrow")
