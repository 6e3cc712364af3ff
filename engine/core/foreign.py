"""Recognising pydantic-ai's models and tools without importing it, which takes seconds."""

from typing import Protocol, TypeGuard


class PydanticAIModel(Protocol):
    """A `pydantic_ai.models.Model`, for type checkers that may not have that package."""

    @property
    def system(self) -> str: ...

    @property
    def model_name(self) -> str: ...


def is_pydantic_ai_model(value: object) -> TypeGuard[PydanticAIModel]:
    return any(
        (base.__module__, base.__name__) == ("pydantic_ai.models", "Model") for base in type(value).__mro__
    )


def refuse_pydantic_ai_tool(value: object) -> None:
    """Raise `TypeError` for one of its tools or toolsets, which only its own agents can run."""
    bases = {base.__name__ for base in type(value).__mro__ if base.__module__.startswith("pydantic_ai.")}
    if "Tool" in bases:
        fix = "Give its .function"
    elif "AbstractToolset" in bases:
        fix = (
            "For an MCP server, give MCPServer(...).tools(). "
            "For functions, give [each.function for each in toolset.tools.values()]"
        )
    else:
        return
    raise TypeError(
        f"this {type(value).__name__} is pydantic-ai's, and Stateward takes only that library's models. "
        f"{fix}, with a Run in place of any RunContext."
    )


def name_of_model(model: PydanticAIModel) -> str:
    return f"{model.system}:{model.model_name}"
