"""Recognising pydantic-ai's models without importing it, which takes seconds."""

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


def name_of_model(model: PydanticAIModel) -> str:
    return f"{model.system}:{model.model_name}"
