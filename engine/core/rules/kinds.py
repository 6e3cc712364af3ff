"""The three kinds of rule on a tool, and their words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from stateward.engine.core.events import Event
from stateward.engine.core.introspect import label_of
from stateward.engine.core.log import Log
from stateward.engine.core.vocabulary import Approve

CallGuard = Callable[[Log, dict[str, Any]], bool | str]


class RuledTool(Protocol):
    """The part of a tool that a rule needs."""

    name: str
    function: Callable[..., Any]
    repeatable: bool
    _adapts: object

    @property
    def _parameters(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class ToolRule:
    """A condition on each call of any of `tools`. `bare` are those of them that were given as plain functions."""

    tools: tuple[RuledTool, ...]
    bare: tuple[RuledTool, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return names_of(self.tools)

    @cached_property
    def id(self) -> str:
        """Its name in a ledger and in the journal, so stored format. The order of a list is no part of it."""
        return f"{' '.join(sorted(self.names))}: {self._terms}"

    @property
    def condition(self) -> str:
        """What it says of each of its tools, such as "only after sign_in"."""
        raise NotImplementedError

    @property
    def _terms(self) -> str:
        return self.condition

    def __str__(self) -> str:
        return f"{either(self.names)} is called {self.condition}"


@dataclass(frozen=True, eq=False)
class CalledOnlyAfter(ToolRule):
    """One of the tools `after` has succeeded, or one of `events` has happened. With `each`, since the last call."""

    after: tuple[RuledTool, ...]
    events: tuple[type[Event], ...]
    each: bool

    @cached_property
    def after_names(self) -> tuple[str, ...]:
        return names_of(self.after)

    @cached_property
    def approvals(self) -> tuple[type[Event], ...]:
        """Those of `events` that a person gives."""
        return tuple(kind for kind in self.events if issubclass(kind, Approve))

    @property
    def condition(self) -> str:
        wanted = either((*self.after_names, *(kind.__name__ for kind in self.events)))
        return f"only after {wanted}{', each time' if self.each else ''}"

    @property
    def _terms(self) -> str:
        wanted = sorted((*self.after_names, *(kind.__tag__ for kind in self.events)))
        return f"{'each ' if self.each else ''}after {' '.join(wanted)}"


@dataclass(frozen=True, eq=False)
class CalledOnlyIf(ToolRule):
    """`guard(log, arguments)` returns True."""

    guard: CallGuard

    @property
    def condition(self) -> str:
        return f"only if {label_of(self.guard)}"


@dataclass(frozen=True, eq=False)
class CalledAtMostOnce(ToolRule):
    """None of the tools has been called, with the same values of the arguments `per`."""

    per: tuple[str, ...]

    @property
    def condition(self) -> str:
        return f"at most once{' per ' if self.per else ''}{' and '.join(self.per)}"

    @property
    def _terms(self) -> str:
        return " ".join(("once", *sorted(self.per)))


def names_of(tools: tuple[RuledTool, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tool.name for tool in tools))


def either(words: tuple[str, ...]) -> str:
    """As in "a, b or c"."""
    return " or ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
