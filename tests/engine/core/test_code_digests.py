"""A snapshot is used only while its folds would give the same values."""

import logging
import os
import sys
import textwrap
import types

import pytest

from stateward.engine import Agent, MemoryStore
from stateward.engine.core import snapshot
from tests.support.kit import Note, asking
from tests.support.processes import Program

HEADER = """
import dataclasses, datetime, enum, functools, os, re, threading
import pydantic, settings
from stateward.engine import Event, fold

class Line(Event):
    level: str

    @property
    def is_bad(self):
        return self.level in PROPERTY

PROPERTY = ("error",)
"""
FOLD = "@fold(Line, start=0)\ndef bad(n, line) -> int:\n    return n + bool({})\n"

# In each, LEVELS stands for the words that count: first "error" alone, then "error" and "warn".
SOURCES = {
    "tuple": FOLD.format("line.level in (LEVELS,)"),
    "nested tuple": FOLD.format("(line.level,) in zip(((LEVELS,), 1)[0])"),
    "frozenset": FOLD.format("line.level in {LEVELS, 'fatal'}"),
    "generator": FOLD.format("any(line.level in (LEVELS,) for _ in 'x')"),
    "inner function": FOLD.format("(lambda: line.level in (LEVELS,))()"),
    "global": FOLD.format("line.level in BAD") + "BAD = {LEVELS}",
    "helper": "def inner(level): return level in (LEVELS,)\ndef outer(level): return inner(level)\n"
    + FOLD.format("outer(line.level)"),
    "cached helper": "@functools.cache\ndef is_bad(level): return level in (LEVELS,)\n"
    + FOLD.format("is_bad(line.level)"),
    "recursive helper": "def is_bad(level, n=1): return is_bad(level, 0) if n else level in (LEVELS,)\n"
    + FOLD.format("is_bad(line.level)"),
    "default": "@fold(Line, start=0)\ndef bad(n, line, words=(LEVELS,)) -> int: return n + (line.level in words)",
    "keyword": "@fold(Line, start=0)\ndef bad(n, line, *, w=(LEVELS,)) -> int: return n + (line.level in w)",
    "closure": "def make(words):\n" + textwrap.indent(FOLD.format("line.level in words"), "    ")
    + "    return bad\nbad = make([LEVELS])",
    "partial": "def step(words, n, line) -> int: return n + (line.level in words)\n"
    "bad = fold(Line, start=0)(functools.partial(step, (LEVELS,)))",
    "bound method": "@dataclasses.dataclass\nclass Rule:\n    words: list\n"
    "    def step(self, n, line) -> int: return n + (line.level in self.words)\n"
    "bad = fold(Line, start=0)(Rule([LEVELS]).step)",
    "class attribute": "class Rules:\n    BAD = (LEVELS,)\n" + FOLD.format("line.level in Rules.BAD"),
    "model": "class Rules(pydantic.BaseModel):\n    bad: set[str] = {LEVELS}\n"
    + FOLD.format("line.level in Rules().bad"),
    "enum": "Bad = enum.Enum('Bad', [LEVELS])\n" + FOLD.format("line.level in Bad.__members__"),
    "pattern": "BAD = re.compile('|'.join([LEVELS]))\n" + FOLD.format("BAD.match(line.level)"),
    "another module": "settings.BAD = (LEVELS,)\n" + FOLD.format("line.level in settings.BAD"),
    "event's property": "PROPERTY = (LEVELS,)\n" + FOLD.format("line.is_bad"),
}  # fmt: skip
UNKNOWABLE = {
    "environment": "os.environ['BAD_WORDS'] = ' '.join([LEVELS])\n"
    + FOLD.format("line.level in os.environ['BAD_WORDS']"),
    "whole module": "settings.BAD = (LEVELS,)\n" + FOLD.format("line.level in getattr(settings, 'BAD')"),
    "inner import": "settings.BAD = (LEVELS,)\n"
    + FOLD.format("line.level in words()")
    + "def words():\n    from settings import BAD\n    return BAD",
    "opaque object": "LOCK = threading.Lock()\n" + FOLD.format("LOCK and line.level in (LEVELS,)"),
}


class Deployments:
    """One store, and versions of a program that counts bad lines."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(snapshot, "EVERY", 10)
        monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
        monkeypatch.setitem(os.environ, "BAD_WORDS", "")
        self.store, self.read = MemoryStore(), []
        records = self.store.records
        monkeypatch.setattr(self.store, "records", lambda *s: self.read.extend(found := records(*s)) or found)

    def count(self, source, levels, lines=()):
        """Deploy it, send the lines, and return what a guard then sees."""
        names, seen = {"__name__": "deployed"}, []
        exec(HEADER + source.replace("LEVELS", levels), names)

        def report(log, event):
            return not seen.append(log.fold(names["bad"]))

        rows = lambda ask: [ask.on(names["Line"]).stay(), ask.on(Note).when(report).stay()]  # noqa: E731
        agent = Agent(asking(rows, forever=True, keep=3, folds=[names["bad"]]), store=self.store)
        for level in lines:
            agent.send("r", names["Line"](level=level), start=True)
        self.read.clear()
        agent.send("r", Note())
        return seen[0]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_snapshot_is_used_until_something_that_its_fold_depends_on_changes(monkeypatch, source):
    deployments = Deployments(monkeypatch)
    assert deployments.count(source, "'error'", ["error", "warn", "info"] * 4) == 4
    assert deployments.count("\n\n" + source, "'error'") == 4
    assert len(deployments.read) < 10
    assert deployments.count(source, "'error', 'warn'") == 8


@pytest.mark.parametrize("source", UNKNOWABLE.values(), ids=UNKNOWABLE)
def test_a_fold_that_depends_on_what_cannot_be_compared_has_no_snapshot_and_says_so(
    monkeypatch, caplog, source
):
    deployments = Deployments(monkeypatch)
    with caplog.at_level(logging.WARNING):
        assert deployments.count(source, "'error'", ["error", "warn", "info"] * 4) == 4
    assert "the fold 'bad' uses " in caplog.text
    assert deployments.count(source, "'error', 'warn'") == 8


def test_a_fold_given_other_events_does_not_use_the_snapshot(monkeypatch):
    deployments = Deployments(monkeypatch)
    source = "@fold({}, start=0)\ndef bad(n, line) -> int: return n + 1\n"
    assert deployments.count(source.format("Line"), "", ["info"] * 12) == 12
    assert deployments.count(source.format("Event"), "") == 14


@pytest.mark.slow
def test_the_digest_is_the_same_in_every_process_whatever_its_hash_seed(tmp_path):
    (tmp_path / "settings.py").write_text("")
    levels = "'error', 'warn', 'fatal', 'panic'"
    sources = [HEADER + source.replace("LEVELS", levels) for source in SOURCES.values()]
    program = Program(
        tmp_path,
        f"""
        from stateward.engine.core.code_digests import digest
        from stateward.machines.fleets.machine import tally
        folds = [tally]
        for source in {sources!r}:
            exec(source, names := {{"__name__": "deployed"}})
            folds.append(names["bad"])
        print(*(digest([derived], []).value for derived in folds))
        """,
    )
    first, second = (program("", env=os.environ | {"PYTHONHASHSEED": seed}).split() for seed in "12")
    assert first == second
    assert len(first) == len(SOURCES) + 1
