import functools
import gzip
import runpy
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest

from stateward import diagrams
from stateward.engine import Agent, EventRefused, Machine, MemoryStore, State, Timeout
from stateward.engine.correction import Knob, tune
from stateward.engine.testing import VirtualClock
from stateward.engine.views.compatibility import review
from tests.support import mislabelled
from tests.support.kit import Answer, Go, Note, Ok, done, single

ask = State("ask")


def guarded(guards):
    rows = [ask.on(Go).when(guard).stay() for guard in guards]
    return Machine("m", rows, ask.on(Answer).to(done), initial=ask)


def names(guards):
    machine = guarded(guards)
    assert "otherwise" not in machine.to_mermaid()
    return [row["guard"] for row in machine.to_graph()["rows"][:-1]]


def over(log, go, limit):
    return go.n > limit


def above(limit):
    def is_above(log, go):
        return go.n > limit

    return is_above


@dataclass
class Under:
    limit: int

    def __call__(self, log, go):
        return go.n < self.limit

    def holds(self, log, go):
        return go.n < self.limit


def test_a_lambda_inside_another_has_its_own_text():
    assert names([(lambda n: lambda log, e: e.n > n)(1)]) == ["e.n > n"]
    assert names([lambda log, e: any(map(lambda x: x > 1, [e.n]))]) == ["any(map(lambda x: x > 1, [e.n]))"]  # noqa: C417
    graph = mislabelled.machine().to_graph()
    assert [row["label"] for row in graph["rows"][2:4]] == ["Note [note.text == 'hi']", "after 60"]
    assert graph["states"][0]["on_enter"] == ["None"]


def test_a_module_that_is_edited_and_run_again_has_its_new_text(tmp_path):
    for limit in (1, 20):
        (tmp_path / "edited.py").write_text(f"guard = lambda log, e: e.n > {limit}")
        assert names([runpy.run_path(str(tmp_path / "edited.py"))["guard"]]) == [f"e.n > {limit}"]


def test_lambdas_on_one_line_are_told_apart_when_python_keeps_no_columns(tmp_path):
    (tmp_path / "one_line.py").write_text(
        "from stateward.engine.core.introspect import label_of\n"
        "print([*map(label_of, [lambda log, e: e.n > 1, lambda log, e: e.n < 1, (lambda: lambda log, e: e.ok)()])])"
    )
    command = [sys.executable, "-B", "-X", "no_debug_ranges", tmp_path / "one_line.py"]
    assert subprocess.check_output(command, text=True).strip() == "['e.n > 1', 'e.n < 1', 'e.ok']"


@pytest.mark.parametrize(
    ("make", "values", "expected"),
    [
        (lambda n: lambda log, e: e.n == n, (1, 2), ["e.n == 1", "e.n == 2"]),
        (lambda x: lambda log, e, to=x: e.to == to, ("eu-1", "us"), ["e.to == 'eu-1'", "e.to == 'us'"]),
        (lambda t: lambda log, e: log.count(t), (Go, Ok), ["log.count(Go)", "log.count(Ok)"]),
        (lambda ns: lambda log, e: e.n in ns, ({2, 1}, [3, 4]), ["e.n in (1, 2)", "e.n in (3, 4)"]),
        (above, (1, 2), ["is_above(limit=1)", "is_above(limit=2)"]),
        (lambda n: functools.partial(over, limit=n), (1, 2), ["over(limit=1)", "over(limit=2)"]),
        (Under, (1, 2), ["Under(limit=1)", "Under(limit=2)"]),
        (lambda n: Under(n).holds, (1, 2), ["holds(limit=1)", "holds(limit=2)"]),
        (above, (object(), object()), ["is_above #1", "is_above #2"]),
        (above, ("sk-4f9a8b7c6d5e", "sk-0a1b2c3d4e5f"), ["is_above #1", "is_above #2"]),
        (
            lambda t: lambda log, e: e.password == t,
            ("ab", "cd"),
            ["e.password == t #1", "e.password == t #2"],
        ),
    ],
)
def test_guards_made_in_a_loop_are_named_for_what_they_differ_in(make, values, expected):
    assert names([make(value) for value in values]) == expected


def test_the_same_guard_after_its_bound_is_still_otherwise():
    rows = [ask.on(Go).when(above(1)).at_most(1).stay(), ask.on(Go).when(above(1)).to(done)]
    machine = Machine("m", rows, initial=ask)
    assert [row["label"] for row in machine.to_graph()["rows"]] == ["Go [is_above]", "Go [is_above] (2)"]
    assert "otherwise" in machine.to_mermaid()


def test_knobs_tuned_in_a_loop_show_their_own_tests():
    def tuned(work):
        knobs = {code: Knob(code, start=1, limit=2) for code in ("slow", "big")}
        return [tune(work, k, when=lambda log, f, code=code: f.code == code) for code, k in knobs.items()]

    rows = single(lambda run, event: Ok(), tuned).to_graph()["rows"]
    assert [row["guard"] for row in rows if row["guard"]] == ["f.code == 'slow'", "f.code == 'big'"]


def takes(agent, id, event):
    """How many more times the run takes an event."""
    for times in range(5):
        try:
            agent.send(id, event)
        except EventRefused:
            return times
    return None


def test_a_count_follows_its_guard_when_the_loop_gains_an_item():
    store = MemoryStore()
    with Agent(mislabelled.machine(numbers=(1, 2)), store=store) as agent:
        agent.run(id="r")
        assert agent.send("r", Go(n=1)).records[-1].row == "Go [go.n == 1]"
    with Agent(mislabelled.machine(numbers=(0, 1, 2)), store=store) as agent:
        assert [takes(agent, "r", Go(n=n)) for n in (0, 1, 2)] == [2, 1, 2]


@pytest.fixture
def released(tmp_path):
    packed = Path(__file__).parents[2] / "fixtures" / "mislabelled-1.db.gz"
    (tmp_path / "runs.db").write_bytes(gzip.decompress(packed.read_bytes()))
    with VirtualClock(start=mislabelled.START + timedelta(seconds=100)) as clock:
        yield tmp_path / "runs.db", clock


@pytest.mark.parametrize(("id", "build"), [("run", mislabelled.machine), ("monitor", mislabelled.monitor)])
@pytest.mark.slow
def test_a_released_run_keeps_its_counts_and_timers_under_the_corrected_labels(released, id, build):
    path, clock = released
    with Agent(build(), store=path) as agent:
        assert agent.get(id).records[2].row == "Go [go.n == n] (2)"
        assert [takes(agent, id, e) for e in (Go(n=1), Go(n=2), Note(text="hi"))] == [1, 0, 1]
    with Agent(build(), store=path) as agent:  # replays records of both spellings
        assert [takes(agent, id, e) for e in (Go(n=1), Go(n=2), Note(text="hi"))] == [0, 0, 0]
        clock.advance(499, agent)
        assert agent.get(id).status == "waiting"
        clock.advance(1, agent)
        assert agent.get(id).status == "done"
        assert sum(record.type == Timeout.__tag__ for record in agent.get(id).records) == 2


def test_corrected_labels_are_no_change_from_a_released_graph_or_store(released):
    machine = mislabelled.machine()
    with Agent(machine, store=released[0]) as agent:
        old = agent._services.store.graph(agent.get("run").records[0].fingerprint)
        [found] = review(agent._services, machine.name, released[1].now.timestamp())
    assert old["rows"][1]["label"] == "Go [go.n == n] (2)"
    assert not diagrams.diff(old, machine.to_graph()) and not diagrams.diff(machine.to_graph(), old)
    assert "added row" in str(diagrams.diff(old, mislabelled.machine(numbers=(1, 2, 3)).to_graph()))
    assert (found.parting, found.stranded, found.restarted) == (None, None, ())
