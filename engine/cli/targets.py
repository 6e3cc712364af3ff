"""Loads the machine, app or agent that a TARGET and its settings name."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard, get_args

from pydantic import PydanticUserError, SecretBytes, SecretStr, TypeAdapter, ValidationError

from stateward.engine.cli.errors import UsageError, did_you_mean, summarize
from stateward.engine.core.app import App
from stateward.engine.core.errors import explain
from stateward.engine.core.machine import Machine
from stateward.engine.runtime.agent import Agent

_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s]+@")
_OWN_OPTIONS = {"model": "--model", "base_url": "--base-url"}


@dataclass(frozen=True)
class Target:
    """A TARGET, its settings and the working folder. It is stored as JSON, for later commands to rebuild."""

    name: str
    settings: Mapping[str, str]
    folder: str = field(default_factory=os.getcwd)

    def app(self) -> App:
        """The machine with its deps, hooks and limits. This opens no store."""
        return as_app(self.build())

    def load(self) -> object:
        """Import the object that the target names. If it is a function, call it with the settings."""
        with contextlib.redirect_stdout(sys.stderr):
            try:
                found = find(self.name)
                if _is_factory(found):
                    found = found(**self._arguments(found))
                elif self.settings and not callable(found):
                    raise UsageError(
                        f"{self.name} is not a function, so it takes no {_option(next(iter(self.settings)))}. "
                        "Make it a function with that keyword parameter."
                    )
            except UsageError:
                raise
            except (Exception, SystemExit) as error:
                raise UsageError(f"cannot load {self.name}: {summarize(error)}") from error
        return found

    def build(self) -> App | Agent:
        found = self.load()
        if not isinstance(found, Machine | App | Agent):
            raise UsageError(
                f"{self.name} gives a {type(found).__name__}. "
                "Name a Machine, an Agent, an App, or a plain function that returns one."
            )
        return App(found) if isinstance(found, Machine) else found

    def call_arguments(self) -> dict[str, Any] | None:
        """What `load` calls the target with, or None if the target is no function."""
        found = find(self.name)
        return self._arguments(found) if _is_factory(found) else None

    def _arguments(self, function: Callable[..., object]) -> dict[str, Any]:
        every = inspect.signature(function).parameters.values()
        named = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        rest = next((p for p in every if p.kind is p.VAR_KEYWORD), None)
        arguments = {}
        for key, text in self.settings.items():
            if (parameter := named.get(key, rest)) is None:
                known = ", ".join(named) or "none"
                raise UsageError(
                    f"{self.name} takes no {_option(key)}.{did_you_mean(key, named)} Its settings: {known}."
                )
            arguments[key] = _converted(key, text, _annotation(function, parameter))
        for parameter in named.values():
            if parameter.default is parameter.empty and parameter.name not in arguments:
                raise UsageError(
                    f"{self.name} needs {_option(parameter.name)}. Pass it, or give it a default."
                )
        return arguments


def as_app(built: App | Agent) -> App:
    if isinstance(built, App):
        return built
    services = built._services
    return App(built.machine, deps=services.deps, hooks=services.hooks, limits=services.limits)


def has_own_store(built: App | Agent, store: str | None) -> TypeGuard[Agent]:
    """Whether the target is an agent whose store is to be used, since it is durable and no --store was given."""
    return isinstance(built, Agent) and store is None and not built._store.in_memory


def shipped_targets() -> metadata.EntryPoints:
    """The targets that installed packages have given a short name, such as `inbox`."""
    return metadata.entry_points(group="stateward.machines")


def find(name: str) -> object:
    """The object that a short name, module:name or path/to/file.py:name stands for."""
    place, colon, attribute = name.rpartition(":")
    shipped = shipped_targets()
    if name in shipped.names:
        return shipped[name].load()
    if name.endswith(".py"):
        place, attribute = name, ""
    elif not (colon and place):
        raise UsageError(
            f"there is no target {name!r}.{did_you_mean(name, shipped.names)} "
            f"Name one of {', '.join(sorted(shipped.names))}; or your own, as module:name or path/to/file.py:name."
        )
    found: object = import_place(place)
    for part in attribute.split("."):
        if not hasattr(found, part):
            members = getattr(found, "__dict__", {})
            fit = [f"{place}:{k}" for k, v in members.items() if isinstance(v, Machine | App | Agent)]
            problem = f"{place} has no {attribute!r}." if attribute else f"say what to take from {place}."
            advice = f" Try {' or '.join(fit)}." if fit else did_you_mean(part, members)
            raise UsageError(problem + (advice or f" Write {place}:NAME."))
        found = getattr(found, part)
    return found


def import_place(place: str) -> ModuleType:
    """The module that the part of a TARGET before its colon names."""
    return _import_file(Path(place).expanduser()) if place.endswith(".py") else _import_module(place)


def _is_factory(found: object) -> TypeGuard[Callable[..., object]]:
    return callable(found) and not isinstance(found, type) and not inspect.iscoroutinefunction(found)


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise UsageError(
            f"{name!r} is not a module's name. Write package.module:name, or path/to/file.py:name."
        )
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"there is no module {name!r} in {os.getcwd()} or among the installed packages. "
            "For a file elsewhere, write path/to/file.py:name."
        ) from None


def _import_file(path: Path) -> ModuleType:
    """Import a file under the name that `import` would give it, so that its own imports work."""
    if not path.is_file():
        raise UsageError(f"there is no file {str(path)!r}. Check the path.")
    path = path.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    _search_first(Path.cwd())
    _search_first(root)
    with contextlib.suppress(ModuleNotFoundError, ValueError):
        spec = importlib.util.find_spec(".".join(parts))
        if spec and spec.origin and Path(spec.origin).resolve() == path:
            return importlib.import_module(spec.name)
    # Another module has the file's name, or that name cannot be imported.
    name = f"_target_{zlib.crc32(bytes(path)):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()


def _annotation(function: Callable[..., object], parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        with contextlib.suppress(Exception):  # it may name what only a type checker imports
            annotation = inspect.signature(function, eval_str=True).parameters[parameter.name].annotation
    if annotation is parameter.empty or isinstance(annotation, str):
        return type(parameter.default) if isinstance(parameter.default, int | float | Path) else str
    return annotation


def _converted(key: str, text: str, annotation: Any) -> Any:
    choices = (annotation, *get_args(annotation))
    if SecretStr in choices or SecretBytes in choices or _PASSWORD_IN_URL.search(text):
        raise UsageError(
            f"{_option(key)} holds a secret, and settings are kept in the store. "
            "Have the target read it from an environment variable."
        )
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        return text
    try:
        return adapter.validate_python(text)
    except ValidationError as error:
        with contextlib.suppress(ValidationError):
            return adapter.validate_json(text)
        with contextlib.suppress(ValidationError):
            return adapter.validate_python(text.split(","))
        raise UsageError(f"{_option(key)} cannot be {text!r}: {explain(error)}.") from None


def _option(key: str) -> str:
    return _OWN_OPTIONS.get(key, f"--set {key}")
