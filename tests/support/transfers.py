"""A chat that its model can transfer to a person, as docs/guides/transfers.md builds it."""

from stateward.engine import Agent, Event, Final, FinalResponseReady, Machine, State, UserQueryReceived
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines.assistants import Turn


class Transferred(Event, internal=True):
    summary: str


class BackToAssistant(Event):
    """The person has finished."""


def transfer(summary: str) -> Transferred:
    """Transfer the chat to a person."""
    return Transferred(summary=summary)


def reply(request):
    last = request.messages[-1].content
    return tool_call(transfer, summary="angry") if last == "human" else f"You said {last}"


def transferring(defers=False):
    turn, person = Turn(ScriptedModel(default=reply), tools=[transfer]), State("with_person")
    machine = Machine(
        "desk",
        turn.chat_rows(closed=Final("closed"), failed=Final("failed", status="failed")),
        turn.on(Transferred).to(person),
        person.defer(UserQueryReceived) if defers else person.on(UserQueryReceived).to(person),
        person.on(FinalResponseReady).to(person),
        person.on(BackToAssistant).to(turn.between_turns.answered),
        person.after(86_400).to(turn.between_turns.handed_over),
        initial=turn,
    )
    return Agent(machine)
