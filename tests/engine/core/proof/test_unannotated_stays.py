"""An activity with no return annotation may return an event whose row stays, after which its state only waits."""

from stateward.engine import Failed, Machine, anywhere, state
from tests.support.kit import Note, Ok, done, gave_up


def report(activity):
    tell = state(name="tell", repeatable=True)(activity)
    rows = [tell.on(Ok).to(done), anywhere.on(Failed).to(gave_up), anywhere.on(Note).stay()]
    return Machine("m", rows, initial=tell).check(strict=True)


def test_the_advice_is_to_annotate_it_and_that_mends_it():
    async def bare(run, event):
        return Ok()

    async def annotated(run, event) -> Ok:
        return Ok()

    said = " ".join(str(report(bare)).split())
    assert "'tell' has no return annotation, so it may return Note" in said
    assert "Annotate what it returns" in said
    assert report(annotated).ok
