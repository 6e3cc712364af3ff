"""How a child's result is written inside its parent's."""

import json

import pytest

from stateward.engine import Agent, Child, Event, Joined, Limits
from stateward.engine.core.codec import ANY_SIZE, encode, parse
from tests.support.families import nested
from tests.support.kit import Note, Ok, single


class Said(Ok):
    text: str


class Summary(Event):
    joined: Joined
    weight: float


SAID = Said(text='a "quote", a \\ and é\n')


def around(payload, type="Joined"):
    return Joined(ok=True, children=(Child(id="c", index=0, status="done", type=type, payload=payload),))


def innermost(joined, depth):
    for _ in range(depth - 1):
        joined = joined.result(0, Joined)
    return joined.result(0, Said)


def test_a_result_30_deep_is_whole_and_fits_a_small_limit(location):
    machine = nested(single(lambda run, event: SAID), 30)
    with Agent(machine, store=location, limits=Limits(payload=12_000)) as agent:
        joined = agent.run(id="r").event
        assert innermost(joined, 30) == SAID
        assert agent.get("r").event == joined
        assert json.loads(joined.children[0].payload)["ok"] is True


def test_each_level_adds_the_same_number_of_bytes():
    payload, sizes = encode(Note(), ANY_SIZE), []
    for _ in range(40):
        sizes.append(len(payload := encode(around(payload), ANY_SIZE)))
    assert sizes[39] - sizes[38] == sizes[2] - sizes[1] < 200


def test_a_result_too_deep_for_the_parser_still_reads_back():
    joined = around(encode(SAID, ANY_SIZE), "Said")
    for _ in range(119):
        joined = around(payload := encode(joined, 100_000))
    assert parse(Joined, payload) == joined.result(0, Joined)
    assert innermost(joined, 120) == SAID


def test_results_inside_a_users_event_do_not_double_either():
    summary = Summary(joined=around("{}"), weight=1e-7)
    for _ in range(30):
        summary = Summary(joined=around(encode(summary, 10_000), "Summary"), weight=1e22)
    assert summary.joined.result(0, Summary).weight == 1e22


def test_a_nested_result_as_the_first_release_wrote_it_still_reads():
    inner = around(encode(SAID, ANY_SIZE), "Said").model_dump_json()
    written = around(inner).model_dump_json()
    assert json.loads(written)["children"][0]["payload"] == inner
    assert innermost(parse(Joined, written), 2) == SAID


@pytest.mark.parametrize(
    "payload", ['{"n":1}', '{"event_class": null}', '{"event_class":', '[{"event_class":1}]']
)
def test_any_other_payload_is_written_as_a_string(payload):
    assert json.loads(encode(around(payload), ANY_SIZE))["children"][0]["payload"] == payload
