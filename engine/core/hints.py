"""What a function's annotations say, even when they are strings that name local classes."""

import contextlib
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from stateward.engine.core.introspect import without_partials


class Hints:
    """A function's annotations. Make it while the function is being defined, to see the locals around it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self.signature = inspect.signature(function)
        except ValueError:  # a built-in with no signature
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        self._globals = getattr(inspect.unwrap(without_partials(function)), "__globals__", {})
        self._annotations = {name: p.annotation for name, p in self.signature.parameters.items()}
        self._annotations["return"] = self.signature.return_annotation
        self._resolved: dict[str, Any] = {}
        has_strings = any(isinstance(hint, str) for hint in self._annotations.values())
        local_names = self._enclosing_locals() if has_strings else {}
        for name in self._annotations:
            self._resolve(name, local_names)

    def of(self, name: str) -> Any:
        """The annotation of a parameter or of "return"; `Any` if it is missing or cannot be found."""
        if name not in self._resolved:
            self._resolve(name, {})
        return self._resolved.get(name, Any)

    def at(self, index: int) -> Any:
        names = list(self.signature.parameters)
        return self.of(names[index]) if index < len(names) else Any

    @property
    def returns(self) -> Any:
        hint = self.of("return")
        return typing.get_args(hint)[-1] if typing.get_origin(hint) in (Awaitable, Coroutine) else hint

    def _resolve(self, name: str, local_names: dict[str, Any]) -> None:
        if self._annotations[name] is inspect.Signature.empty:
            self._resolved[name] = Any
            return
        holder = types.SimpleNamespace(__annotations__={name: self._annotations[name]})
        with contextlib.suppress(NameError, AttributeError, TypeError, SyntaxError):
            self._resolved |= typing.get_type_hints(holder, self._globals, local_names, include_extras=True)

    def _enclosing_locals(self) -> dict[str, Any]:
        frame = inspect.currentframe()
        while frame is not None and frame.f_globals is not self._globals:
            frame = frame.f_back
        return dict(frame.f_locals) if frame is not None else {}


def members(hint: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or the hint alone. Empty for one that names no type, such as `Any`."""
    hint = getattr(hint, "__value__", hint)  # a `type` alias
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return members(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return tuple(member for part in typing.get_args(hint) for member in members(part))
    if hint in (Any, typing.NoReturn, typing.Never, object) or isinstance(hint, typing.TypeVar):
        return ()
    return (hint,)
