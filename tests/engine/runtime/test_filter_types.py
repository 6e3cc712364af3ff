"""A filter of the wrong type is refused, since the list that it gave would look right."""

from datetime import date

import pytest

from stateward.engine import Agent
from tests.support.kit import asking


@pytest.mark.parametrize("method", ["runs", "inbox"])
@pytest.mark.parametrize(
    ("name", "value", "error", "advice"),
    [
        ("before", "30d", TypeError, r"before=timedelta\("),
        ("since", "2026-01-01", TypeError, r"since=datetime\("),
        ("since", date(2026, 1, 1), TypeError, r"since=datetime\("),
        ("since", True, TypeError, r"since=timedelta\("),
        ("before", float("nan"), ValueError, r"before=timedelta\("),
        ("state", ["ask"], TypeError, "state='"),
        ("limit", "5", TypeError, "limit=50"),
        ("limit", 1.5, TypeError, "limit=50"),
        ("limit", -1, ValueError, "limit=50"),
    ],
)
def test_a_filter_of_the_wrong_type_shows_the_right_call(method, name, value, error, advice):
    with Agent(asking()) as agent, pytest.raises(error, match=advice):
        getattr(agent, method)(**{name: value})


def test_statuses_are_read_once_and_children_is_no_text():
    with Agent(asking()) as agent:
        agent.run(id="a")
        assert [run.id for run in agent.runs(status=iter(["waiting"]))] == ["a"]
        with pytest.raises(TypeError, match="children=True"):
            agent.runs(children="false")
        with pytest.raises(TypeError, match="status='waiting'"):
            agent.runs(status=1)
