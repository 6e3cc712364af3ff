from xml.etree import ElementTree

import pytest

from stateward.diagrams.compare import compare
from tests.diagrams.graphs import OUTAGE, RETRY, pipeline, provisioner, walk
from tests.diagrams.readers import groups, states, svg_edges, texts


def test_each_side_lists_its_steps_from_where_the_runs_part():
    good, bad = walk(provisioner(), *RETRY, "Provisioned"), walk(provisioner(), *OUTAGE)
    bad[3]["data"] = {"kind": "transient", "message": "<503>"}
    picture = compare(provisioner(), good, bad)
    assert picture.summary == "The runs part in provision, after 2 steps together"
    svg = picture.render()
    [left], [right] = groups(svg, "first"), groups(svg, "second")
    assert texts(left)[-3:] == ["3", "provision → done", "Provisioned · at 3 s"]
    assert texts(right)[-12:-9] == [
        "3",
        "provision → provision.retry",
        "Failed [transient or invalid] · transient: <503> · at 3 s",
    ]


def test_notes_and_data_do_not_part_runs():
    first, second = walk(provisioner(), "Provisioned"), walk(provisioner(), "Provisioned", pace=9)
    second[1]["data"] = {"region": "us"}
    second.insert(1, second[0] | {"kind": "note"})
    assert compare(provisioner(), first, second).summary == "The runs took the same path"


def test_a_run_that_stops_short_and_one_that_goes_on_at_length_both_say_so():
    said = texts(compare(provisioner(), walk(provisioner()), walk(provisioner(), *RETRY * 50)).render())
    assert {"no further step", "and 88 more"} <= set(said)


def test_a_format_that_a_comparison_lacks_is_refused():
    with pytest.raises(ValueError, match=r"Use one of: svg\."):
        compare(provisioner(), walk(provisioner()), walk(provisioner())).render("png")


@pytest.mark.slow
@pytest.mark.parametrize("graph", [provisioner(), pipeline(4)], ids=["narrow", "wide"])
def test_both_runs_fit_a_notebooks_cell(graph):
    picture = ElementTree.fromstring(compare(graph, walk(graph), walk(graph, *RETRY)).render())
    assert int(picture.get("width")) <= 880


def test_one_diagram_says_which_run_took_each_row():
    good, bad = walk(provisioner(), *RETRY, "Provisioned"), walk(provisioner(), *OUTAGE)
    svg = compare(provisioner(), good, bad).render()
    rows = {(source, target): label for source, target, label in svg_edges(svg)}
    assert rows["provision", "done"] == "Provisioned first: step 3"
    assert rows["provision.retry", "provision"].endswith("both: step 2 second: step 4")
    assert "second: last state" in texts(states(svg)["ask_operator"])
