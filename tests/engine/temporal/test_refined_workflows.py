"""`refine` takes the same paths, and sends the same prompts, locally and on Temporal."""

import pytest

from stateward.engine import Each, Joined, Machine
from tests.support.drafts import Draft, Task, marks, refined, reviser, said, writer
from tests.support.kit import done

pytestmark = pytest.mark.temporal


def test_work_is_sent_back_and_degrades_with_its_best_attempt(both):
    def scene(make):
        model = reviser("a 1", "b 2", "c 1")
        outcome = make(refined(writer(model))).run(Task(), id="r")
        return outcome.event.text, outcome.degraded, [said(request)[1:2] for request in model.requests]

    assert both(scene) == ("b 2", True, [[], [("assistant", "a 1")], [("assistant", "b 2")]])


def test_the_children_of_an_each_are_told_their_last_answers(both):
    async def of_child(run, joined: Joined):
        return await marks(run, joined.result(0, Draft))

    def scene(make):
        write = writer(reviser("a", "good"))
        each = Each("parts", Machine("part", write.on(Draft).to(done), initial=write))
        return make(refined(each, check=of_child)).run(Task(), id="r").path

    assert both(scene) == [*["parts", "parts.check"] * 2, "done"]
