"""The options of `evaluate`, and the checks that they make sense together."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from stateward.engine.core.app import App
from stateward.engine.core.limits import Limits
from stateward.engine.core.machine import Machine
from stateward.engine.core.rules.rulebook import tools_in
from stateward.engine.hooks.hook import Hook
from stateward.engine.runtime.agent import Agent
from stateward.engine.runtime.outcome import Outcome
from stateward.engine.runtime.services import DepsFor
from stateward.engine.testing.evaluation.results import RunResult

Passes = Callable[[Outcome, Outcome], object]

_OF_AN_AGENT = ("deps", "deps_for", "hooks", "limits")


class Options(TypedDict, total=False):
    """The keyword arguments of `evaluate`."""

    deps: Any
    deps_for: DepsFor | None
    hooks: Sequence[Hook]
    limits: Limits | None
    assume: Collection[str]
    live: bool
    repeat: int
    fakes: Mapping[str, Callable[..., Any]] | None
    passes: Passes | None
    evaluators: Sequence[Any] | None
    on_result: Callable[[RunResult], object] | None


def machine_and_arguments(target: Machine | App | Agent, options: Options) -> tuple[Machine, dict[str, Any]]:
    """The machine, and the arguments of an `Agent` for it. Those in `options` replace the target's own."""
    if not isinstance(target, Machine | App | Agent):
        raise TypeError(f"evaluate needs a Machine, not {target!r}.{' Call it first.' * callable(target)}")
    given: dict[str, Any] = {
        name: value
        for name, value in options.items()
        if name in _OF_AN_AGENT and value is not None and not (name == "hooks" and value == ())
    }
    if isinstance(target, Machine):
        return target, given
    owner = target._services if isinstance(target, Agent) else target
    own = {name: getattr(owner, name, None) for name in _OF_AN_AGENT}
    if given.keys() & {"deps", "deps_for"}:
        own |= {"deps": None, "deps_for": None}
    return target.machine, own | given


def unknown_fakes(fakes: Iterable[str], machines: Iterable[Machine], called: Iterable[str]) -> set[str]:
    """The fakes of tools that no state lists and that are not among those `called`, which is read only if need be.

    Such a fake is a `ValueError` if the machines' tools are all known.
    """
    tables = [machine._table for machine in machines]
    listed = {tool.schema.name for tool in tools_in(tables)}
    names, unknown, rest = set(listed), set(fakes) - listed, iter(called)
    while unknown and (name := next(rest, None)) is not None:
        names.add(name)
        unknown.discard(name)
    if unknown and listed and not any(node.state._tools_from for table in tables for node in table.leaves):
        raise ValueError(
            f"there is no tool {min(unknown)!r} to fake. There are: {', '.join(sorted(names))}. "
            "No state lists it in its tools=, and none of these runs called it."
        )
    return unknown


def check_live_options(options: Options) -> None:
    repeat, fakes, passes = options.get("repeat", 1), options.get("fakes"), options.get("passes")
    if type(repeat) is not int or repeat < 1:
        raise ValueError(f"repeat={repeat!r} must be a whole number from 1.")
    if fakes is not None and not (
        isinstance(fakes, Mapping) and all(isinstance(k, str) and callable(v) for k, v in fakes.items())
    ):
        raise TypeError('fakes= needs a function for each tool\'s name, as in {"get_order": fake_order}.')
    if passes is not None and not callable(passes):
        raise TypeError("passes= needs a function of (stored, replayed), which are outcomes.")
    if (has_evaluators := options.get("evaluators") is not None) and passes is not None:
        raise TypeError("pass passes= or evaluators= to say what passes, not both.")
    if not options.get("live") and (repeat > 1 or fakes or passes or has_evaluators):
        name = "repeat" if repeat > 1 else "fakes" if fakes else "passes" if passes else "evaluators"
        raise ValueError(
            f"{name} is for a live evaluation: a recorded one comes out the same each time. Make it live."
        )
