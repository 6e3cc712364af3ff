from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateward.engine.models.sse import EventSplitter

LINES = [
    "\ufeffdata: a\u2028\u0085\x0b\x1cé",
    "",
    ": comment",
    "",
    "data:b",
    "id: 1",
    "data:  c",
    "event: x",
    "",
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["\n", "\r", "\r\n"]), st.sets(st.integers(0, 100)))
@pytest.mark.slow
def test_events_are_the_same_for_any_line_ending_and_any_split(ending, cuts):
    data = ending.join([*LINES, "data: last"]).encode()
    edges = [0, *sorted(cuts), None]
    splitter = EventSplitter()
    events = [event for start, end in pairwise(edges) for event in splitter.feed(data[start:end])]
    assert events == [("", "a\u2028\u0085\x0b\x1cé"), ("x", "b\n c")]
    assert splitter.finish() == [("", "last")]
