"""What the command line needs in order to run a machine on a user's files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stateward.engine.core.events import Event
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine


@dataclass(frozen=True)
class Input:
    """One piece of work. With `send`, it goes to the run `id`, which is started if need be."""

    event: Event
    _: KW_ONLY
    id: str | None = None
    label: str = ""
    """Where it came from, such as a file's name."""
    send: bool = False
    key: str | None = None


@dataclass(frozen=True)
class BadInput:
    """Something that could not be read: one line that names it and the cause. The rest of a batch still runs."""

    message: str


@dataclass(frozen=True)
class App:
    """A machine and what it needs, for `stateward` to run. A target may be this, or a function that returns it.

    `read` turns one INPUT argument into work. `feed`, if given, is run by `stateward serve` as
    `await feed(agent)` to bring work in. `describe(outcome)` gives lines to show a person about a run.
    """

    machine: Machine
    _: KW_ONLY
    deps: Any = None
    hooks: Sequence[Any] = ()
    limits: Limits | None = None
    read: Callable[[str], Iterable[Input | BadInput]] | None = None
    feed: Callable[[Any], Any] | None = None
    describe: Callable[[Any], Iterable[str]] | None = None
