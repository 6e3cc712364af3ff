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
    """A rule for `require=`: a state is entered, or a tool is called, only after something else has happened.

    `check` proves a rule on a state from the machine's table. A rule on a tool is enforced as each call is made,
    over the whole chat, which is the run with all its descendants. A call that breaks it fails as `"denied"`, with
    the code `"rule"`, and the model is told why.

    Args:
        state: What the rule protects: a state, a tool, or a list of tools. A tool's function will do for the tool.
        event: What must come first. For a state, it is a type of event that the run must have taken. For tools, it
            is a type of event, a tool that must have succeeded, or a list of which any one will do. In an
            assistant, `Approve` sends the call to a person.
        each: Whether it must happen again before every entry or call, and not only before the first.

    Raises:
        TypeError: An argument is none of those things.

    Example:
        ::

            from stateward.engine import Agent, ToolCallFailed, UserQueryReceived, only_after
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            async def sign_in(email: str) -> str:
                return "Signed in."

            async def refund(order: int) -> str:
                return "Paid back."

            model = ScriptedModel(tool_call(refund, order=7), "Please sign in first.")
            support = assistant(model, tools=[sign_in, refund], require=[only_after(refund, sign_in)])
            outcome = Agent(support).run(UserQueryReceived(content="Refund order 7"))
            assert outcome.log.last(ToolCallFailed).kind == "denied"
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
    """A rule for `require=`: a tool is called only if your function allows that call.

    A call that is refused fails as `"denied"`, with the code `"rule"`, and the model is told why. Calls whose
    guards read the log are made one at a time, so each is judged with the results of those before it.

    Args:
        tools: A tool or its function, or a list of them.
        guard: A plain function of `(log, arguments)` that does no I/O. `log` covers the run and the calls of its
            descendants, and `arguments` is a dict of validated values. Only True allows the call. To say why it
            refuses, the guard returns the reason as text. A guard that raises refuses too.

    Raises:
        TypeError: `tools` holds something else, or the guard is async or does not take two arguments.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived, only_if
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            async def refund(amount: float) -> str:
                return "Paid back."

            def small(log, arguments):
                return arguments["amount"] <= 100 or "The most is 100."

            model = ScriptedModel(tool_call(refund, amount=250), "That is too much.")
            support = assistant(model, tools=[refund], require=[only_if(refund, small)])
            Agent(support).run(UserQueryReceived(content="Refund 250"))
            assert "The most is 100." in model.requests[1].messages[-1].content
    """
    usage = "only_if takes tools and a guard: only_if(refund, own_order). For a state, put .when(guard) on its rows."
    made, bare = _tools(_listed(tools, usage), usage)
    if is_async(guard) or not takes(guard, 2):
        raise TypeError(
            "the guard of only_if must be a plain function of (log, arguments), which does no I/O."
        )
    return CalledOnlyIf(made, bare, guard)


def at_most_once(state: object, *, per: str | Sequence[str] = ()) -> Requirement:
    """A rule for `require=`: a state is entered, or a tool is called, once or never.

    For a state, `check` proves that no run enters it twice, not even to retry. For tools, a second call in the same
    chat (the run with all its descendants) fails as `"denied"`, with the code `"rule"`. A call that is known to
    have had no effect does not count, but one whose outcome is unknown does.

    Args:
        state: A state, a tool or its function, or a list of tools. The tools in a list share the one call.
        per: For tools: the name of an argument, or a list of names. One call is then allowed for each value. If a
            tool has no such argument, `Machine` raises `DefinitionError`.

    Raises:
        TypeError: An argument is of another kind, or `per` is given for a state.

    Example:
        ::

            from stateward.engine import Agent, UserQueryReceived, at_most_once
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            paid = []

            async def refund(order: int) -> None:
                paid.append(order)

            model = ScriptedModel(*[tool_call(refund, order=order) for order in (7, 7, 8)], "Done.")
            support = assistant(model, tools=[refund], require=[at_most_once(refund, per="order")])
            Agent(support).run(UserQueryReceived(content="Refund orders 7 and 8"))
            assert paid == [7, 8]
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
