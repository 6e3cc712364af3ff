import contextlib
import re

import pytest

from stateward.engine import EventRefused, Group, Machine, State
from stateward.engine.core.addressing import possible_takers
from tests.support.kit import Answer, Go, Note, asking, done


def guarded(guard):
    ask = State("ask")
    return Machine("guarded", ask.on(Answer).when(guard, "fits").to(done), initial=ask)


def swallows(log, answer):
    with contextlib.suppress(Exception):
        return log.last(Go).n == 1
    return False


def refuses(log, answer):
    raise EventRefused("no")


@pytest.mark.parametrize(
    ("guard", "ids"),
    [
        (lambda log, answer: answer.text == log.run, {"a"}),
        (lambda log, answer: not log.run != answer.text, {"a"}),  # noqa: SIM202
        (lambda log, answer: answer.text in (None, log.run), {"a"}),
        (lambda log, answer: log.run in (None, "boss", answer.text), {"a", "boss"}),
        (lambda log, answer: answer.text == log.run and log.count(Go) > 0, {"a"}),
        (lambda log, answer: answer.text == "b", set()),
    ],
)
def test_a_guard_that_first_compares_the_id_names_its_runs(guard, ids):
    assert possible_takers([guarded(guard)], Answer(text="a")) == ids


@pytest.mark.parametrize(
    "guard",
    [
        lambda log, answer: answer.text != log.run,
        lambda log, answer: answer.text == log.run or log.count(Go) > 0,
        lambda log, answer: log.run.endswith(answer.text),
        lambda log, answer: log.run[-1] == answer.text,
        lambda log, answer: log.run in answer.text,
        lambda log, answer: log.run in {answer.text},
        lambda log, answer: f"{log.run}!" == answer.text,
        lambda log, answer: re.fullmatch(answer.text, log.run),
        lambda log, answer: isinstance(log.run, str) and answer.text == "a",
        lambda log, answer: getattr(log, "now", None),
        swallows,
        refuses,
    ],
)
def test_any_other_guard_must_be_asked_of_every_run(guard):
    assert possible_takers([guarded(guard)], Answer(text="a")) is None


def test_every_row_for_the_event_counts_in_every_machine_and_group():
    by_id, ask = guarded(lambda log, answer: answer.text == log.run), State("ask")
    in_group = Machine("grouped", Group("group", ask).on(Answer).to(done), initial=ask)
    assert possible_takers([by_id, asking()], Answer()) is None
    assert possible_takers([by_id, in_group], Answer()) is None
    assert possible_takers([by_id, asking()], Note()) == set()
