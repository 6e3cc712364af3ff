"""`run.choose`: a model picks the event that leaves a state, from those that the table allows."""

import functools
import inspect
import operator
from typing import Any, Literal

from pydantic import BaseModel, create_model

from stateward.engine.core.events import Event
from stateward.engine.core.messages import Model
from stateward.engine.core.run import Prompt
from stateward.engine.runtime.activity.context import ActivityContext
from stateward.engine.runtime.activity.models import ask


async def choose(
    run: ActivityContext, model: str | Model, prompt: Prompt, *, system: str | None = None, **settings: Any
) -> Event:
    events = _allowed_events(run)
    if not events:
        raise TypeError(f"{run.state!r} has no row for an event that a model may choose. Add one.")

    def allowed(answer: Any) -> None:
        event = answer.choice.data
        if run.host.interpreter.would_take(event, run.host.services.now()) is None:
            rows = " or ".join(edge.label for edge in run.node.edges if isinstance(event, edge.row.event))
            raise ValueError(
                f"this {event.__tag__} does not pass {rows}. Change it, or choose another event."
            )

    # Some servers enforce a schema without showing it to the model, so the options are also listed in the prompt.
    options = (f"- {event.__tag__}: {inspect.cleandoc(event.__doc__ or '')}".rstrip(": ") for event in events)
    instructions = "\n".join(
        [*([system, ""] if system else []), "Choose exactly one of these events.", *options]
    )
    answer = await ask(
        run, model, prompt, output=_choice_model(events), check=allowed, system=instructions, **settings
    )
    chosen: Event = answer.choice.data
    return chosen


def _allowed_events(run: ActivityContext) -> tuple[type[Event], ...]:
    """The activity's return types, or else the events of its state's own rows, that a row can still take."""
    node, run_state = run.node, run.run_state
    edges = [
        edge
        for edge in node.edges
        if edge.row.action != "defer" and not (edge.row.bound and run_state.taken(edge) >= edge.row.bound)
    ]
    if node.returns:
        routed = tuple(edge.row.event for edge in edges)
        found = [event for event in (*node.returns, *routed) if issubclass(event, node.returns)]
        found = [event for event in found if issubclass(event, routed)]
    else:
        found = [edge.row.event for edge in edges if edge.owner is node]
    return tuple(dict.fromkeys(event for event in found if event is not Event and not event.__internal__))


@functools.lru_cache(maxsize=256)
def _choice_model(events: tuple[type[Event], ...]) -> type[BaseModel]:
    literal: Any = Literal
    options = [
        create_model(f"Choose{event.__name__}", event=(literal[event.__tag__], ...), data=(event, ...))
        for event in events
    ]
    return create_model("Choice", choice=(functools.reduce(operator.or_, options), ...))
