"""Rebuilding a generic event class such as `Found[Invoice]` from its tag, in a process that never subscripted it."""

import ast
import contextlib
import sys
import typing
from collections.abc import Collection, Iterator
from typing import Any, Literal

from stateward.engine.core.events import Event, subclasses

_SPECIAL: dict[str, Any] = {"...": ..., "None": None, "NoneType": None, "()": ()}


def origin_of(kind: type[Event]) -> type[Event] | None:
    """`Found` for `Found[Invoice]`, and None for a class that was not made by subscripting."""
    return typing.cast("type[Event] | None", kind.__pydantic_generic_metadata__["origin"])


def argument_modules(hint: Any) -> Iterator[str]:
    """The modules of the classes in the brackets, at any depth."""
    generic = getattr(hint, "__pydantic_generic_metadata__", None)
    for argument in generic["args"] if generic else typing.get_args(hint):
        if isinstance(argument, type):
            yield argument.__module__
        yield from argument_modules(argument)


def subscript(origin: type[Event], tag: str, modules: Collection[str]) -> type[Event] | None:
    """`origin` with the arguments that the tag spells, or None unless each is a class defined here.

    Nothing is imported or evaluated. `modules` decides between classes of one name.
    """
    with contextlib.suppress(LookupError, TypeError, ValueError, SyntaxError, RecursionError):
        made: type[Event] = origin[_arguments(tag, (*modules, origin.__module__))]  # type: ignore[index]
        return made
    return None


def with_any(origin: type[Event]) -> type[Event]:
    """`Found[Any]`, whose generic fields hold plain JSON data."""
    count = len(origin.__pydantic_generic_metadata__["parameters"])
    made: type[Event] = origin[(Any,) * count]  # type: ignore[index]
    return made


def _arguments(text: str, modules: Collection[str]) -> tuple[Any, ...]:
    """The types in the brackets of `name[...]`."""
    return tuple(_parse_type(part.strip(), modules) for part in _split(text.partition("[")[2][:-1]))


def _parse_type(text: str, modules: Collection[str]) -> Any:
    name, bracket, inside = text.partition("[")
    if name == "Literal":
        return typing.cast(Any, Literal)[ast.literal_eval(f"({inside[:-1]},)")]
    found = _SPECIAL[name] if name in _SPECIAL else _find_type(name, modules)
    return found[_arguments(text, modules)] if bracket else found


def _find_type(name: str, modules: Collection[str]) -> Any:
    for module in (*modules, "builtins"):
        found: Any = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if (isinstance(found, type) or hasattr(found, "__type_params__")) and found.__name__ == name:
            return found
    if name in typing.__all__:
        return getattr(typing, name)
    classes = [kind for kind in subclasses(object) if kind.__qualname__ == name]
    if likely := [kind for kind in classes if kind.__module__ in modules]:
        return likely[-1]
    if len({kind.__module__ for kind in classes}) != 1:
        raise LookupError(name)
    return classes[-1]


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside all brackets."""
    depth = start = 0
    for index, character in enumerate(text):
        depth += (character == "[") - (character == "]")
        if character == "," and depth == 0:
            yield text[start:index]
            start = index + 1
    yield text[start:]
