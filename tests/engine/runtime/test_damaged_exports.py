"""A damaged export never imports, and one that was only saved again imports as it was."""

import gzip
import json
import math
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

from stateward.engine import Agent, Archive, Event, MemoryStore, StoreError
from stateward.engine.journal import transfer
from stateward.engine.journal.store import GRAPHS
from tests.support.families import items, joining
from tests.support.kit import Answer, asking

FIXTURES = Path(__file__).parents[2] / "fixtures"
OLD = (FIXTURES / "format-1.jsonl").read_text()


class Payment(Event):
    amount: int
    more: Any


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """The text of an export of two runs, each with two children."""
    file = tmp_path_factory.mktemp("export") / "runs.jsonl"
    with Agent(joining(asking(), over=items(1, 2))) as agent:
        more = {
            "z": [1.0, 1, -0.0, 1e22, 1.2345678901234567e19, 1e-7, True, None],
            "a": "é \u2028 \x85 😀 \0",
        }
        first, _ = agent.run(Payment(amount=100, more=more), id="a", metadata={"rate": 2.0}).pending
        agent.send(first.id, Answer(), key="k", actor="ana")
        agent.run(id="b")
        agent.export(file)
    return file.read_text()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "runs.jsonl"


def refusal(text):
    """Why a file is refused. It must leave the store as it was."""
    store = MemoryStore()
    with pytest.raises(StoreError) as raised:
        transfer.load(store, [text], "it")
    assert (Archive(store).runs(children=True), store.entries(GRAPHS)) == ([], {})
    return str(raised.value)


def imported(file):
    """All that a file adds to a store, with 1 and 1.0 told apart."""
    archive = Archive(MemoryStore())
    runs = map(archive.get, archive.import_(file))
    return json.dumps(
        [
            [r.id, r.status, r.deadline, r.to_graph(), [record.to_dict() for record in r.records]]
            for r in runs
        ],
        sort_keys=True,
    )


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def joined(lines, **style):
    return "".join(json.dumps(line, **style) + "\n" for line in lines)


def places(value):
    """Each (holder, key) in a JSON value, at any depth."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 9 + 1
    return value + "x" if isinstance(value, str) else "x"


def moved_lines(text):
    """The text with each line in turn dropped, doubled, and swapped with the next."""
    lines = text.splitlines(keepends=True)
    for n, line in enumerate(lines):
        yield "".join([*lines[:n], *lines[n + 1 :]])
        yield "".join([*lines[:n], line, *lines[n:]])
        if n and not ("graph" in json.loads(line) or "graph" in json.loads(lines[n - 1])):
            yield "".join([*lines[: n - 1], line, lines[n - 1], *lines[n + 1 :]])


def test_an_export_that_is_cut_anywhere_is_refused(new):
    line_ends = [n + 1 for n, character in enumerate(new[:-1]) if character == "\n"]
    for end in line_ends:
        assert "is cut short after line" in refusal(new[:end])
    for end in [*range(0, len(new) - 1, 53), len(new) - 2]:
        refusal(new[:end])


def test_an_export_with_any_value_changed_is_refused(new):
    assert "line 4 does not match its checksum" in refusal(new.replace('"amount":100', '"amount":900'))
    texts = new.splitlines(keepends=True)
    for n, line in enumerate(parsed(new)[:7]):
        for holder, key in places(line):
            holder[key] = another(value := holder[key])
            refusal("".join([*texts[:n], joined([line]), *texts[n + 1 :]]))
            holder[key] = value
    refusal(new.replace('{"end":{"lines":', '{"end":{"lines":1'))
    refusal(new.replace("[1.0,1,", "[1.0,1.0,"))
    refusal(new.replace("[1.0,1,", "[true,1,"))


@pytest.mark.parametrize("format", [1, 2])
def test_an_export_with_a_line_dropped_doubled_or_moved_is_refused(new, format):
    for text in moved_lines(new if format == 2 else OLD):
        refusal(text)


def test_an_export_without_one_of_its_runs_is_refused(new):
    kept = [
        line for line in new.splitlines(keepends=True) if '"id":"b' not in line and '"run":"b' not in line
    ]
    assert "does not match its checksum" in refusal("".join(kept))


def test_a_new_export_cannot_pass_for_an_old_one(new):
    lines = new.replace('{"stateward":2}', '{"stateward":1}').splitlines(keepends=True)
    for end in range(2, len(lines) + 1):
        assert "the first line says format 1" in refusal("".join(lines[:end]))
    assert "holds no run" in refusal(lines[0])
    assert "checksum" in refusal(OLD.replace('{"stateward":1}', '{"stateward":2}'))
    for header in ("0", "-1", "true", "2.0", '"2"', "null"):
        assert "an export starts with" in refusal(new.replace('{"stateward":2}', f'{{"stateward":{header}}}'))


def test_two_exports_in_one_file_are_refused(new):
    for text in (new + new, new + OLD, OLD + new, OLD + OLD):
        assert "another export starts here" in refusal(text)
    assert "the export ended on line" in refusal(new + new.partition("\n")[2])
    assert "not whole JSON" in refusal(new + "\0" * 100)


def test_an_export_of_no_runs_imports(file):
    assert Archive(MemoryStore()).export(file) == Archive(MemoryStore()).import_(file) == []


def jq(*options):
    def resave(text):
        if not shutil.which("jq"):
            pytest.skip("jq is not on PATH")
        return subprocess.run(
            ["jq", *options, "."], input=text.encode(), capture_output=True, check=True
        ).stdout

    return resave


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n") + "\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "sorted, unescaped": lambda text: joined(parsed(text), sort_keys=True, ensure_ascii=False).encode(),
    "indented": lambda text: joined(parsed(text), indent=2).encode(),
    "jq -c": jq("-c"),
    "jq -S": jq("-S"),
}


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_an_export_that_was_only_saved_again_gives_the_same_runs(new, format, resave, file):
    file.write_text(text := new if format == 2 else OLD)
    clean = imported(file)
    file.write_bytes(resave(text))
    # In format 1 nothing says which whole numbers were floats.
    assert imported(file) == clean if format == 2 else json.loads(imported(file)) == json.loads(clean)


def test_an_old_export_imports_with_a_warning_that_it_may_not_be_whole(new, file, caplog):
    file.write_text(new)
    imported(file)
    assert caplog.text == ""
    file.write_text(OLD)
    imported(file)
    assert "cannot prove that it is whole. Check that it should hold 8 run(s)" in caplog.text


@pytest.mark.parametrize(
    ("run", "changes", "message"),
    [
        ("waiting", {"seq": 10**12}, "has 14 of the 1000000000000 records"),
        ("waiting", {"seq": 10**30}, "seq"),
        ("waiting", {"seq": "14"}, "seq"),
        ("waiting", {"created": math.nan}, "created: .*finite"),
        ("waiting", {"updated": math.inf}, "updated: .*finite"),
        ("waiting", {"updated": 1e300}, "updated: .*less than"),
        ("waiting", {"updated": 5.0}, "other times"),
        ("waiting", {"deadline": math.nan}, "deadline: .*finite"),
        ("waiting", {"deadline": -math.inf}, "deadline: .*finite"),
        ("waiting", {"status": "paused"}, "status"),
        ("waiting", {"phase": "idle"}, "phase"),
        ("waiting", {"owner": "temporal:1:0:0:0"}, "owner"),
        ("waiting", {"extra": 1}, "extra"),
        ("waiting", {"id": ""}, "id"),
        ("waiting", {"id": "a\0b"}, "id"),
        ("waiting", {"id": "\ud800"}, "id"),
        ("waiting", {"id": "x" * 1_001}, "at most 1,000"),
        ("waiting", {"takes": ["\ud800"]}, "takes"),
        ("waiting", {"status": "done"}, "is done, but by its records it is unfinished"),
        ("waiting", {"state": "pay"}, "is in 'pay', but by its records it is in 'collect'"),
        ("waiting", {"state": "nowhere"}, "is in 'nowhere'"),
        ("waiting", {"degraded": True}, "is degraded"),
        ("waiting", {"machine": "other"}, "is of machine 'orders'"),
        ("waiting", {"root": "other"}, "cannot belong"),
        ("waiting", {"parent": "waiting"}, "cannot be a child"),
        ("waiting", {"parent": "gone"}, "lacks 'gone'"),
        ("waiting/11.1", {"parent": None}, "has the child 'waiting/11.1'"),
        ("fork", {"id": "waiting"}, "is there twice"),
        ("fork", {"status": "waiting"}, "by its records it is cancelled"),
        ("fork", {"status": "running"}, "by its records it is cancelled"),
        ("fork", {"status": "done"}, "by its records it is cancelled"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_old_export_with_a_bad_head_is_refused(run, changes, message):
    lines = parsed(OLD)
    next(line["run"] for line in lines if line.get("run", {}).get("id") == run).update(changes)
    with pytest.raises(StoreError, match=message):
        transfer.read(joined(lines), "it")


@pytest.mark.parametrize(
    ("seq", "changes", "message"),
    [
        (5, {"seq": 10**12}, "in place of 5"),
        (5, {"time": math.nan}, "time: .*finite"),
        (5, {"kind": "jump"}, "kind"),
        (5, {"kind": "start"}, "out of place"),
        (5, {"origin": "space"}, "origin"),
        (5, {"cause": 5}, "out of place"),
        (5, {"cause": 10**30}, "cause"),
        (5, {"source": "collect"}, "comes from 'collect', when the run was in 'pay.retry'"),
        (5, {"target": None}, "with the target None"),
        (5, {"target": "nowhere"}, "which its table lacks"),
        (5, {"key": "a\0"}, "key"),
        (5, {"actor": "x" * 1_001}, "at most 1,000"),
        (5, {"data": [1]}, "not an object"),
        (5, {"data": {"text": "\ud800"}}, "surrogate"),
        (5, {"metadata": {"n": math.nan}}, "cannot be read"),
        (5, {"fingerprint": "0"}, "which the file lacks"),
        (1, {"detail": {"timers": [["order", "1 s", math.nan]]}}, "timers.*finite"),
        (1, {"detail": {"status": "paused"}}, "status"),
        (4, {"data": {"kind": "odd", "message": "", "traceback": ""}}, "kind"),
        (13, {"data": {"child": 3}}, "child"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_old_export_with_a_bad_record_is_refused(seq, changes, message):
    lines = parsed(OLD)
    [line["record"] for line in lines if "record" in line][seq - 1].update(changes)
    with pytest.raises(StoreError, match=message):
        transfer.read(joined(lines), "it")


def old_runs(keep):
    """The released export with all its tables, and only some of its runs."""
    lines = parsed(OLD)
    ids = [line.get("run", {}).get("id") or line.get("record", {}).get("run") for line in lines]
    return joined(line for line, id in zip(lines, ids, strict=True) if id is None or keep(id))


def test_an_old_export_that_lacks_a_parent_or_a_child_is_refused():
    assert "lacks 'waiting', the parent of" in refusal(old_runs(lambda id: id != "waiting"))
    for child in ("waiting/11.0", "waiting/11.1"):  # one has ended, and one waits
        assert f"has the child {child!r}" in refusal(old_runs(lambda id, child=child: id != child))
    for alone in (["waiting/11.1"], ["fork", "fork/11.1"]):  # as `export` wrote them when given an id
        assert transfer.load(MemoryStore(), [old_runs(alone.__contains__)], "it") == alone


def test_an_old_export_with_a_changed_table_is_refused():
    assert "does not match its fingerprint" in refusal(OLD.replace('"forever":false', '"forever":true', 1))


@pytest.mark.parametrize("value", [None, "x", -1, 1e400, [], {"a": []}], ids=repr)
def test_no_value_in_an_old_export_makes_the_import_crash(value):
    text = gzip.decompress((FIXTURES / "in-flight-1" / "export.jsonl.gz").read_bytes()).decode()
    family = [line for line in parsed(text) if "graph" in line or '"cut-in-child' in json.dumps(line)]
    lines, refused = [{"stateward": 1}, *family], 0
    assert len(transfer.read(joined(lines), "it").heads) == 3
    for holder, key in [place for line in family if "graph" not in line for place in places(line)][::7]:
        holder[key], kept = value, holder[key]
        try:
            transfer.read(joined(lines), "it")
        except StoreError:
            refused += 1
        holder[key] = kept
    assert refused


def test_absurd_json_is_refused():
    for line in ("[" * 100_000, '{"run":{"seq":' + "9" * 100_000 + "}}"):
        assert "too long, or values nested too deep" in refusal(f'{{"stateward":1}}\n{line}\n')
