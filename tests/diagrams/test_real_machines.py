import socket

import pytest

from stateward.diagrams import locate, render, to_svg
from stateward.diagrams.path import failure
from stateward.diagrams.themes import theme_named
from stateward.engine import Agent, Event, Failure, Final, Machine, Retry, State, heat_map, recover, state
from tests.diagrams.readers import READERS, groups, states, texts
from tests.support.kit import raising, single


class Number(Event):
    value: int


def small(log, number):
    return number.value < 3


def large(log, number):
    return number.value >= 3


@state
async def b(run, number: Number) -> Number:
    return number


@state
async def d(run, number: Number) -> Number:
    return Number(value=number.value - 1)


loop = Machine(
    "loop",
    b.on(Number).when(small).to(Final("c")),
    b.on(Number).when(large).to(d),
    d.on(Number).to(b),
    initial=b,
)


def trace(machine, value):
    return [record.to_dict() for record in Agent(machine).run(Number(value=value)).records]


@pytest.mark.parametrize("format", READERS)
def test_each_format_has_exactly_the_declared_edges_and_runs_take_no_others(format):
    """Field case: the diagram shows edges that do not exist."""
    drawn = READERS[format](render(loop.to_graph(), format).decode())
    drawn = [(*ends, label.lstrip("12. ")) for *ends, label in drawn]  # a picture numbers the two guards
    assert drawn == [("b", "c", "Number [small]"), ("b", "d", "Number [large]"), ("d", "b", "Number")]
    steps = [step for value in range(6) for step in trace(loop, value) if step["kind"] == "move"]
    assert {(step["source"], step["target"], step["row"]) for step in steps} == set(drawn)


def displayed(thing):
    if hasattr(thing, "_repr_mimebundle_"):
        bundle = thing._repr_mimebundle_()
        return (bundle[0] if isinstance(bundle, tuple) else bundle)["image/svg+xml"]
    return thing._repr_svg_()


@pytest.mark.slow
def test_a_machine_and_a_run_are_displayed_with_no_graphviz_program_and_no_network(monkeypatch, tmp_path):
    """Field case: drawing needs a web service."""
    outcome = Agent(loop).run(Number(value=4))
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        raise OSError("no network")

    monkeypatch.setenv("PATH", str(tmp_path))
    for owner, name in [(socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")]:
        monkeypatch.setattr(owner, name, refuse)
    assert set(states(displayed(loop))) == {"b", "c", "d"}
    assert texts(states(displayed(outcome))["c"]) == ["c", "ended here"]
    assert attempts == []


@state
async def fetch(run, number: Number) -> Number:
    if run.attempt <= number.value:
        raise Failure("transient", "the service is down")
    return number


flaky = Machine(
    "flaky",
    fetch.on(Number).when(lambda log, event: event.value >= 0).to(Final("done")),
    recover(fetch, retry=Retry(attempts=3, wait=0), escalate=(ask := State("ask"))),
    ask.on(Number).to(fetch),
    initial=fetch,
)


def test_a_real_runs_every_step_is_found_in_the_picture_and_no_guard_is_a_lambda():
    for fold in (False, True):
        svg = to_svg(flaky.to_graph(), fold_recovery=fold)
        found = [id for step in trace(flaky, 9) for id in locate(step) if id]
        assert len(set(found)) == 6
        assert all(groups(svg, id) for id in found)
        assert "lambda" not in svg


def test_real_runs_make_a_heat_map_and_a_comparison():
    runs = [Agent(flaky).run(Number(value=failures)) for failures in (0, 1, 9)]
    assert "4 failures (66.7%)" in texts(states(heat_map(runs).render())["fetch"])
    parted = runs[1].compare(runs[2])
    assert parted.summary == "The runs part in fetch, after 2 steps together"
    assert "transient: the service is down" in " ".join(texts(parted.render()))


def test_a_state_in_which_a_run_broke_down_is_red():
    broken = Agent(single(raising(KeyError("rate")))).run()
    assert failure(broken.records[-1].to_dict()) == "bug: KeyError: 'rate'"
    box = states(broken.to_svg())["work"]
    assert texts(box) == ["work", "ended here: Failed"]
    assert box.find("{*}path").get("fill") == theme_named("light").paints["failed"].line
