"""Making the labels of a state's rows unique."""

import ast
import enum
import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from typing import TypeVar

from stateward.engine.core.credentials import CREDENTIAL_WORDS, SECRET_NUMBER, is_plain_phrase
from stateward.engine.core.introspect import bound_values, is_engine_function, label_of, source_of, underlying
from stateward.engine.core.rows import Row

T = TypeVar("T")

_LONGEST_VALUE = 40
_SECRET_WORD = re.compile(rf"(?i){CREDENTIAL_WORDS}(?![a-z])")


def numbered(labelled: Iterable[tuple[str, T]]) -> dict[str, T]:
    """The values by label. A repeated label becomes "label (2)", which diagrams show as "otherwise"."""
    found: dict[str, T] = {}
    for label, value in labelled:
        unique, copy = label, 1
        while unique in found:
            copy += 1
            unique = f"{label} ({copy})"
        found[unique] = value
    return found


def with_distinct_guards(rows: list[Row]) -> list[Row]:
    """The rows of one state, renaming different guards that share a label, as those made in a loop do.

    They are named for the values that they differ in, such as `e.n == 2` or `over(limit=5)`. If those cannot
    be shown, they are numbered: `over #2`. Rows that repeat the very same guard keep one name.
    """
    by_label: dict[str, list[Row]] = {}
    for row in rows:
        if row.guard is not None:
            by_label.setdefault(row.label, []).append(row)
    names: dict[Row, str] = {}
    for namesakes in by_label.values():
        if len(namesakes) > 1:
            names.update(zip(namesakes, _distinct_names(namesakes), strict=True))
    return [replace(row, guard_name=names[row]) if row in names else row for row in rows]


def _distinct_names(rows: list[Row]) -> list[str]:
    name, guards = rows[0].guard_name or "", [row.guard_source or row.guard for row in rows]
    if all(map(is_engine_function, guards)):
        return [name] * len(rows)
    values = [bound_values(guard) for guard in guards]
    sources = [source_of(plain) if (plain := underlying(guard)) else str(id(guard)) for guard in guards]
    identities = [{variable: _identity(value) for variable, value in own.items()} for own in values]
    numbers: dict[object, int] = {}
    ordinals = [
        numbers.setdefault((source, *identity.items()), len(numbers) + 1)
        for source, identity in zip(sources, identities, strict=True)
    ]
    if len(numbers) == 1:
        return [name] * len(rows)
    varying = [v for v in identities[0] if len({identity.get(v) for identity in identities}) > 1]
    # Labels are stored in records, so a guard that seems to test a credential shows no value at all.
    words = " ".join([name, sources[0], *varying])
    if len(set(sources)) == 1 and not (_SECRET_WORD.search(words) or SECRET_NUMBER.search(words)):
        names = [_with_values(name, guard, own, varying) for guard, own in zip(guards, values, strict=True)]
        if len(set(names)) == len(numbers) and name not in names:
            return names
    return [f"{name} #{ordinal}" for ordinal in ordinals]


def _identity(value: object) -> object:
    return _literal(value, any_text=True) or id(value)


def _with_values(name: str, guard: object, values: dict[str, object], varying: list[str]) -> str:
    """A guard's name with the values of its `varying` variables: put into a lambda's text, or as arguments."""
    texts = {v: text for v in varying if v in values and (text := _literal(values[v]))}
    texts = {variable: text for variable, text in texts.items() if len(text) <= _LONGEST_VALUE}
    plain = underlying(guard)
    if plain is not None and plain.__name__ == "<lambda>" and name == label_of(guard) == source_of(plain):
        expression = ast.parse(f"({name})", mode="eval")
        for node in ast.walk(expression):
            if isinstance(node, ast.Name):
                node.id = texts.get(node.id, node.id)
        return ast.unparse(expression)
    arguments = ", ".join(f"{variable.lstrip('_')}={text}" for variable, text in texts.items())
    return f"{name}({arguments})" if arguments else name


def _literal(value: object, *, any_text: bool = False, depth: int = 3) -> str | None:
    """A value as text for a label, or None unless it is simple and the same in every process."""
    if isinstance(inspect.getattr_static(value, "__class__"), property):  # a lazy proxy, which may do I/O
        return None
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, int | float | Decimal | date | timedelta):
        return str(value)
    if isinstance(value, str):
        return repr(value) if any_text or is_plain_phrase(value) else None
    if (inspect.isclass(value) or inspect.isroutine(value)) and not any_text:
        return value.__name__ if value.__name__.isidentifier() else None
    if isinstance(value, tuple | list | set | frozenset) and depth:
        items = [_literal(item, any_text=any_text, depth=depth - 1) or "" for item in value]
        if all(items):
            return f"({', '.join(sorted(items) if isinstance(value, set | frozenset) else items)})"
    return None
