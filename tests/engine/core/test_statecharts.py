"""SCXML's own test charts, built and run through the public API."""

import contextlib
import json
import types

from stateward.engine import Agent, Event, EventRefused, Final, Group, Machine, MemoryStore, State
from tests.support.corpus import each_file_of


class Chart:
    """What SCXML allows and a machine spells otherwise.

    A final state inside another state does not end the chart, so it is a plain state. A history as an initial
    state or default means its default at the start, and the history when a row targets its group.
    Unused states and rows are tolerated.
    """

    def __init__(self, data):
        self.specs, self.parents, self.made, self.events = {}, {}, {}, {}
        self.index(root := {"id": None, **data})
        self.machine = Machine(
            "chart",
            [row for transition in data["transitions"] for row in self.rows(transition)],
            [state for name in self.members(root) if isinstance(state := self.state(name), Group)],
            initial=self.state(self.initial(root)),
            tolerate=["unreachable", "dead end", "shadowed"],
        )

    def index(self, parent):
        for spec in parent["states"]:
            self.specs[spec["id"]], self.parents[spec["id"]] = spec, parent
            self.index(spec)

    def members(self, spec):
        return [member["id"] for member in spec["states"] if member["kind"] != "history"]

    def initial(self, spec):
        return self.plain(spec["initial"] or self.members(spec)[0])

    def plain(self, name):
        spec, parent = self.specs[name], self.parents[name]
        if spec["kind"] != "history":
            return name
        if spec["default"]:
            return self.plain(spec["default"])
        return self.members(parent)[0] if parent["initial"] == name else self.initial(parent)

    def state(self, name):
        if name not in self.made:
            spec = self.specs[name]
            if members := self.members(spec):
                made = Group(name, *map(self.state, members), initial=self.state(self.initial(spec)))
            elif spec["kind"] == "final" and self.parents[name]["id"] is None:
                made = Final(name)
            else:
                made = State(name)
            self.made[name] = made
        return self.made[name]

    def target(self, name):
        spec, parent = self.specs[name], self.parents[name]
        if spec["kind"] == "history" and parent["id"] is not None:
            return self.state(parent["id"]).history(deep=spec["deep"], default=self.state(self.plain(name)))
        starts_in = self.specs.get(spec["initial"])
        if starts_in and starts_in["kind"] == "history":
            return self.target(spec["initial"])
        return self.state(self.plain(name))

    def event(self, name):
        if name not in self.events:
            self.events[name] = types.new_class(f"E{len(self.events)}", (Event,), {"tag": f"chart {name}"})
        return self.events[name]

    def rows(self, transition):
        begun, target = (
            self.state(transition["source"]).on(self.event(transition["event"])),
            transition["target"],
        )
        yield begun.stay() if target is None else begun.to(self.target(target))


def play(data):
    """A new agent takes each step, so all that the chart remembers must come from the journal."""
    chart, store = Chart(data), MemoryStore()
    with Agent(chart.machine, store=store) as agent:
        assert [agent.run(id="chart").state] == data["initial_configuration"]
    for step in data["steps"]:
        with Agent(chart.machine, store=store) as agent:
            with contextlib.suppress(EventRefused):  # SCXML drops an event that no row takes
                agent.send("chart", chart.event(step["event"])())
            assert [agent.get("chart").state] == step["configuration"], step


@each_file_of("statecharts")
def test_statecharts_reach_each_configuration(path):
    play(json.loads(path.read_text(encoding="utf-8")))


def spec(id, *states, kind="state", deep=False, initial=None, default=None):
    return {"id": id, "kind": kind, "deep": deep, "initial": initial, "default": default, "states": states}


def test_a_chart_with_a_deep_start_null_targets_inner_finals_and_a_history_as_initial_state():
    inner = spec("p", spec("p1"), spec("p2"), spec("p3", kind="final"))
    states = [
        spec("a", spec("h", kind="history", deep=True, default="p2"), spec("q"), inner, initial="h"),
        spec("b", spec("b1"), spec("c", spec("c1"), spec("c2")), initial="c2"),
        spec("unused"),
        spec("end", kind="final"),
    ]
    rows = [("c2", "x", None), ("b", "x", "end"), ("b", "in", "a"), ("p2", "x", "p3"), ("a", "out", "b")]
    rows += [("a", "x", "end"), ("a", "x", "q")]
    steps = [("x", "c2"), ("odd", "c2"), ("in", "p2"), ("x", "p3"), ("out", "c2"), ("in", "p3"), ("x", "end")]
    play(
        {
            "initial": "b",
            "states": states,
            "transitions": [dict(zip(("source", "event", "target"), row, strict=True)) for row in rows],
            "initial_configuration": ["c2"],
            "steps": [{"event": event, "configuration": [leaf]} for event, leaf in [*steps, ("x", "end")]],
        }
    )
