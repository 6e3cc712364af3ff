"""A LangChain tool as a function and its parameters. This module is imported only when one is given."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from pydantic import BaseModel

from stateward.engine.core.errors import Failure
from stateward.engine.core.langchain_schemas import langchain_schema
from stateward.engine.core.messages import Schema
from stateward.engine.core.run import Arguments, Run
from stateward.engine.core.tool_schemas import properties_of
from stateward.engine.loop import threads
from stateward.engine.loop.asyncio_bridge import on_asyncio
from stateward.engine.tools.parameters import parameters_of
from stateward.engine.tools.plain import Converter
from stateward.engine.tools.schema_parameters import SchemaParameters, with_names

_MAX_VALUES = 5_000_000
"""In one result, so that an endless iterator ends. The journal's own limit on a result is far lower."""


@dataclass(eq=False)
class LangChainFunction:
    """Calls a LangChain tool, with the call's key as its `InjectedToolCallId`."""

    tool: Any
    call_ids: tuple[str, ...]
    """The parameters that ask for that id."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LangChainFunction) and other.tool is self.tool

    def __hash__(self) -> int:
        return id(self.tool)

    async def __call__(self, run: Run[Any], /, **arguments: Any) -> Any:
        # LangChain turns the result of a whole tool call into text, so it gets one only if it must.
        is_whole = bool(self.call_ids) or arguments.get("type") == "tool_call"
        call = {"type": "tool_call", "id": run.key, "name": self.tool.name, "args": arguments}
        try:
            result = await _invoke(_without_handlers(self.tool), call if is_whole else arguments)
        except ToolException as error:
            if isinstance(handler := self.tool.handle_tool_error, bool) or not handler:
                raise
            words = _without_blocks(handler(error) if callable(handler) else handler)
            raise ToolException(words) from error
        return self._as_data(result)

    def _as_data(self, result: Any) -> Any:
        if isinstance(result, ToolMessage):
            if result.status == "error":
                raise Failure("permanent", str(_without_blocks(result.content)), code="tool_error")
            result = result.content
        if isinstance(result, ToolOutputMixin):
            raise TypeError(
                f"{self.tool.name} returned a {type(result).__name__}, which only LangGraph can carry out. "
                "Return plain data."
            )
        try:
            return Converter(_MAX_VALUES, attach=lambda file: file).convert(_without_blocks(result))
        except TypeError:  # it is not data, and LangChain would give the model this
            return str(result)


class _ModelParameters(SchemaParameters):
    """Validates with the tool's own pydantic model, if it has one, as LangChain will when it is called."""

    def __init__(self, function: LangChainFunction, schema: Schema) -> None:
        model = function.tool.args_schema
        self._model: Any = model if isinstance(model, type) else None
        self._call_ids = dict.fromkeys(function.call_ids, "id")
        own = parameters_of(function.__call__)
        super().__init__(own, schema.json_schema, checked=self._model is None)
        # LangChain would drop an unknown argument in silence, or let it stand for an injected one.
        self._is_open = isinstance(model, dict) or bool(schema.json_schema.get("additionalProperties"))
        self._taken |= {*_injected(function.tool, schema), "run_manager"} - set(self.names)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self.names):
            raise TypeError("too many positional arguments")
        return with_names(self.names, args, kwargs)

    def from_python(self, arguments: Mapping[str, Any]) -> Arguments:
        plain = super().from_python(arguments)
        # "NaN" passes for a float, and would slip past an approval test such as `amount > 100`.
        if self._model is not None and not _is_finite(self._fields(plain)):
            raise ValueError("a number must be finite")
        return plain

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The values that the tool's function will get."""
        return super().with_defaults(arguments) | ({} if self._model is None else self._fields(arguments))

    def _fields(self, arguments: dict[str, Any]) -> dict[str, Any]:
        validate = self._model.model_validate if issubclass(self._model, BaseModel) else self._model.parse_obj
        return {
            name: value for name, value in validate(arguments | self._call_ids) if name not in self._taken
        }

    def _takes(self, name: str) -> bool:
        return name in self.names or (self._is_open and name not in self._taken)


def adapt(given: Any) -> tuple[Callable[..., Any], Schema, SchemaParameters]:
    """A `TypeError` names any argument that only LangChain's own agents could fill in."""
    schema = langchain_schema(given)
    injected = _injected(given, schema)
    call_ids = tuple(name for name, (hint, _) in injected.items() if _is_call_id(hint))
    if needed := [
        name for name, (_, is_required) in injected.items() if is_required and name not in call_ids
    ]:
        raise TypeError(
            f"the LangChain tool {given.name} needs {needed[0]!r} injected, and only a tool call's id is. Give it "
            "a default, or write a @tool that takes `run: Run` first and passes it from run.deps to .invoke()."
        )
    function = LangChainFunction(given, call_ids)
    try:
        return function, schema, _ModelParameters(function, schema)
    except ValueError as error:
        raise ValueError(f"the schema of {given.name} cannot be used: {error}.") from None


def _injected(given: Any, schema: Schema) -> dict[str, tuple[Any, bool]]:
    """The arguments that are hidden from the model: the annotation of each, and whether it is required."""
    found: dict[str, tuple[Any, bool]] = {}
    function = getattr(given, "func", None) or getattr(given, "coroutine", None) or given._run
    hints = parameters_of(function).hints
    for name in hints.signature.parameters.keys() & getattr(given, "_injected_args_keys", ()):
        found[name] = hints.of(name), hints.signature.parameters[name].default is inspect.Parameter.empty
    if isinstance(model := given.args_schema, type):
        shown = {*properties_of(schema.json_schema), *get_all_basemodel_annotations(given.tool_call_schema)}
        for name, hint in get_all_basemodel_annotations(model).items():
            if name not in shown:
                is_new = issubclass(model, BaseModel)
                fields: Any = model.model_fields if is_new else model.__fields__  # type: ignore[attr-defined]
                found[name] = hint, fields[name].is_required() if is_new else fields[name].required
    return found


def _is_call_id(hint: Any) -> bool:
    marks = typing.get_args(hint)[1:]
    return any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in marks)


async def _invoke(tool: Any, given: dict[str, Any]) -> Any:
    is_async = tool.coroutine if hasattr(tool, "coroutine") else type(tool)._arun is not BaseTool._arun
    if is_async:
        try:
            return await on_asyncio(lambda: tool.ainvoke(given))
        except NotImplementedError as error:
            if not _is_from_a_stub(error):
                raise
    return await threads.call(tool.invoke, given)


def _is_from_a_stub(error: NotImplementedError) -> bool:
    """Whether `_arun` itself raised it. LangChain once required that method, so many tools have such a stub."""
    frame = error.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    return frame is not None and frame.tb_frame.f_code.co_name == "_arun"


def _without_handlers(tool: Any) -> Any:
    """A tool with `handle_tool_error` returns its errors as results, which would be journalled as successes."""
    if not (tool.handle_tool_error or tool.handle_validation_error):
        return tool
    copy = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
    vars(copy).update(_run=tool._run, _arun=tool._arun)  # so that any state it keeps stays in the original
    return copy


def _without_blocks(content: Any) -> Any:
    """A message's content blocks as text, with a note for each image or file. Any other value is left alone."""
    if not (isinstance(content, list) and content and all(map(_is_block, content))):
        return content
    return "\n".join(
        block["text"] if block["type"] == "text" else f"[{block.get('mime_type', block['type'])}, not shown]"
        for block in content
    )


def _is_block(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if value.get("type") == "text":
        return isinstance(value.get("text"), str) and value.keys() <= {
            "type",
            "text",
            "id",
            "annotations",
            "extras",
        }
    return value.get("type") in ("image", "image_url", "audio", "file") and bool(
        {"base64", "image_url"} & set(value)
    )


def _is_finite(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, dict | BaseModel):
        return all(map(_is_finite, dict(value).values()))
    return not isinstance(value, list | tuple | set | frozenset) or all(map(_is_finite, value))
