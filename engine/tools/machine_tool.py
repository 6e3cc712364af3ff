"""A machine as a tool. The fields of its first event are the arguments, and a turn runs it as a child."""

import copy
import inspect
import json
from typing import Any

from pydantic import JsonValue, ValidationError

from stateward.engine.core.codec import parse
from stateward.engine.core.errors import explain
from stateward.engine.core.events import Event, is_event
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import legal_name
from stateward.engine.core.table import Table
from stateward.engine.core.vocabulary import UserQueryReceived


class MachineCall:
    """What stands for a machine as a tool's function. It has the signature of the machine's first event."""

    def __init__(self, machine: Machine, name: str | None) -> None:
        if machine._for_one_task is not None:
            machine = machine._for_one_task(name)
        self.machine, self.__name__ = machine, legal_name(machine.name)
        _require_an_end(machine._own_table)
        self.first_event = kind = _first_event(machine._own_table)
        kind.model_rebuild()
        # A model writes a sub-agent's task. It has no files to attach, and must not make up a history.
        hidden = (
            UserQueryReceived.model_fields.keys() - {"content"} if issubclass(kind, UserQueryReceived) else ()
        )
        parameters = []
        for field_name, field in kind.model_fields.items():
            if field_name not in hidden:
                by_name = copy.copy(field)
                by_name.alias = by_name.validation_alias = by_name.serialization_alias = None
                keyword = inspect.Parameter.KEYWORD_ONLY
                parameters.append(
                    inspect.Parameter(field_name, keyword, default=by_name, annotation=field.annotation)
                )
        self.__signature__ = inspect.Signature(parameters, return_annotation=JsonValue)
        self.__doc__ = _description(machine, kind)

    def __call__(self, /, **arguments: Any) -> JsonValue:
        raise TypeError(
            f"{self.machine.name} is a machine, and only a turn can call it as a tool. "
            f"To run it from a table of your own, use Each(name, machine)."
        )

    def event_of(self, arguments: dict[str, Any]) -> Event:
        """Raises `ValueError` if the event's own validators refuse the arguments."""
        try:
            return self.first_event.model_validate(dict(arguments), by_name=True, by_alias=False)
        except ValidationError as error:
            raise ValueError(explain(error)) from None

    def stored_event(self, data: dict[str, JsonValue]) -> Event:
        return parse(self.first_event, json.dumps(data))


def _require_an_end(table: Table) -> None:
    if table.keep:
        raise TypeError(
            f"{table.name!r} lives for ever, so as a tool it would give no result. Drop forever=True."
        )
    for node in table.leaves:
        if (
            node.kind == "waiting"
            and node.takes
            and all(issubclass(t, UserQueryReceived) for t in node.takes)
        ):
            raise TypeError(
                f"{table.name!r} waits in {node.name!r} for a next query, which a tool is never sent. "
                "Lead its turn to a Final instead."
            )


def _first_event(table: Table) -> type[Event]:
    first = table.first
    declared = first.declared_inputs
    if declared == (Event,):  # it takes anything, as a turn does
        return UserQueryReceived
    kinds: list[type[Event]] = [kind for kind in declared if is_event(kind) and not kind.__internal__]
    returning = {edge.row.event for node in table.leaves for edge in node.edges if edge.target is first}
    if len(kinds) > 1:
        kinds = [kind for kind in kinds if kind not in returning]
    if len(kinds) != 1:
        raise TypeError(
            f"a tool's arguments are the fields of its machine's first event, and {table.name!r} does not say which "
            f"that is. Have {first.name!r} take one type, as in (run, order: Order) or State[Order](...)."
        )
    return kinds[0]


def _description(machine: Machine, kind: type[Event]) -> str:
    if issubclass(kind, UserQueryReceived) and not kind.__doc__:
        return (
            f"Give a task to {machine.name}, another agent, and get its answer. "
            "It sees nothing of this conversation, so tell it all that it needs."
        )
    return inspect.cleandoc(kind.__doc__ or machine._own_table.first.state._doc) or f"Run {machine.name}."
