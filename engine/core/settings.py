"""The options that change what a machine does but show in no diagram, as data for `diff` to compare.

The result is the same in every process and is safe to commit. Numbers and names are spelled out. Other text,
such as a prompt, is reduced to a digest. A value with the name of a credential is left out, so rotating a key
is not a change. An object that can change while the program runs is described only by its class.
"""

import contextlib
import dataclasses
import enum
import hashlib
import inspect
import json
import re
import sys
import typing
from collections.abc import Collection, Iterable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from types import ModuleType
from typing import Any

from pydantic import BaseModel, TypeAdapter

from stateward.diagrams.graph import Settings
from stateward.engine.core.credentials import CREDENTIAL_PARAMETER, SECRET_NUMBER, SENSITIVE, is_plain_phrase
from stateward.engine.core.foreign import is_pydantic_ai_model, name_of_model
from stateward.engine.core.introspect import (
    bound_values,
    dotted_names,
    globals_read,
    is_engine_function,
    label_of,
    source_of,
    underlying,
)
from stateward.engine.core.log import Fold
from stateward.engine.core.messages import Schema
from stateward.engine.core.recover import Retry
from stateward.engine.core.row_labels import numbered
from stateward.engine.core.rows import Row
from stateward.engine.core.rules.kinds import CalledOnlyIf
from stateward.engine.core.states import State
from stateward.engine.core.table import Node, Table
from stateward.engine.core.timers import function_of

Description = str | dict[str, Any]

_MAX_DEPTH = 6
_SET_MUTATORS = {"add", "clear", "discard", "pop", "remove", "update"}
_TOOL_OPTIONS = ("timeout", "repeatable", "approval", "dependency", "verify")
_NAMING_OPTIONS = {"points", "only", "dependency", "kinds", "settings", "max_tokens_field"}
"""Options that hold names, so that their text can be shown if it is a plain phrase."""
_CREDENTIAL_IN_URL = re.compile(rf"(?i)(?<=[?&]){CREDENTIAL_PARAMETER}=[^&\s]*|(?<=://)[^/\s@]+@")


def of_machine(table: Table) -> Settings:
    rules = table.rulebook.own if table.rulebook else ()
    guards = {id(rule.guard): rule.guard for rule in rules if isinstance(rule, CalledOnlyIf)}.values()
    return {
        **numbered((f"guard {label_of(guard)}", describe(guard)) for guard in guards),
        "keep": describe(table.keep),
        "folds": {fold._name: describe(fold) for fold in table.folds},
        "renamed": dict(table.renamed),
        "require": dict.fromkeys(map(str, table.requirements), ""),
        **_of_state_hooks(table),
    }


def of_state(node: Node) -> Settings:
    state = node.state
    return {
        **_fields(state._diff_settings),
        "activity": _of_constants(state._activity),
        **_of_state_hooks(node),
        **{f"hook {name}": hook for name, hook in of_call_hooks(state._call_hooks).items()},
        **{f"tool {tool.schema.name}": _of_tool(tool) for tool in state._tools},
    }


def of_row(row: Row) -> Settings:
    found: Settings = {}
    if row.history:
        found["first time"] = row.history.default.name if row.history.default else "the group's start"
    if isinstance(row.delay, Retry):  # its wait is in the label
        found |= _fields({name: getattr(row.delay, name) for name in ("factor", "cap", "jitter")})
    elif (function := function_of(row.delay)) is not None:
        found[f"timer {row.timer_name}"] = describe(function)
    if isinstance(retry := getattr(row.guard, "__self__", None), Retry):
        found["patience"] = describe(retry.patience)
        if not row.recovery:  # `recover` shows the attempts as the row's bound
            found["attempts"] = describe(retry.attempts)
    elif row.guard is not None:
        found[f"guard {row.guard_name}"] = describe(row.guard_source or row.guard)
    return found


def of_call_hooks(hooks: Iterable[Any], depth: int = _MAX_DEPTH) -> Settings:
    return numbered((hook.id, describe(hook, depth)) for hook in hooks)


def describe(value: Any, depth: int = _MAX_DEPTH, *, show_text: bool = False) -> Description:
    """Any value as text, or as a dict of descriptions. Two values that behave alike are described alike."""
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, int | float | Decimal | timedelta):
        number = value.total_seconds() if isinstance(value, timedelta) else value
        return str(number).removesuffix(".0")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        is_shown = show_text and is_plain_phrase(value)
        return value if is_shown else f"text {_digest(_CREDENTIAL_IN_URL.sub('', value))}"
    if isinstance(value, range):
        return repr(value)
    if _is_path(value):
        return f"path {_digest(_from_import_root(value))}"
    if isinstance(value, re.Pattern):
        return f"pattern {_digest(repr((value.pattern, value.flags)))}"
    if isinstance(value, type) or typing.get_origin(value) is not None:
        return _of_type(value)
    if depth:
        # A user's object may raise when it is looked at, and that must not keep its machine from running.
        with contextlib.suppress(Exception):
            return _of_compound(value, depth - 1, show_text)
    return type(value).__name__


def _from_import_root(path: Any) -> str:
    """The path relative to `sys.path`, so that one made from `__file__` is the same in every checkout."""
    roots = [entry for entry in map(str, sys.path) if path.is_absolute() and path.is_relative_to(entry)]
    return str((path.relative_to(max(roots, key=len)) if roots else path).as_posix())


def _is_path(value: object) -> bool:
    """Whether it is a pathlib path. The core does no I/O, so it may not import pathlib."""
    return hasattr(type(value), "__fspath__") and hasattr(type(value), "as_posix")


def _of_compound(value: Any, depth: int, show_text: bool) -> Description:
    if isinstance(value, Mapping):
        return _fields(value, depth, show_text)
    if isinstance(value, list | tuple | set | frozenset):
        items = [_in_one_line(describe(item, depth, show_text=show_text)) for item in value]
        return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    if isinstance(value, Fold):
        events = ", ".join(sorted(kind.__tag__ for kind in value._events))
        return {"events": events, **_fields({"start": value._start, "step": value._step}, depth)}
    if _is_tool(value):
        return _of_tool(value, depth)
    if isinstance(value, Schema):
        return _of_schema(value)
    name = {"name": type(value).__name__}
    if is_pydantic_ai_model(value):
        return {"name": name_of_model(value)} | _fields({"settings": getattr(value, "settings", None)}, depth)
    if isinstance(options := getattr(value, "_diff_settings", None), dict):
        return name | _fields(options, depth)
    if isinstance(value, BaseModel) and value.model_config.get("frozen"):
        return name | _fields(dict(value), depth)
    declared = dataclasses.fields(value) if _is_frozen(value) else ()
    fields = {field.name: getattr(value, field.name, None) for field in declared}
    if callable(getattr(value, "complete", None)) and isinstance(getattr(value, "name", None), str):
        # A model. Its name already says which provider and model it is.
        options = {key: given for key, given in fields.items() if key not in ("name", "provider", "model")}
        return {"name": value.name} | _fields(options, depth)
    if callable(value) and not isinstance(value, Retry):
        return _of_function(value, depth)
    return name | _fields(fields, depth) if fields else type(value).__name__


def _fields(values: Mapping[Any, Any], depth: int = _MAX_DEPTH, show_text: bool = False) -> Settings:
    found: Settings = {}
    for key, value in values.items():
        # The keys of a user's mapping may be credentials too.
        is_name = isinstance(key, str) and (is_plain_phrase(key.lstrip("_")) or _is_option_name(key))
        name = key if is_name else _in_one_line(describe(key, depth))
        if SENSITIVE.search(name) or SECRET_NUMBER.search(name):
            found[name] = "hidden"
        else:
            found[name] = describe(value, depth, show_text=show_text or name in _NAMING_OPTIONS)
    return found


def _is_option_name(key: str) -> bool:
    return re.fullmatch(r"_*[A-Za-z]{1,16}(?:[_-][A-Za-z]{1,16})*", key) is not None


def _of_function(function: object, depth: int) -> Settings:
    plain = underlying(function)
    found: Settings = {"name": "lambda" if plain and plain.__name__ == "<lambda>" else label_of(function)}
    if plain is None or is_engine_function(function):
        return found
    return found | _of_constants(function, depth) | {"its code": _digest(source_of(plain))}


def _of_constants(function: object, depth: int = _MAX_DEPTH) -> Settings:
    """The constants that a user's function reads. For an activity or a state hook, only these are compared."""
    plain = underlying(function)
    if plain is None or is_engine_function(function):
        return {}
    # A method of a state, such as a `Turn`, would only repeat that state's own settings.
    bound = {} if issubclass(type(getattr(function, "__self__", None)), State) else bound_values(function)
    return _fields(_constants_reached(globals_read(plain) | bound, dotted_names(plain.__code__)), depth)


def _of_state_hooks(owner: Table | Node) -> Settings:
    return numbered(
        (f"{when} {label_of(hook)}", _of_constants(hook))
        for when, hooks in (("on enter", owner.on_enter), ("on exit", owner.on_exit))
        for hook in hooks
    )


def _constants_reached(
    variables: Mapping[str, object], paths: Collection[tuple[str, ...]]
) -> dict[str, object]:
    """The constants among the variables, and those that the dotted names reach through modules and classes."""
    found = _constants(variables)
    for name, value in variables.items():
        rest = [path[1:] for path in paths if path[0] == name and path[1:]]
        used = sorted({path[0] for path in rest})
        if issubclass(type(value), set) and _SET_MUTATORS.intersection(used):
            found.pop(name, None)
        elif used and _is_namespace(value):
            members = {member: inspect.getattr_static(value, member, ...) for member in used}
            if inner := _constants_reached(members, rest):
                found[name] = inner
    return found


def _is_namespace(value: Any) -> bool:
    """Whether it is a class or a module. Standard modules do not count: their values differ between hosts."""
    if issubclass(type(value), ModuleType):
        package = str(inspect.getattr_static(value, "__name__", "")).partition(".")[0]
        return package not in sys.stdlib_module_names
    return issubclass(type(value), type)


def _constants(variables: Mapping[str, object]) -> dict[str, object]:
    """Of the variables that a function uses, those that hold a setting rather than a collaborator or state."""
    return {name: value for name, value in variables.items() if _is_constant(value)}


def _is_constant(value: Any) -> bool:
    """Looks at `type(value)`, since `isinstance` on a lazy proxy may raise or do I/O."""
    kind = type(value)
    if issubclass(kind, tuple | set | frozenset):
        return all(map(_is_constant, tuple(value)))  # a copy, since another thread may change a set
    if issubclass(kind, BaseModel) and kind.model_config.get("frozen"):
        return True
    if is_pydantic_ai_model(value):
        return True
    if issubclass(kind, State):  # its settings are given with the state itself
        return False
    simple = (type(None), int, float, Decimal, str, date, timedelta, enum.Enum, re.Pattern, range, Fold)
    has_settings = inspect.getattr_static(value, "_diff_settings", None) is not None  # a knob or a hook
    return issubclass(kind, simple) or _is_frozen(value) or _is_path(value) or _is_tool(value) or has_settings


def _is_tool(value: object) -> bool:
    return hasattr(type(value), "schema") and hasattr(type(value), "needs_approval")


def _is_frozen(value: object) -> bool:
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False))


def _of_tool(tool: Any, depth: int = _MAX_DEPTH) -> Settings:
    options = {option: getattr(tool, option) for option in _TOOL_OPTIONS if hasattr(tool, option)}
    options["fixed arguments"] = _constants(getattr(getattr(tool, "function", None), "keywords", {}))
    hooks = of_call_hooks(getattr(tool, "hooks", ()), depth)
    order = ", ".join(hooks) or "none"
    return _of_schema(tool.schema) | _fields(options, depth) | {"hooks": hooks, "hook order": order}


def _of_schema(schema: Schema) -> Settings:
    rest = dict(schema.json_schema)
    properties, required = rest.pop("properties", None), rest.pop("required", None)
    arguments = {}
    for name, part in properties.items() if isinstance(properties, dict) else ():
        kind = part.get("type", "value") if isinstance(part, dict) else "value"
        if isinstance(part, dict) and SENSITIVE.search(name):
            part = {key: value for key, value in part.items() if key != "default"}
        need = "required" if isinstance(required, list) and name in required else "optional"
        arguments[name] = f"{need} {kind} {_schema_digest(part)}"
    return {
        "name": schema.name,
        "description": describe(schema.description),
        "arguments": arguments,
        "schema": _schema_digest(rest),
    }


def _of_type(hint: Any) -> str:
    name = getattr(hint, "__name__", "type")
    try:
        return f"{name} {_schema_digest(TypeAdapter(hint).json_schema())}"
    except Exception:  # any class may be given, and one that has no schema is known by its name
        return name


def _schema_digest(schema: object) -> str:
    return _digest(json.dumps(_canonical(schema), sort_keys=True, default=str))


def _canonical(schema: object) -> object:
    """Sort the lists whose order means nothing. Made from a set, their order differs between processes."""
    if isinstance(schema, list):
        return [_canonical(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    branches = schema["anyOf"] if isinstance(schema.get("anyOf"), list) else []
    has_set = any(isinstance(part, dict) and part.get("uniqueItems") for part in (schema, *branches))
    unordered = ("enum", "required", "default") if has_set else ("enum", "required")
    return {
        key: sorted(value, key=repr) if key in unordered and isinstance(value, list) else _canonical(value)
        for key, value in schema.items()
    }


def _in_one_line(description: Description) -> str:
    if isinstance(description, str):
        return description
    return f"{description.get('name', 'value')} {_digest(json.dumps(description, sort_keys=True))}"


def _digest(text: str) -> str:
    return "#" + hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=4).hexdigest()
