"""The reference is made from docstrings, so each public name, argument and field must be in one.

`python -m tests.test_reference` lists what is missing, by file.
"""

import dataclasses
import inspect
import re
import textwrap
import typing
from pathlib import Path

import docstring_parser
import pytest
from pydantic import BaseModel

from stateward.engine.journal.store import Store
from tests.support.docstrings import class_text, constant_text, members, our_bases, public_bases
from tests.support.processes import run_forked
from tests.test_docs import ROOT, RUNNER
from tests.test_public_api import EXPORTED, MADE_BY_THE_ENGINE, assigned, is_protocol

EXAMPLE = re.compile(r"^Example:\n +::\n\n((?: {8}.*\n|\n)+)", re.MULTILINE)


def described(docstring):
    """The names under `Args:` and `Attributes:`."""
    parsed = docstring_parser.parse(docstring or "", docstring_parser.DocstringStyle.GOOGLE)
    return {entry.arg_name.lstrip("*") for entry in parsed.params if entry.description}


def parameters(function):
    return {name for name in inspect.signature(function).parameters if name[0] != "_"} - {"self", "cls"}


def fields(cls):
    if issubclass(cls, BaseModel):
        return set(cls.model_fields)
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls) if field.name[0] != "_"}
    if typing.is_typeddict(cls) or is_protocol(cls):
        return {name for name in inspect.get_annotations(cls) if name[0] != "_"}
    return set(getattr(cls, "_fields", ()))


def missing_from_function(path, function):
    if not (docstring := inspect.getdoc(function)):
        yield path
    elif callable(function) and "async form of" not in docstring.lower():
        yield from (f"{path}({name})" for name in sorted(parameters(function) - described(docstring)))


def missing_from_class(path, cls):
    if not class_text(cls):
        yield path
    ours, needed = our_bases(cls), fields(cls)
    if not issubclass(cls, Store):
        needed |= {name for base in ours for name in assigned(base)} - set(members(cls))
    if any("__init__" in vars(base) for base in ours):
        if not is_protocol(cls) and cls.__name__ not in MADE_BY_THE_ENGINE:
            needed |= parameters(cls.__init__)
    needed -= {name for base in (cls, *public_bases(cls)) for name in described(class_text(base))}
    yield from (f"{path}.{name}" for name in sorted(needed))
    for name, member in sorted(members(cls).items()):
        yield from missing_from_function(f"{path}.{name}", member)


def missing(path, value):
    if inspect.isclass(value):
        return list(missing_from_class(path, value))
    if inspect.isroutine(value):
        return list(missing_from_function(path, value))
    return [] if constant_text(path.rpartition(".")[2], value) else [path]


def examples():
    """Each distinct `Example:`, by the name of a thing that has it."""
    found = {}
    for path, value in EXPORTED.items():
        inner = members(value) if inspect.isclass(value) else {}
        for name, thing in {
            path: value,
            **{f"{path}.{name}": member for name, member in inner.items()},
        }.items():
            docstring = (class_text(thing) if inspect.isclass(thing) else inspect.getdoc(thing) or "") + "\n"
            codes = EXAMPLE.findall(docstring)
            assert len(codes) == len(re.findall(r"^Examples?:", docstring, re.MULTILINE)), f"{name}: no `::`"
            for code in codes:
                found.setdefault(textwrap.dedent(code), name)
    return found


def test_every_public_name_argument_and_field_is_documented():
    assert [name for path, value in EXPORTED.items() for name in missing(path, value)] == []


def test_what_is_undocumented_is_found():
    def half(told, untold):
        """Does little.

        Args:
            told: A number.
        """

    @dataclasses.dataclass
    class Bare:
        __module__ = "stateward.example"
        size: int

        def grow(self): ...

    assert missing("half", half) == ["half(untold)"]
    assert missing("Bare", Bare) == ["Bare", "Bare.size", "Bare.grow"]
    assert missing("engine.NO_SUCH_CONSTANT", 3) == ["engine.NO_SUCH_CONSTANT"]


@pytest.mark.slow
@pytest.mark.parametrize("code", [pytest.param(code, id=name) for code, name in examples().items()])
def test_the_examples_run(code, tmp_path):
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    done = run_forked(RUNNER, tmp_path)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    for path, value in EXPORTED.items():
        if names := missing(path, value):
            is_code = inspect.isclass(value) or inspect.isroutine(value)
            file = Path(inspect.getfile(inspect.unwrap(value))).resolve().relative_to(ROOT) if is_code else ""
            print(f"{file}: {path}:", *(name.removeprefix(path) or "(itself)" for name in names))
