"""Every public name, argument and flag is a promise, pinned in public_api.txt.

After adding to them, run `python -m tests.test_public_api`. In its diff, lines may only appear.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import typing
from importlib import metadata
from pathlib import Path

import typer
from pydantic import BaseModel

from stateward.engine import cli
from stateward.engine.core.rows import On
from stateward.engine.correction.refining import Refinement
from stateward.engine.journal.store import Store
from stateward.engine.testing.evaluation.results import Measures, Replay

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "diagrams", "engine", "engine.correction", "engine.hooks", "engine.temporal", "engine.testing", "engine.tools",
    "engine.updates", "engine.web",
    "machines", "machines.assistants", "machines.fleets", "machines.mail", "machines.outage", "machines.practice",
    "machines.provisioning", "machines.provisioning.practice", "machines.publishing", "machines.publishing.practice",
]  # fmt: skip
MADE_BY_THE_ENGINE = {
    "Applied", "Breach", "Call", "Change", "Comparison", "Confirm", "DeadLetter", "DefinitionError", "Diff",
    "Difference", "Divergence", "Evaluation", "Finding", "Fold", "InboxItem", "Log", "On", "Outcome", "Picture",
    "Received", "Record", "Rehearsal", "Report", "RunResult", "Subscription", "Tool", "Trial",
}  # fmt: skip
EXPORTED = {
    f"{name}.{exported}": getattr(module, exported)
    for name, module in ((name, importlib.import_module(f"stateward.{name}")) for name in MODULES)
    for exported in module.__all__
} | {"engine.State.on(...)": On}
PATHS = {value: path for path, value in EXPORTED.items() if inspect.isclass(value)}


def assigned(cls):
    """The public attributes that a class's methods set."""
    tree = ast.parse(inspect.getsource(cls)) if cls.__qualname__ == cls.__name__ else ast.Pass()
    stores = (n for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return {n.attr for n in stores if getattr(n.value, "id", None) == "self" and n.attr[0] != "_"}


def arguments(path, function, skip=0):
    """A line for each, so that a new optional one changes no old line."""
    yield f"{path}()"
    for form in typing.get_overloads(function) if inspect.isfunction(function) else ():
        named = inspect.signature(form).parameters.values()
        yield from (
            line for p in named if p.kind is p.KEYWORD_ONLY for line in _lines(path, [p]) if "=" in line
        )
    yield from _lines(path, list(inspect.signature(function).parameters.values())[skip:])


def _lines(path, parameters):
    for place, parameter in enumerate(parameters):
        default = parameter.default
        plain = default is None or type(default) in (bool, int, float, str) or default == ()
        shown = "" if default is parameter.empty else f" = {default!r}" if plain else " = ..."
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        position = f"{place}: " if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{path}({position}{stars}{parameter.name}{shown})"


def members(path, cls):
    """What a class has from a public base is pinned there, so here it is enough to name the base."""
    yield path
    public = [base for base in cls.__mro__[1:] if base in PATHS]
    yield from (f"{path} is a {PATHS[base]}" for base in public)
    yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:-1] if base.__module__ == "builtins")
    ours = [b for b in cls.__mro__ if b.__module__.startswith("stateward.")]
    own = [
        base for base in ours if not any(issubclass(other, base) for other in public if not is_protocol(base))
    ]
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            if any(name in inspect.get_annotations(base) for base in own):
                yield f"{path}.{name}{'' if field.is_required() else ' = ...'}"
    elif dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    elif typing.is_typeddict(cls):
        yield from (f"{path}[{key!r}]" for key in cls.__annotations__)
    if any("__init__" in vars(base) for base in own) and not is_protocol(cls):
        if cls.__name__ not in MADE_BY_THE_ENGINE:
            yield from arguments(path, cls.__init__, skip=1)
    if issubclass(cls, Store):  # a store's methods are the engine's own
        return
    yield from (f"{path}.{name}" for base in own for name in assigned(base))
    for name in {name for base in own for name in vars(base) if not name.startswith(("_", "model_"))}:
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member := getattr(member, "__func__", member)):
            yield from arguments(f"{path}.{name}", member, skip=1)
        else:
            yield f"{path}.{name}"


def is_protocol(cls):
    return getattr(cls, "_is_protocol", False)


def surface():
    for path, value in EXPORTED.items():
        if inspect.isclass(value):
            yield from members(path, value)
        else:
            yield from arguments(path, value) if inspect.isroutine(value) else [path]
    for path, cls in (("replays[...]", Replay), ("stored", Measures)):  # handed to users, but not exported
        yield from (f"engine.testing.RunResult.{path}.{field.name}" for field in dataclasses.fields(cls))
    yield from (f"engine.correction.refine(...).{name}" for name in vars(Refinement) if name[0] != "_")
    program = typer.main.get_command(cli._program(""))
    for name, command in {"": program, **program.commands}.items():
        flags = (flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        yield from (" ".join(f"$ stateward {name} {flag}".split()) for flag in ("", *flags))
    for entry in metadata.entry_points(group="stateward.machines"):
        yield from arguments(f"$ --set {entry.name}", entry.load())
    for folder in ("engine", "machines"):
        for file in (PINNED.parents[1] / folder).rglob("*.py"):
            yield from (f"$ {name}=" for name in re.findall(r"STATEWARD_[A-Z_]+", file.read_text()))


def test_no_public_name_or_argument_has_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(surface())) == []


def test_nothing_has_become_public_by_accident():
    assert sorted(set(surface()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(set(surface()))) + "\n")
