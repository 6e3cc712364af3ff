"""What the command line needs in order to run a machine on a user's files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from stateward.engine.core.events import Event
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine


@dataclass(frozen=True)
class Input:
    """One piece of work that an `App` has read for `stateward run`.

    Attributes:
        event: The first event of a new run, or with `send`, the event to send.
        id: The run's id. If a run has that id already, no second one is started.
        label: Where it came from, such as a file's name, for the command to show.
        send: Whether to send the event to the run `id`, which is started if it does not exist.
        key: With `send`: an idempotency key, so that the run takes the event only once.
    """

    event: Event
    _: KW_ONLY
    id: str | None = None
    label: str = ""
    send: bool = False
    key: str | None = None


@dataclass(frozen=True)
class BadInput:
    """Something that an `App` could not read. The command reports it, and still runs the rest of the batch.

    Attributes:
        message: One line that names the input and says what is wrong with it.
    """

    message: str


@dataclass(frozen=True)
class App:
    """A machine with all that the `stateward` command needs to run it.

    The command's TARGET may name an app, or a function that returns one.

    Attributes:
        machine: The machine to run.
        deps: What activities get as `run.deps`, as for `Agent`.
        hooks: Hooks for every run, as for `Agent`.
        limits: How much each run may use, as for `Agent`.
        read: A function that turns one INPUT argument of `stateward run` into work. It gives an `Input` for each
            piece, and a `BadInput` for what it cannot read.
        feed: An async function of the agent, which `stateward serve` runs to bring work in.
        describe: A function of an `Outcome` that gives lines to show a person about that run.
    """

    machine: Machine
    _: KW_ONLY
    deps: Any = None
    hooks: Sequence[Any] = ()
    limits: Limits | None = None
    read: Callable[[str], Iterable[Input | BadInput]] | None = None
    feed: Callable[[Any], Any] | None = None
    describe: Callable[[Any], Iterable[str]] | None = None
