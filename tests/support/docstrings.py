"""What the source says of a public name. The site shows it, and tests/test_reference.py checks that it is complete."""

import ast
import functools
import inspect
import re
import sys
import textwrap
from itertools import pairwise

from pydantic import BaseModel

from stateward.engine.journal.store import Store
from tests.test_public_api import PATHS

_ATTRIBUTES = re.compile(r"^Attributes:\n((?: {4}.*\n|\n(?= {4}))+)", re.MULTILINE)
_ENTRY = re.compile(r"^( {4}(\w+).*\n(?: {5}.*\n|\n)*)", re.MULTILINE)


def our_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("stateward.")]


def members(cls):
    """The public methods and properties, by name, in the order written. A store's are the engine's own."""
    if issubclass(cls, Store):
        return {}
    found = {name: raw for base in reversed(our_bases(cls)) for name, raw in vars(base).items()}
    for field in getattr(cls, "__dataclass_fields__", ()):  # whose default may be a function
        found.pop(field, None)
    kinds = (property, functools.cached_property, classmethod, staticmethod)
    return {
        name: getattr(cls, name)
        for name, raw in found.items()
        if not name.startswith(("_", "model_")) and (inspect.isfunction(raw) or isinstance(raw, kinds))
    }


def public_bases(cls):
    return [base for base in cls.__mro__[1:] if base in PATHS]


def class_text(cls):
    """A class's documentation, in Google's style. It lists the attributes of private bases too, which have no page."""
    private = [base for base in our_bases(cls)[1:] if not any(issubclass(p, base) for p in public_bases(cls))]
    blocks = (block for base in reversed([cls, *private]) for block in _ATTRIBUTES.findall(_own_text(base)))
    entries = {name: entry for block in blocks for entry, name in _ENTRY.findall(block)}
    attributes = "Attributes:\n" + "".join(entries.values()) + "\n" if entries else ""
    start, heading, rest = re.split(
        r"^(Raises:|Example:|Usage:|\Z)",
        _ATTRIBUTES.sub("", _own_text(cls)) + "\n",
        maxsplit=1,
        flags=re.MULTILINE,
    )
    return f"{start}{attributes}{heading}{rest}".strip()


def _own_text(cls):
    """The docstring, a pydantic class's comment, and the strings after its fields.

    The docstring of a pydantic class is part of its schema, and so of the keys of stored calls. So it cannot
    change, and what it leaves unsaid is in the comment.
    """
    text = inspect.cleandoc(cls.__doc__ or "")
    if text.startswith(f"{cls.__name__}("):  # what a dataclass or a named tuple gets by default
        text = ""
    if not (node := _definitions(cls.__module__).get(cls.__name__)):
        return text + "\n"
    parts = [text, _comment_above(cls.__module__, node) if issubclass(cls, BaseModel) else ""]
    if fields := _strings_after_assignments(node):
        entries = (
            f"    {name}: {textwrap.indent(about, ' ' * 8).lstrip()}" for name, about in fields.items()
        )
        parts.append("\n".join(["Attributes:", *entries]))
    return "\n\n".join(filter(None, parts)) + "\n"


def constant_text(name, value):
    """The string after its assignment, in the module that defines it. A state has its activity's docstring."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("stateward.") and vars(module).get(name) is value:
            if text := _strings_after_assignments(_tree(module_name)).get(name):
                return text
    activity = getattr(value, "activity", None)
    return (activity and inspect.getdoc(activity)) or ""


@functools.cache
def _source(module_name):
    return inspect.getsource(sys.modules[module_name]) if module_name in sys.modules else ""


@functools.cache
def _tree(module_name):
    return ast.parse(_source(module_name))


def _definitions(module_name):
    return {node.name: node for node in _tree(module_name).body if isinstance(node, ast.ClassDef)}


def _comment_above(module_name, node):
    above = _source(module_name).splitlines()[: min(part.lineno for part in (node, *node.decorator_list)) - 1]
    lines = []
    while above and above[-1].startswith("#"):
        lines.insert(0, above.pop()[2:])
    return "\n".join(lines)


def _strings_after_assignments(parent):
    return {
        name.id: inspect.cleandoc(following.value.value)
        for line, following in pairwise(parent.body)
        if isinstance(line, ast.Assign | ast.AnnAssign)
        and isinstance(following, ast.Expr)
        and isinstance(following.value, ast.Constant)
        for name in ast.walk(line)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store) and name.id[0] != "_"
    }
