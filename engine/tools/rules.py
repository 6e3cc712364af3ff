"""`only_after`, `only_if` and `at_most_once`: rules on states, which are proved, and on tools, which are enforced."""

from collections.abc import Iterable, Sequence
from typing import Any

from stateward.engine.core.arguments import takes
from stateward.engine.core.events import is_event
from stateward.engine.core.introspect import is_async
from stateward.engine.core.proof.requirements import AtMostOnce, OnlyAfter, Requirement
from stateward.engine.core.rules.kinds import CalledAtMostOnce, CalledOnlyAfter, CalledOnlyIf, CallGuard
from stateward.engine.core.states import State
from stateward.engine.tools.decorator import tool
from stateward.engine.tools.tool import Tool

_Tools = tuple[Tool[..., Any], ...]


def only_after(state: object, event: object, *, each: bool = False) -> Requirement:
    """For `require=`: something must have happened first. With `each`, it must happen again before every time.

    `only_after(state, Event)`: the state is never entered unless the run has taken such an event. `check` proves it.

    `only_after(tools, first)`: a call of the tool, or of any in a list, is refused unless `first` has happened in the
    chat. That is a tool, which must have succeeded, or a type of event, or a list of which any one will do. In an
    assistant, `only_after(tools, Approve)` sends the call to a person.

    Raises `TypeError` for anything else.
    """
    if not isinstance(each, bool):
        raise TypeError(f"each= takes True or False, not {each!r}.")
    usage = "only_after takes a state and a type of event, or tools and what comes first: only_after(refund, Approve)."
    if isinstance(state, State):
        if not is_event(event):
            raise TypeError(usage)
        return OnlyAfter(state, event, each)  # type: ignore[arg-type]
    first = _listed(event, usage)
    tools, bare = _tools(_listed(state, usage), usage)
    after, also_bare = _tools([one for one in first if not is_event(one)], usage)
    return CalledOnlyAfter(tools, bare + also_bare, after, tuple(filter(is_event, first)), each)


def only_if(tools: object, guard: CallGuard) -> Requirement:
    """For `require=`: a call of the tool, or of any in a list, is refused unless `guard(log, arguments)` returns True.

    `log` is the whole chat's, and `arguments` is a dict of validated values. To say why it refuses, the guard returns
    the reason as text. A guard that raises refuses too. Calls whose guards read the log are made one at a time, so
    each is judged with the results of those before it.

    Raises `TypeError` unless the guard is a plain function of two arguments.
    """
    usage = "only_if takes tools and a guard: only_if(refund, own_order). For a state, put .when(guard) on its rows."
    made, bare = _tools(_listed(tools, usage), usage)
    if is_async(guard) or not takes(guard, 2):
        raise TypeError(
            "the guard of only_if must be a plain function of (log, arguments), which does no I/O."
        )
    return CalledOnlyIf(made, bare, guard)


def at_most_once(state: object, *, per: str | Sequence[str] = ()) -> Requirement:
    """For `require=`: something happens once or never.

    `at_most_once(state)`: no run enters the state twice, not even to retry. `check` proves it.

    `at_most_once(tools)`: a second call in the chat is refused, and the tools in a list share the one call. `per`
    names an argument, or several, and allows one call for each value. A call that is known to have had no effect does
    not count, and one whose outcome is unknown does.

    Raises `TypeError` for anything else. `Machine` raises `DefinitionError` if a tool lacks an argument in `per`.
    """
    names = (per,) if isinstance(per, str) else tuple(per) if isinstance(per, Iterable) else (per,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError('per= takes the name of an argument, or a list of them: per="order".')
    if isinstance(state, State):
        if names:
            raise TypeError("per= is for tools, since a state has no arguments. Write at_most_once(state).")
        return AtMostOnce(state)
    usage = "at_most_once takes the state itself, or tools: at_most_once(charge)."
    return CalledAtMostOnce(*_tools(_listed(state, usage), usage), names)


def _listed(given: object, usage: str) -> list[Any]:
    if not isinstance(given, list | tuple | set | frozenset) and (callable(given) or not _is_iterator(given)):
        return [given]
    items: list[Any] = list(given)  # type: ignore[call-overload]
    if not items:
        raise TypeError(f"{usage} It was given an empty list.")
    return sorted(items, key=repr) if isinstance(given, set | frozenset) else items


def _is_iterator(given: object) -> bool:
    """Whether it is a generator, a dict's values or the like. Text and pydantic models are iterable too."""
    return isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "model_dump")


def _tools(given: list[Any], usage: str) -> tuple[_Tools, _Tools]:
    """The tools, and those of them that were given as something else."""
    made, bare = list[Tool[..., Any]](), list[Tool[..., Any]]()
    for one in given:
        if isinstance(one, str | State) or is_event(one):
            raise TypeError(f"{usage} {one!r} is not a tool. Pass the tool or its function.")
        if not isinstance(one, Tool):
            try:
                bare.append(one := _made_a_tool(one))
            except TypeError as error:
                raise TypeError(f"{usage} {error}") from None
        made.append(one)
    return tuple(made), tuple(bare)


def _made_a_tool(given: Any) -> Tool[..., Any]:
    try:
        return tool(given)
    except ValueError:  # no model could be told of its name, but `run.call` takes it
        return Tool(given)
