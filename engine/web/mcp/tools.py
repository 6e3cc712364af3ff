"""The tools that stand for a machine: one for each event that can start it."""

import hashlib
import inspect
import json
import uuid
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stateward.engine.core.errors import explain
from stateward.engine.core.events import Event, is_event
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import legal_name
from stateward.engine.core.tool_schemas import with_object_root
from stateward.engine.core.vocabulary import Approve, Reject, Respond, UserQueryReceived
from stateward.engine.web.errors import Refused

_REQUEST_ID = {
    "type": "string",
    "description": "A new unique id. A call that repeats one does no work again, and gives that call's result.",
}


@dataclass(frozen=True)
class Call:
    """What a client has asked for: this event, under this key, to this run."""

    run: str
    key: str
    event: Event


class _Message(BaseModel):
    """One message of a chat."""

    # A caller has no files to attach, and must not make up a history.
    model_config = ConfigDict(extra="forbid", title="Message")

    message: str = Field(pattern=r"\S", description="What to say. It sees nothing else of your conversation.")
    chat_id: str | None = Field(None, description="To carry a chat on: the chat_id of its last result.")


class MachineTool:
    """Turns a tool's arguments into an event of one kind."""

    def __init__(self, name: str, machine: Machine, kind: type[Event]) -> None:
        self.name, self._kind, self.is_chat = legal_name(name), kind, kind is UserQueryReceived
        schema = with_object_root((_Message if self.is_chat else kind).model_json_schema())
        self.id_argument = "stateward_request_id" if "request_id" in schema["properties"] else "request_id"
        self.schema = schema | {"properties": schema["properties"] | {self.id_argument: _REQUEST_ID}}
        self.description = (
            f"Say something to {machine.name}, another agent, and get its answer."
            if self.is_chat
            else inspect.cleandoc(
                kind.__doc__ or f"Run {machine.name} on one {kind.__name__}, and get its result."
            )
        )

    def read(self, actor: str, arguments: dict[str, Any]) -> Call:
        fields = dict(arguments)
        key = fields.pop(self.id_argument, None) or uuid.uuid4().hex
        # So that a call which is sent again finds its run, though its sender never learnt the run's id.
        run = f"mcp-{hashlib.sha256(json.dumps([actor, self.name, key]).encode()).hexdigest()[:24]}"
        try:
            if not self.is_chat:
                return Call(run, key, self._kind.model_validate_json(json.dumps(fields)))
            said = _Message.model_validate(fields)
        except ValidationError as error:
            raise Refused(400, f"the arguments do not fit the tool's schema: {explain(error)}.") from None
        return Call(said.chat_id or run, key, UserQueryReceived(content=said.message))


def tools_of(machine: Machine) -> dict[str, MachineTool]:
    """By name. A first state that takes anything is given a query, as on the command line."""
    table = machine._table
    first = table.first
    retried = {edge.row.event for node in table.leaves for edge in node.edges if edge.target is first}
    declared = first.takes if first.kind == "waiting" else first.accepts
    kinds = [
        kind
        for kind in declared
        if is_event(kind)
        and kind is not Event
        and not kind.__internal__
        and kind not in (Approve, Reject, Respond)
    ]
    kinds = (
        [kind for kind in kinds if first.kind == "waiting" or kind not in retried]
        or kinds
        or [UserQueryReceived]
    )
    names = [machine.name] if len(kinds) == 1 else [f"{machine.name[:30]}_{kind.__name__}" for kind in kinds]
    tools = (MachineTool(name, machine, kind) for name, kind in zip(names, kinds, strict=True))
    return {tool.name: tool for tool in tools}
