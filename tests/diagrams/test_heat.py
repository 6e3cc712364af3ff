import pytest

from stateward.diagrams.heat import heat_map
from tests.diagrams.graphs import OUTAGE, RETRY, provisioner, walk
from tests.diagrams.readers import states, svg_edges, texts


def traces():
    yield from (walk(provisioner(), "Provisioned", pace=0.2) for _ in range(7))
    yield walk(provisioner(), *RETRY, "Provisioned", pace=0.2)
    slow = walk(provisioner(), *OUTAGE)
    slow[-1]["time"] += 600
    yield slow


def test_traffic_failures_and_time_are_written_on_the_diagram():
    svg = heat_map(provisioner(), traces()).render()
    assert texts(states(svg)["provision"])[-3:] == ["12 visits", "4 failures (33.3%)", "median 200 ms"]
    assert texts(states(svg)["ask_operator"])[-1] == "1 visit"
    assert ("provision", "done", "Provisioned 8 times") in svg_edges(svg)


@pytest.mark.parametrize(("by", "hottest"), [("traffic", "provision"), ("time", "other_region")])
def test_the_darkest_state_has_most_of_what_was_asked_for(by, hottest):
    drawn = states(heat_map(provisioner(), traces(), by=by).render())
    fills = {
        name: next(shape.get("fill") for shape in box if shape.get("stroke")) for name, box in drawn.items()
    }
    assert min(fills, key=lambda name: sum(bytes.fromhex(fills[name][1:]))) == hottest


def test_no_runs_is_a_picture_that_says_so():
    assert heat_map(provisioner(), []).summary == "traffic of 0 runs of provisioner"


def test_an_unknown_measure_is_refused():
    with pytest.raises(ValueError, match="traffic, failures, time"):
        heat_map(provisioner(), [], by="cost")
