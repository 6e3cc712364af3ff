"""The Python reference: a directive that documents public names from their docstrings."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective, SphinxRole

from tests.support.docstrings import class_text, constant_text, members, public_bases
from tests.test_public_api import EXPORTED, MADE_BY_THE_ENGINE, PATHS


class Names(SphinxDirective):
    """`.. names:: MODULE` documents the names that its body lists, or else all of the module's."""

    required_arguments = 1
    has_content = True

    def run(self) -> list[nodes.Node]:
        module = importlib.import_module(self.arguments[0])
        names = " ".join(self.content).split() or module.__all__
        lines = [f".. currentmodule:: {module.__name__}", ""]
        if hasattr(module, "__all__"):
            lines += [f"Import from ``{module.__name__}``.", ""]
        for name in names:
            lines += [*entry(name, getattr(module, name)), ""]
        return self.parse_text_to_nodes("\n".join(lines))


def entry(name: str, value: Any) -> Iterator[str]:
    if inspect.isclass(value):
        yield f".. autoclass:: {name}"
        if documented := own_members(value):
            yield f"   :members: {', '.join(documented)}"
    elif inspect.isroutine(value):
        yield f".. autofunction:: {name}"
    else:
        yield from (
            f".. data:: {name}",
            "",
            *(f"   {line}" for line in constant_text(name, value).splitlines()),
        )


def own_members(cls: type) -> list[str]:
    """Its methods and properties, except those that it has unchanged from a public base class."""
    inherited = (
        (name, inspect.getattr_static(base, name)) for base in public_bases(cls) for name in members(base)
    )
    same = {name for name, member in inherited if inspect.getattr_static(cls, name) is member}
    return [name for name in members(cls) if name not in same]


def describe_class(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    if kind in ("class", "exception"):
        base = [f"*Subclass of* :class:`~stateward.{PATHS[base]}`" for base in public_bases(value)[:1]]
        lines[:] = [*base, "", *class_text(value).splitlines(), ""]


def hide_constructor(app: Sphinx, kind: str, name: str, value: Any, *_: Any) -> tuple[str, None] | None:
    is_hidden = kind in ("class", "exception") and value.__name__ in MADE_BY_THE_ENGINE
    return ("", None) if is_hidden else None


def warn_of_names_left_out(app: Sphinx, env: BuildEnvironment) -> None:
    for path in EXPORTED:
        if f"stateward.{path}" not in env.domains.python_domain.objects and not path.endswith(")"):
            logging.getLogger(__name__).warning(f"stateward.{path} is on no page in docs/reference/python/")


class Name(SphinxRole):
    """Text in single backticks is code, and is a link too if it names one public class, or a member of one."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        code = nodes.literal(self.rawtext, self.rawtext.strip("`"))
        name, dot, member = self.text.partition(".")
        paths = [f"stateward.{path}" for path in PATHS.values() if path.endswith(f".{name}")]
        nearby = f"{self.env.ref_context.get('py:module')}.{name}"
        if len(paths) != 1 and nearby not in paths:
            return [code], []
        target = (nearby if nearby in paths else paths[0]) + dot + member
        return [addnodes.pending_xref("", code, refdomain="py", reftype="obj", reftarget=target)], []


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("names", Names)
    app.add_role("name", Name())
    app.connect("autodoc-process-docstring", describe_class, priority=400)  # before napoleon reads it
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("env-check-consistency", warn_of_names_left_out)
    return {"parallel_read_safe": True}
