"""What every store must do."""

import contextlib
import json
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stateward.engine.journal import open_store, transfer
from stateward.engine.journal.store import REMOTE, Entry, Query
from tests.support.writes import record, write


def ids(heads):
    return [head.id for head in heads]


def test_heads_and_records_come_back_as_written(store):
    long = '"' + 'é \\" \\u0000 ' * 100 + '"'
    written = [
        record(
            "r",
            1,
            f'{{"a":{long},"b":[{long}]}}',
            actor="ana",
            key="k",
            metadata={"m": [1]},
            detail={"d": True},
        ),
        record("r", 2, f'{{"c":{long}}}', kind="move", target="b", cause=1),
        record("r", 3, '{"c":"\\u0000#00000000000000000000000000000000"}'),
    ]
    first = write("r", 3, records=written, takes=("A", "B"), deadline=9.25, degraded=True)
    assert store.commit([first]) == [True]
    assert store.head("r") == first.head
    assert store.records("r", 0, 3) == list(store.read("r", 0, 3)) == written
    assert store.records("r", 1, 2) == written[1:2]
    assert (store.head("other"), store.records("other", 0, 1)) == (None, [])
    assert (store.seen("r", "k"), store.seen("r", "j"), store.seen("other", "k")) == (True, False, False)


def test_a_write_that_does_not_follow_the_stored_head_is_refused_alone(store):
    me, you = store.acquire_lease(), store.acquire_lease()
    first = write("r", owner=me)
    assert store.commit([first]) == [True]
    second = write("r", 2, after=first, owner=me)
    assert store.commit(
        [
            write("r"),
            write("r", 2, after=write("r", owner=you), owner=you),
            write("r", 3, after=second, owner=me),
            second,
            write("r", 3, after=second),
            write("missing", 2, after=write("missing")),
        ]
    ) == [False, False, False, True, True, False]
    assert (store.head("r").owner, [r.seq for r in store.read("r", 0, 3)]) == (None, [1, 2, 3])


def test_a_write_cannot_follow_another_history_of_the_same_length_and_owner(store):
    store.commit([first := write("r")])
    mine, yours = write("r", 2, after=first), write("r", 2, after=first)
    assert store.commit([yours, mine, write("r", 3, after=mine)]) == [True, False, False]
    assert store.commit([write("r", 2, after=yours), write("r", 2, after=yours)]) == [True, False]
    assert not store.delete([yours.head])


def test_a_write_cannot_follow_a_run_that_was_deleted_and_made_again(store):
    store.commit([first := write("r")])
    assert store.delete([first.head])
    assert store.commit([write("r"), write("r", 2, after=first)]) == [True, False]


def test_an_owner_is_alive_until_it_retires(store):
    owner = store.acquire_lease()
    assert store.alive(owner)
    store.release_lease(owner)
    assert not store.alive(owner)
    assert not store.alive("never enlisted")


def test_runs_are_listed_newest_first_and_filtered(store):
    store.commit(
        [
            write("a", status="done", updated=10),
            write("b", state="x", updated=20),
            write("b/1.0", parent="b", updated=30),
            write("c", root="other", updated=40),
        ]
    )
    assert ids(store.heads(Query())) == ["c", "b/1.0", "b", "a"]
    assert ids(store.heads(Query(root="m", top_level=True))) == ["b", "a"]
    assert ids(store.heads(Query(status=["done", "failed"]))) == ["a"]
    assert ids(store.heads(Query(status=[]))) == []
    assert ids(store.heads(Query(state="x"))) == ["b"]
    assert ids(store.heads(Query(since=20, before=40, limit=1))) == ["b/1.0"]
    assert ids(store.family(store.head("b"))) == ["b", "b/1.0"]


def test_due_runs_are_those_with_work_a_timer_or_mail_and_no_live_owner(store):
    live, dead = store.acquire_lease(), store.acquire_lease()
    store.commit(
        [
            write("resting"),
            write("ready", phase="ready"),
            write("held", phase="held", deadline=1),
            write("overdue", deadline=50),
            write("later", deadline=200),
            write("mailed"),
            write("owned", phase="busy", owner=live, deadline=1),
            write("orphan", phase="busy", owner=dead),
            write("foreign", phase="ready", root="other"),
        ]
    )
    store.post("mailed", "{}")
    store.post("owned", "{}")
    store.release_lease(dead)
    due, following = store.due("m", 100, 10)
    assert (sorted(due), following) == (["mailed", "orphan", "overdue", "ready"], 200)
    assert len(store.due("m", 100, 2)[0]) == 2


def test_mail_is_answered_in_the_commit_that_deals_with_it(store):
    owner = store.acquire_lease()
    store.commit([write("parent"), first := write("r", owner=owner, parent="parent")])
    taken, refused = store.post("r", "one"), store.post("r", "two")
    assert (
        [m.body for m in store.mail(run="r")] == [m.body for m in store.mail(owner=owner)] == ["one", "two"]
    )
    assert store.poll_receipt(taken).refusal is None
    answer = write("r", 2, after=first, parent="parent")
    answer.answers, answer.wake = {taken: None, refused: "no"}, "wake up"
    store.commit([answer])
    assert (store.mail(run="r"), store.poll_receipt(taken)) == ([], None)
    assert (store.poll_receipt(refused).refusal, store.poll_receipt(refused)) == ("no", None)
    assert [m.body for m in store.mail(run="parent")] == ["wake up"]
    assert store.post("r", "three") not in (taken, refused)


def test_delete_takes_all_that_belongs_to_a_run_unless_it_has_changed(store):
    first = write("r", records=[record("r", 1, key="k")])
    first.snapshot = "{}"
    store.commit([first, write("other")])
    store.post("r", "{}")
    store.put("dead", [Entry("mine", "1", run="r"), Entry("theirs", "2", run="other")])
    assert store.snapshot("r") == "{}"
    assert not store.delete([store.head("other"), replace(first.head, version=7)])
    assert store.delete([first.head])
    assert (store.head("r"), store.records("r", 0, 1), store.snapshot("r")) == (None, [], None)
    assert (store.seen("r", "k"), store.mail(run="r"), store.entries("dead")) == (False, [], {"theirs": "2"})
    assert ids(store.heads(Query())) == ["other"]


def test_update_is_atomic_across_threads(store):
    def count():
        for _ in range(10):
            store.update("space", "n", lambda old: str(int(old or 0) + 1))

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert store.entries("space", "n") == {"n": "40"}
    assert (store.update("space", "n", lambda old: None), store.entries("space")) == (None, {})


def test_search_ranks_by_words_and_takes_no_text_as_syntax(store):
    store.put(
        "memory:a", [Entry("1", '"likes green tea"'), Entry("2", '{"x": ["tea"]}'), Entry("3", '"coffee"')]
    )
    store.put("memory:a", [Entry(str(n), '"filler"') for n in range(4, 9)])
    store.put("memory:b", [Entry("4", '"green tea"')])
    assert list(store.search("memory:a", 'green" (tea* OR', 5)) == ["1", "2"]
    assert store.search("memory:a", "?!", 5) == {}
    store.put("memory:a", [Entry("1", '"water"'), Entry("2", None)])
    assert store.search("memory:a", "tea", 5) == {}


def test_wait_returns_a_new_version_after_a_commit(store):
    before = store.wait(None, 0)
    store.commit([write("r")])
    assert store.wait(before, 30) != before


def test_a_closed_store_opens_again(store):
    store.commit([write("r")])
    store.close()
    assert store.head("r").seq == 1


AWKWARD = {
    "NUL": "a\0b\1\1\2\\u0000\\\0",
    "syntax": "'; DROP TABLE runs; -- %s $1 ? \\x \" {a,b} NULL\n",
    "unicode": "é e\u0301 日本語 😀 \u2028\ufffe",
    "long": "".join(map(chr, random.Random(1).sample(range(0x20000, 0x2A000), 1_000))),
}


@pytest.mark.parametrize("text", AWKWARD.values(), ids=AWKWARD)
def test_any_text_comes_back_equal_wherever_it_is_put(store, text):
    names, payload = (
        dict.fromkeys(("type", "source", "target", "row", "actor", "key"), text),
        json.dumps(text),
    )
    written = [record(text, 1, payload, metadata={text: text}, **names)]
    first = write(
        text, records=written, machine=text, root=text, state=text, parent=text + "1", takes=(text,)
    )
    first.snapshot, first.wake = text, text
    assert store.commit([write(text + "1"), first, write(text + "2")]) == [True] * 3
    assert (store.head(text), store.records(text, 0, 1), store.snapshot(text)) == (first.head, written, text)
    assert store.heads(Query(root=text, state=text, parent=text + "1")) == [first.head]
    assert (store.seen(text, text), store.seen(text, text + "1")) == (True, False)
    store.post(text, text)
    assert [mail.body for run in (text, text + "1") for mail in store.mail(run=run)] == [text, text]
    assert store.due(text, 0, 5) == ([text], None)
    store.put("memory:" + text, [Entry(text + "1", payload), Entry(text, '"tea"', run=text)])
    assert list(store.entries("memory:" + text).items()) == [(text, '"tea"'), (text + "1", payload)]
    assert store.search("memory:" + text, "tea \0", 5) == {text: '"tea"'}
    assert store.delete([first.head])
    assert (ids(store.heads(Query())), store.entries("memory:" + text, text)) == (
        [text + "2", text + "1"],
        {},
    )


@pytest.mark.parametrize("deadline", [0.1 + 0.2, 1798207200.1234567, 1e300, math.inf])
def test_times_come_back_to_the_last_digit(store, deadline):
    store.commit([write("r", deadline=deadline)])
    assert (store.head("r").deadline, store.due("m", 0, 1)) == (deadline, ([], deadline))


def test_a_workflow_is_always_alive_and_its_runs_are_never_due(store):
    first, second = REMOTE + "1", REMOTE + "2"
    writes = [begun := write("r", owner=first), write("r", 2, after=begun, owner=second, deadline=1)]
    assert store.commit(writes) == [True, True]
    store.post("r", "{}")
    assert (store.alive(second), store.due("m", 100, 10)) == (True, ([], None))


def test_of_racing_groups_one_wins_each_run_whatever_their_order(store):
    def race(seed):
        runs = random.Random(seed).sample(range(40), 40)
        won = 0
        for seq in range(5):
            heads = {str(n): store.head(str(n)) for n in runs}
            rivals = {run: head for run, head in heads.items() if (head.seq if head else 0) == seq}
            won += sum(store.commit([write(run, seq + 1, after=head) for run, head in rivals.items()]))
        return won

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(race, range(4))) == 40 * 5
    assert {head.seq for head in store.heads(Query())} == {5}


def test_an_update_may_ask_who_is_alive_while_many_others_wait(store):
    def change(old):
        return str(int(old or 0) + (not store.alive("someone")))

    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(lambda _: int(store.update("s", "n", change)), range(12))) == [*range(1, 13)]


def test_an_update_that_raises_changes_nothing(store):
    store.put("s", [Entry("n", "1")])
    with pytest.raises(ZeroDivisionError):
        store.update("s", "n", lambda old: 1 / 0)
    assert store.update("s", "n", lambda old: old + "0") == "10"


def test_search_knows_stems_ignores_accents_and_prefers_rare_words(store):
    notes = ["the cat is on the mat", "Café meetings", "the dog is in the way", "IT is down", "is the end"]
    store.put("memory:a", [Entry(f"k{n}", json.dumps(note)) for n, note in enumerate(notes)])
    queries = ["cafe", "MEETING", "it", "where is the café"]
    assert [next(iter(store.search("memory:a", query, 1))) for query in queries] == ["k1", "k1", "k3", "k1"]


def test_a_huge_entry_is_kept_whole_and_can_be_found(store):
    value = json.dumps(" ".join(f"word{n}x" for n in range(120_000)) + " " + "y" * 5_000)
    store.put("memory:a", [Entry("k", value)])
    assert store.search("memory:a", "word7x " + "y" * 5_000, 1) == {"k": value}


def test_runs_move_to_a_file_and_back_unchanged(store, tmp_path):
    store.commit([write("r", 3, deadline=5.5, takes=("A",)), write("r/1", parent="r")])
    export = list(transfer.dump(store, store.family(store.head("r"))))
    with contextlib.closing(open_store(tmp_path / "other.db")) as other:
        transfer.load(other, export, "first")
        assert store.delete(store.heads(Query()))
        transfer.load(store, transfer.dump(other, other.family(other.head("r"))), "second")
    assert list(transfer.dump(store, store.heads(Query())[::-1])) == export


def test_a_key_that_was_sent_to_a_parent_is_taken_by_only_one_of_its_children(store):
    def take(child, key):
        routed = record(child, 1, key=key, detail={"via": "parent"})
        return replace(write(child, records=[routed], parent="parent"), by=owner)

    owner = store.acquire_lease()
    assert store.commit([take("a", "k"), take("b", "k"), take("c", "j")]) == [True, False, True]
    assert store.commit([take("b", "k")]) == [False]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda n: store.commit([take(str(n), f"raced {n // 4}")])[0], range(40))) == 10
    store.release_lease(owner)
