"""What every store must do."""

import threading
from dataclasses import replace

from stateward.engine import Record
from stateward.engine.journal.store import Entry, Head, Query, Write


def record(run, seq, payload="{}", **changes):
    plain = Record(
        run, seq, 1.5, "stay", "Note", payload, "a", None, "Note", "outside", None, None, None, {}, "f", {}
    )
    return replace(plain, **changes)


def write(run, seq=1, *, was=0, owner=None, was_owned=None, records=None, **changes):
    head = Head(run, "m", "m", None, "waiting", "a", "settled", seq, owner, None, 1.0, 2.0, False)
    records = [record(run, n + 1) for n in range(was, seq)] if records is None else records
    return Write(replace(head, **changes), records, was, was_owned)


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


def test_a_write_with_a_wrong_length_or_owner_is_refused_alone(store):
    me, you = store.enlist(), store.enlist()
    assert store.commit([write("r", owner=me)]) == [True]
    assert store.commit(
        [
            write("r"),
            write("r", 2, was=1, owner=you, was_owned=you),
            write("r", 2, was=1, owner=you),
            write("r", 3, was=2, owner=me, was_owned=me),
            write("r", 2, was=1, owner=me, was_owned=me),
            write("r", 3, was=2, was_owned=me),
            write("missing", 2, was=1),
        ]
    ) == [False, False, False, False, True, True, False]
    assert (store.head("r").owner, [r.seq for r in store.read("r", 0, 3)]) == (None, [1, 2, 3])


def test_an_owner_is_alive_until_it_retires(store):
    owner = store.enlist()
    assert store.alive(owner)
    store.retire(owner)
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
    live, dead = store.enlist(), store.enlist()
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
    store.retire(dead)
    due, following = store.due("m", 100, 10)
    assert (sorted(due), following) == (["mailed", "orphan", "overdue", "ready"], 200)
    assert len(store.due("m", 100, 2)[0]) == 2


def test_mail_is_answered_in_the_commit_that_deals_with_it(store):
    owner = store.enlist()
    store.commit([write("parent"), write("r", owner=owner, parent="parent")])
    taken, refused = store.post("r", "one"), store.post("r", "two")
    assert (
        [m.body for m in store.mail(run="r")] == [m.body for m in store.mail(owner=owner)] == ["one", "two"]
    )
    assert store.collect(taken).refusal is None
    answer = write("r", 2, was=1, was_owned=owner, parent="parent")
    answer.answers, answer.wake = {taken: None, refused: "no"}, "wake up"
    store.commit([answer])
    assert (store.mail(run="r"), store.collect(taken)) == ([], None)
    assert (store.collect(refused).refusal, store.collect(refused)) == ("no", None)
    assert [m.body for m in store.mail(run="parent")] == ["wake up"]
    assert store.post("r", "three") not in (taken, refused)


def test_delete_takes_all_that_belongs_to_a_run_unless_it_has_changed(store):
    first = write("r", records=[record("r", 1, key="k")])
    first.snapshot = "{}"
    store.commit([first, write("other")])
    store.post("r", "{}")
    store.put("dead", [Entry("mine", "1", run="r"), Entry("theirs", "2", run="other")])
    assert store.snapshot("r") == "{}"
    assert not store.delete([store.head("other"), replace(first.head, seq=7)])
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
