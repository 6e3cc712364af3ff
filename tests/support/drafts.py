"""Work that a model drafts and a check marks, for the tests of `refine`."""

from stateward.engine import Event, Failed, Final, Machine, State, state
from stateward.engine.correction import Verdict, refine
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Answer, done, gave_up


class Task(Event):
    text: str = "task"


class Draft(Event):
    text: str


best_effort = Final("best_effort")


def writer(model, name="write", **options):
    @state(name=name, repeatable=True, **options)
    async def write(run, task: Task) -> Draft:
        return Draft(text=(await run.ask(model, task.text)).text)

    return write


def reviser(first, *later):
    """A model that gives the reply after the one that it is told it gave, so that it is the same after a crash."""
    after = dict(zip((first, *later), later, strict=False))
    return ScriptedModel(
        default=lambda r: after.get(r.messages[1].content, first) if r.messages[1:] else first
    )


async def marks(run, draft: Draft) -> Verdict:
    """Passes a draft that begins with "good". One such as "b 0.5" has that score."""
    word, _, score = draft.text.partition(" ")
    return Verdict(
        ok=word.startswith("good"), feedback=f"{word} is wrong", score=float(score) if score else None
    )


def refined(work, *more, check=marks, machine=None, **options):
    """`more` makes rows from the work and its refinement."""
    refinement = refine(work, check=check, **{"passed": done, "degraded": best_effort, **options})
    rows = [make(work, refinement) for make in more]
    return Machine("drafting", refinement, rows, initial=work, **(machine or {}))


def person():
    """A state that waits for a person, and its rows."""
    ask = State[Failed]("ask")
    return ask, [ask.on(Answer).to(done), ask.after(3600).to(gave_up)]


def verdicts(outcome):
    return [Verdict(**record.data) for record in outcome.records if record.type == "Verdict"]


def said(request):
    return [(message.role, message.content) for message in request.messages]


def told(feedback):
    lines = ("That answer was refused: it did not pass a check.", "The check reported:", f"> {feedback}")
    return "user", "\n".join((*lines, "Answer again in full, corrected."))
