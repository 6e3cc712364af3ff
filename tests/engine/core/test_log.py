from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from stateward.engine import Agent, Event, Log, Machine, State, fold
from tests.support.kit import Answer, Go, Note, done
from tests.support.time import virtual


class Loud(Note): ...


class Reading(Event, time="at"):
    at: datetime


def watcher(**options):
    """An agent that records every event, and `ask(question)`, which puts one to its log from a guard."""
    watch, questions, answers = State("watch"), [], []

    def asked(log, event):
        try:
            answers.append(questions.pop()(log))
        except LookupError as error:
            answers.append(error)
        return True

    rows = [watch.on(Answer).when(asked).stay(), watch.on(Go).to(done), watch.on(Event).stay()]
    agent = Agent(Machine("m", rows, initial=watch, **options))

    async def ask(question):
        questions.append(question)
        await agent.asend("r", Answer(), start=True)
        return answers.pop()

    return agent, ask


@virtual
async def test_questions_take_subclasses_and_keep_the_order():
    agent, ask = watcher()
    sent = [Note(text="a"), Loud(text="b"), Note(text="c"), Loud(text="d")]
    for event in sent:
        await agent.asend("r", event, start=True)
    assert await ask(lambda log: (log.count(Note), log.count(Loud))) == (4, 2)
    assert await ask(lambda log: log.all(Note)) == sent
    assert await ask(lambda log: log.all(Note, last=3)) == sent[1:]
    assert await ask(lambda log: log.last(Note)) == sent[-1]
    assert await ask(lambda log: log.last(Reading, None)) is None
    assert "has no Reading yet" in str(await ask(lambda log: log.last(Reading)))


@virtual
async def test_a_guard_sees_the_log_without_its_event():
    _, ask = watcher()
    assert [await ask(lambda log: log.count(Answer)) for _ in range(3)] == [0, 1, 2]


@virtual
async def test_a_window_ends_at_the_event_in_hand():
    agent, ask = watcher()
    for _ in range(5):
        await agent.asend("r", Note(), start=True)
        await anyio.sleep(60)
    assert await ask(lambda log: log.count(Note, within=timedelta(minutes=2))) == 2


@virtual
async def test_events_with_their_own_time_are_counted_by_it_even_out_of_order():
    watch, counts = State("watch"), []

    def count(log, reading):
        counts.append(log.count(Reading, within=600))
        return True

    agent = Agent(Machine("m", watch.on(Reading).when(count).stay(), initial=watch, forever=True))
    for minute in (0, 30, 5, 35, 9):
        await agent.asend("r", Reading(at=datetime(2020, 1, 1, 0, minute, tzinfo=UTC)), start=True)
    assert counts == [0, 0, 1, 1, 2]


@virtual
async def test_a_fold_sees_each_event_once_and_each_run_has_its_own_start():
    steps = []

    @fold(Note, start=[])
    def texts(so_far, note):
        steps.append(note.text)
        so_far.append(note.text)
        return so_far

    for run in ("first", "second"):
        agent, ask = watcher()
        for n in range(3):
            await agent.asend("r", Note(text=f"{run}{n}"), start=True)
            assert await ask(lambda log: list(log.fold(texts))) == [f"{run}{i}" for i in range(n + 1)]
    assert len(steps) == 6


@virtual
async def test_a_run_that_lives_for_ever_says_what_it_has_forgotten():
    @fold(Note, start=0)
    def kept(so_far, note) -> int:
        return so_far + 1

    undeclared = fold(Note, start=0)(kept._step)
    agent, ask = watcher(forever=True, keep=2, folds=[kept])
    for n in range(45):
        await agent.asend("r", Note(text=str(n)), start=True)
    assert await ask(lambda log: (log.count(Note), log.fold(kept))) == (45, 45)
    assert await ask(lambda log: [n.text for n in log.all(Note, last=2)]) == ["43", "44"]
    for question in (
        lambda log: log.all(Note),
        lambda log: log.fold(undeclared),
        lambda log: log.count(Note, within=9),
    ):
        assert "raise Machine(keep=...)" in str(await ask(question))


def test_time_must_name_a_field():
    with pytest.raises(TypeError, match="has no field 'when'"):

        class Wrong(Event, time="when"): ...


def test_threads_that_ask_while_the_loop_adds_count_each_event_once():
    log, total = Log("r"), 20_000

    def ask():
        while log.count(Note) < total:
            pass

    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask) for _ in range(3)]
        for seq in range(1, total + 1):
            log._add(seq, 0.0, Note(text=str(seq)))
    assert [done.exception() for done in asking] == [None] * 3
    assert [note.text for note in log.all(Note)] == [str(seq) for seq in range(1, total + 1)]


@pytest.mark.parametrize("keep", [None, 100])
def test_an_event_that_comes_while_a_fold_is_read_is_folded_once(keep, monkeypatch):
    @fold(Note, start=0)
    def notes(so_far, note) -> int:
        if so_far == 0:
            log._add(3, 0.0, Note())
        return so_far + 1

    def index_after_one_more():
        monkeypatch.undo()
        log._add(2, 0.0, Note())
        log._index()

    log = Log("r", keep, (notes,))
    log._add(1, 0.0, Note())
    if keep:
        monkeypatch.setattr(Log, "_index", lambda self: index_after_one_more())
    log.fold(notes)
    monkeypatch.undo()
    assert log.fold(notes) == log.count(Note) == (3 if keep else 2)
