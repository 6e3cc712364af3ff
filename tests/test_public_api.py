"""Every public name, argument and flag is a promise, pinned in public_api.txt.

After adding to them, run `python -m tests.test_public_api`. In its diff, lines may only appear.
"""

import ast
import dataclasses
import importlib
import inspect
from pathlib import Path

import typer
from pydantic import BaseModel

from stateward.engine import cli
from stateward.engine.journal.store import Store

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    *(
        "diagrams",
        "engine",
        "engine.correction",
        "engine.hooks",
        "engine.temporal",
        "engine.testing",
        "engine.tools",
    ),
    *("machines", "machines.assistants", "machines.fleets", "machines.mail", "machines.practice"),
    *("machines.provisioning", "machines.publishing"),
]
MADE_BY_THE_ENGINE = {
    *(
        "Breach",
        "Call",
        "Change",
        "Confirm",
        "DeadLetter",
        "DefinitionError",
        "Diff",
        "Finding",
        "Fold",
        "Log",
    ),
    *("Outcome", "Picture", "Received", "Record", "Rehearsal", "Report", "Subscription", "Trial"),
}


def assigned(cls):
    """The public attributes that a class's methods set."""
    tree = ast.parse(inspect.getsource(cls)) if cls.__qualname__ == cls.__name__ else ast.Pass()
    stores = (n for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return {n.attr for n in stores if getattr(n.value, "id", None) == "self" and n.attr[0] != "_"}


def arguments(path, function, skip=0):
    """A line for each, so that a new optional one changes no old line."""
    yield f"{path}()"
    for place, parameter in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        default = parameter.default
        plain = default is None or type(default) in (bool, int, float, str) or default == ()
        shown = "" if default is parameter.empty else f" = {default!r}" if plain else " = ..."
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        position = f"{place}: " if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{path}({position}{stars}{parameter.name}{shown})"


def members(path, cls):
    yield path
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stateward.")]
    if issubclass(cls, BaseModel):
        yield from (
            f"{path}.{name}{'' if f.is_required() else ' = ...'}" for name, f in cls.model_fields.items()
        )
    elif dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    if any("__init__" in vars(base) for base in ours) and not getattr(cls, "_is_protocol", False):
        if cls.__name__ not in MADE_BY_THE_ENGINE:
            yield from arguments(path, cls.__init__, skip=1)
    if issubclass(cls, Store):  # a store's methods are the engine's own
        return
    yield from (f"{path}.{name}" for base in ours for name in assigned(base))
    for name in {
        name for base in ours for name in vars(base) if name[0] != "_" and not name.startswith("model_")
    }:
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member := getattr(member, "__func__", member)):
            yield from arguments(f"{path}.{name}", member, skip=1)
        else:
            yield f"{path}.{name}"


def surface():
    for name in MODULES:
        module = importlib.import_module(f"stateward.{name}")
        for exported in module.__all__:
            path, value = f"{name}.{exported}", getattr(module, exported)
            if inspect.isclass(value):
                yield from members(path, value)
            else:
                yield from arguments(path, value) if inspect.isroutine(value) else [path]
    for name, command in typer.main.get_command(cli._program("")).commands.items():
        yield f"$ stateward {name}"
        yield from (
            f"$ stateward {name} {flag}" for p in command.params for flag in (*p.opts, *p.secondary_opts)
        )


def test_no_public_name_or_argument_has_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(surface())) == []


def test_nothing_has_become_public_by_accident():
    assert sorted(set(surface()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(set(surface()))) + "\n")
