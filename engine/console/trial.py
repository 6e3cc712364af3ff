"""Trying a machine by hand: starting a run, talking to it, and following its stream."""

from stateward.engine.console import requests
from stateward.engine.console.protocols import AgentLike, Json, Operator
from stateward.engine.core.events import Event, Started, is_event
from stateward.engine.core.vocabulary import FinalResponseReady, UserQueryReceived
from stateward.engine.explorer.forms import event_from_form, form_for


def beginning(agent: AgentLike) -> Json:
    """Whether the machine is a chat, and the schema of each event that starts it."""
    kinds = _first_events(agent)
    forms = {tag: form_for(kind, {}, ()) for tag, kind in kinds.items()}
    return {"chat": UserQueryReceived in kinds.values(), "forms": forms}


def say(agent: AgentLike, asked: requests.Say, who: Operator) -> None:
    """Returns once the event is durable, and the work goes on in the background."""
    event = event_from_form(_first_events(agent), asked.event, asked.data)
    if type(event) is Started and agent.machine._table.first.kind == "waiting":
        agent.run(id=asked.id, actor=who.actor, metadata=who.metadata)
    else:
        key = f"console {asked.key}"
        agent.send(asked.id, event, key=key, actor=who.actor, metadata=who.metadata, start=True, wait=False)


def updates(agent: AgentLike, id: str, after: str | None) -> list[Json]:
    async def read() -> list[Json]:
        stream = agent.stream(id, after=after, until="now")
        return [update.model_dump(mode="json", exclude={"images", "documents"}) async for update in stream]

    return agent._portal.block(read, "stream")


def _first_events(agent: AgentLike) -> dict[str, type[Event]]:
    """A machine that begins by waiting for anything but a query is just started, and then asks for what it takes."""
    table = agent.machine._table
    first, waits = table.first, table.first.kind == "waiting"
    declared = first.declared_inputs
    takes_any = not waits and declared in ((), (Event,))  # as an assistant's turn does
    converses = any(issubclass(kind, UserQueryReceived | FinalResponseReady) for kind in table.events)
    if (takes_any and converses) or UserQueryReceived in (first.takes if waits else declared):
        return {UserQueryReceived.__tag__: UserQueryReceived}
    kinds = [
        kind for kind in declared if is_event(kind) and not (waits or kind is Event or kind.__internal__)
    ]
    return {kind.__tag__: kind for kind in kinds or [Started]}
