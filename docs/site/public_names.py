"""The Python reference: a directive that documents public names from their docstrings."""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective, SphinxRole

from stateward.engine.journal.store import Store
from tests.test_public_api import EXPORTED, MADE_BY_THE_ENGINE, PATHS

_CLASS_OR_MEMBER = re.compile(r"[A-Z]\w+(\.\w+)?")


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
        if documented := members(value):
            yield f"   :members: {', '.join(documented)}"
    elif inspect.isroutine(value):
        yield f".. autofunction:: {name}"
    else:
        yield from (f".. data:: {name}", "", *(f"   {line}" for line in constant_docstring(name, value)))


def members(cls: type) -> list[str]:
    """The public methods and properties, except those that a public base class documents."""
    if issubclass(cls, Store):  # a store's methods are the engine's own
        return []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stateward.")]
    public = [base for base in ours[1:] if base in PATHS]
    own = [base for base in ours if not any(issubclass(other, base) for other in public)]
    found = {name: raw for base in reversed(own) for name, raw in vars(base).items()}
    return [
        name
        for name, raw in found.items()
        if not name.startswith(("_", "model_")) and hasattr(raw, "__get__") and not is_field(raw)
    ]


def is_field(descriptor: object) -> bool:
    """Slots and a named tuple's fields are listed under `Attributes:` already."""
    return inspect.ismemberdescriptor(descriptor) or type(descriptor).__name__ == "_tuplegetter"


def name_the_base(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    if kind in ("class", "exception") and (bases := [base for base in value.__mro__[1:] if base in PATHS]):
        lines[:0] = [f"*Subclass of* :class:`~stateward.{PATHS[bases[0]]}`", ""]


def hide_constructor(app: Sphinx, kind: str, name: str, value: Any, *_: Any) -> tuple[str, None] | None:
    is_hidden = kind in ("class", "exception") and value.__name__ in MADE_BY_THE_ENGINE
    return ("", None) if is_hidden else None


def warn_of_names_left_out(app: Sphinx, env: BuildEnvironment) -> None:
    for path in EXPORTED:
        if f"stateward.{path}" not in env.domains.python_domain.objects and not path.endswith(")"):
            logging.getLogger(__name__).warning(f"stateward.{path} is on no page in docs/reference/python/")


def constant_docstring(name: str, value: Any) -> list[str]:
    """autodoc looks only in the module that exports a constant, and not in the one that defines it."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("stateward.") and vars(module).get(name) is value:
            if lines := ModuleAnalyzer.for_module(module_name).find_attr_docs().get(("", name)):
                return lines
    return (inspect.getdoc(getattr(value, "activity", value)) or "").splitlines()


class Name(SphinxRole):
    """Text in single backticks is code, and is a link too if it names a public class or its member."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        code = nodes.literal(self.rawtext, self.rawtext.strip("`"))
        if not _CLASS_OR_MEMBER.fullmatch(self.text):
            return [code], []
        link = addnodes.pending_xref(
            "", code, refdomain="py", reftype="obj", reftarget=self.text, refspecific=True
        )
        return [link], []


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("names", Names)
    app.add_role("name", Name())
    app.connect("autodoc-process-docstring", name_the_base)
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("env-check-consistency", warn_of_names_left_out)
    return {"parallel_read_safe": True}
