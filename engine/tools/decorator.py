"""`@tool`: making a `Tool` of a function, a JSON Schema, a machine or a LangChain tool."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from stateward.engine.core.durations import Duration
from stateward.engine.core.foreign import refuse_pydantic_ai_tool
from stateward.engine.core.langchain_schemas import LangChainTool, is_langchain_tool
from stateward.engine.core.machine import Machine
from stateward.engine.core.messages import Schema, legal_name
from stateward.engine.core.states import HasId
from stateward.engine.tools.machine_tool import MachineCall
from stateward.engine.tools.options import Approval, Verify
from stateward.engine.tools.parameters import parameters_of
from stateward.engine.tools.schema_parameters import SchemaParameters
from stateward.engine.tools.tool import Tool

P = ParamSpec("P")
T = TypeVar("T")

_NOT_DIRECT = (
    "the LangChain tool {} has return_direct=True, but its result goes to the model like any other. To end the "
    "turn with it, call it from a tool that returns an event for which the Turn has a row."
)


@overload
def tool(
    function: Callable[P, T],
    /,
    *,
    schema: Schema | None = None,
    name: str | None = None,
    description: str | None = None,
    timeout: Duration | None = None,
    repeatable: bool = False,
    approval: Approval = False,
    dependency: str | None = None,
    verify: Verify | None = None,
    hooks: Sequence[HasId] = (),
) -> Tool[P, T]: ...
@overload
def tool(
    function: LangChainTool | Machine,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    timeout: Duration | None = None,
    repeatable: bool = False,
    approval: Approval = False,
    dependency: str | None = None,
    verify: Verify | None = None,
    hooks: Sequence[HasId] = (),
) -> Tool[..., Any]: ...
@overload
def tool(
    *,
    schema: Schema | None = None,
    name: str | None = None,
    description: str | None = None,
    timeout: Duration | None = None,
    repeatable: bool = False,
    approval: Approval = False,
    dependency: str | None = None,
    verify: Verify | None = None,
    hooks: Sequence[HasId] = (),
) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(
    function: Any = None, /, *, schema: Schema | None = None, description: str | None = None, **terms: Any
) -> Any:
    """Make a `Tool` of a typed function or method, so that a model can call it.

    Write `@tool`, or `@tool(...)` with options. The function may be async or plain, and a plain one runs in a
    thread. Its signature and docstring tell the model what it does, and its arguments are validated. A first
    parameter annotated `Run` is filled in by the engine, and hidden from the model.

    Args:
        function: The function. It may also be a LangChain tool, or a `Machine`, which becomes a sub-agent that an
            assistant runs as a child. The fields of the machine's first event are then the arguments, and its last
            event is the result.
        schema: A `Schema` that describes the tool and validates its arguments, in place of the function's signature
            and docstring. The function gets the arguments as keywords.
        description: What a model is told of the tool, in place of the docstring.
        **terms: Any of these options.

            - `name`: The tool's name, if not the function's. It has up to 64 letters, digits, `_` or `-`.
            - `timeout`: Seconds or a `timedelta`, after which a call fails as `"unknown"`. A thread cannot be
              stopped, so a plain function runs on.
            - `repeatable`: True if calling it twice with one key is harmless. A call whose outcome is unknown then
              fails as `"transient"`, and may be retried.
            - `approval`: Whether a person must approve a call that a model asks for. Give True, an `Approver`, a
              list of approvers, or a plain function of `(args)` or `(run, args)` that returns one of those or
              False. `args` has the arguments as attributes.
            - `dependency`: The name of the service that the tool relies on, for breakers and rate limits.
            - `verify`: A function of `(args, result)` that is called after the tool has returned, and says whether
              the call really had its effect. If not, the call fails as `"soft"`. If the function itself fails, the
              call fails as `"unknown"`. It is not called after an exception, a timeout or a crash, so it never
              settles an unknown outcome. For that, see `recover` and `CallChecked`.
            - `hooks`: Hooks for this tool alone.

    Raises:
        TypeError: The function or machine cannot be a tool, it does not fit `schema`, or an option is of the wrong
            type.
        ValueError: The name is not allowed, or the JSON Schema is not valid.

    Example:
        ::

            from stateward.engine import Agent, Approve, UserQueryReceived, tool
            from stateward.engine.testing import ScriptedModel, tool_call
            from stateward.machines import assistant

            @tool(timeout=10, approval=lambda args: args.amount > 100)
            async def refund(order: str, amount: float) -> str:
                "Pay an order back."
                return f"Paid back {amount:g} for order {order}."

            model = ScriptedModel(tool_call(refund, order="7", amount=250), "Refunded.")
            agent = Agent(assistant(model, tools=[refund]))
            [call] = agent.run(UserQueryReceived(content="Refund order 7"), id="chat").pending
            assert agent.send("chat", Approve(call=call.id)).event.content == "Refunded."
    """
    if schema is not None:
        if not isinstance(schema, Schema):
            raise TypeError("write schema=Schema(name=..., description=..., json_schema={...}).")
        terms["name"] = terms.get("name") or schema.name
    if not isinstance(description, str | None):
        raise TypeError(f"description= takes text, not {type(description).__name__}.")

    def make(function: Any) -> Tool[..., Any]:
        made = (_of_machine if isinstance(function, Machine) else _of_function)(function, schema, terms)
        if description is not None and isinstance(made._parameters, SchemaParameters):
            made.schema = made.schema.model_copy(update={"description": description})
        made._description = description
        return made

    return make if function is None else make(function)


def _of_machine(machine: Machine, schema: Schema | None, terms: dict[str, Any]) -> Tool[..., Any]:
    if schema is not None:
        raise TypeError(f"the first event of {machine.name!r} gives its schema. Leave out schema=.")
    if terms.get("dependency") is not None:
        raise TypeError("a machine has no one dependency. Put dependency= on its own states and tools.")
    made = _of_function(MachineCall(machine, terms.get("name")), None, terms)
    made._adapts = machine
    return made


def _of_function(function: Any, schema: Schema | None, terms: dict[str, Any]) -> Tool[..., Any]:
    if isinstance(function, str):
        raise TypeError(f"write @tool(name={function!r}).")
    if isinstance(function, Tool):
        raise TypeError(f"{function.name} is a tool already. For other terms, pass its .function.")
    if not (callable(function) or is_langchain_tool(function)):
        refuse_pydantic_ai_tool(function)
        raise TypeError(
            f"this {type(function).__name__} is not a function. Give a function, a Machine or a LangChain tool."
        )
    made = Tool(function, **terms)
    if made.name != legal_name(made.name):
        raise ValueError(f"{made.name!r} cannot name a tool. Pass name= of up to 64 letters, digits, _ or -.")
    if is_langchain_tool(function):
        if schema is not None:
            raise TypeError(f"the LangChain tool {function.name} has a schema already. Leave out schema=.")
        if function.return_direct:
            warnings.warn(_NOT_DIRECT.format(function.name), stacklevel=4)
        return made
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{made.name} yields, and a tool gives one result. Return a list.")
    parameters = parameters_of(function)
    own = parameters.bound if "self" in parameters.names[:1] else parameters
    if any(map(own.is_run, own.signature.parameters.values())):
        raise TypeError(f"the Run parameter of {made.name} must be its first.")
    made._validates, made.__doc__ = True, function.__doc__
    if schema is not None:
        try:
            described = SchemaParameters(parameters, schema.json_schema)
        except ValueError as error:
            raise ValueError(f"the schema of {made.name} cannot be used: {error}.") from None
        if problem := (described if own is parameters else described.bound).mismatch():
            raise TypeError(f"the schema of {made.name} does not fit its function: {problem}.")
        made._describe(schema, described)
    return made
