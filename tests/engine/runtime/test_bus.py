import anyio
import pytest

from stateward.engine import Agent, Event, Limits, SubscriberFailed, Transition
from tests.support.kit import Answer, Go, Note, Ok, asking, single
from tests.support.time import virtual


class Loud(Note): ...


async def chatty(run, event):
    for n in range(event.n):
        run.emit(Loud(text=str(n)))
    return Ok()


@pytest.mark.anyio
async def test_subscribers_choose_by_type_base_type_all_or_transitions():
    agent, seen = Agent(single(chatty)), {kind: [] for kind in (Loud, Note, Event, Transition, Answer)}
    for kind, events in seen.items():
        agent.subscribe(kind, events.append)
    await agent.arun(Go(n=1))
    await agent.aclose()
    assert seen[Loud] == seen[Note] == [Loud(text="0")]
    assert seen[Event] == [Go(n=1), Loud(text="0"), Ok()]
    assert [(t.source, t.target, t.event) for t in seen[Transition]] == [
        (None, "work", "Go"),
        ("work", "done", "Ok"),
    ]
    assert seen[Answer] == []


@virtual
async def test_a_quick_subscriber_has_seen_durable_records_when_run_returns(tmp_path):
    agent, seen = Agent(single(chatty), store=tmp_path / "s.db"), []

    async def look(event, record):
        seen.append(agent.get(record.run).records[record.seq - 1] == record)

    subscription = agent.subscribe(Event, look)
    await agent.arun(Go(n=1))
    assert seen == [True] * 3
    subscription.close()
    await agent.arun(Go())
    assert len(seen) == 3


@virtual
async def test_a_slow_subscriber_holds_up_no_run_and_no_other_and_loses_nothing():
    agent, quick, slow = Agent(single(chatty), limits=Limits(queue=4)), [], []

    async def dawdle(event):
        await anyio.sleep(100)
        slow.append(event.text)

    async def keep(event):
        quick.append(event.text)

    agent.subscribe(Note, dawdle)
    agent.subscribe(Note, keep)
    for _ in range(10):
        await agent.arun(Go(n=1))
    assert anyio.current_time() < 1
    assert len(quick) == 10
    await anyio.sleep(1000)
    assert len(slow) == 4
    assert {letter.error for letter in agent.dead_letters()} == {"its queue of 4 was full"}
    assert await agent.aredeliver() == 6
    assert (len(slow), agent.dead_letters()) == (10, [])


def test_a_failure_is_an_event_and_a_dead_letter_that_another_process_can_redeliver(tmp_path):
    def mailer(event):
        raise OSError("no mail today")

    news = []
    with Agent(single(chatty), store=tmp_path / "s.db") as agent:
        agent.subscribe(Note, mailer)
        agent.subscribe(SubscriberFailed, news.append)
        agent.subscribe(SubscriberFailed, lambda event: 1 / 0)
        assert agent.run(Go(n=2), id="r").status == "done"
    assert [(n.subscriber, n.run, n.seq, n.message) for n in news] == [
        ("mailer", "r", s, "no mail today") for s in (2, 3)
    ]

    later, sent = Agent(single(chatty), store=tmp_path / "s.db"), []
    assert [letter.record.data for letter in later.dead_letters()] == [{"text": "0"}, {"text": "1"}]
    broken = later.subscribe(Note, mailer)
    assert (later.redeliver(), len(later.dead_letters())) == (0, 2)
    broken.close()
    later.subscribe(Note, sent.append, name="mailer")
    assert (later.redeliver(), sent, later.dead_letters()) == (2, [Loud(text="0"), Loud(text="1")], [])


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_what_is_queued_when_the_loop_ends_becomes_dead_letters(backend):
    agent = Agent(single(chatty))

    async def hang(event):
        await anyio.sleep_forever()

    agent.subscribe(Note, hang)
    anyio.run(agent.arun, Go(n=3), backend=backend)
    assert [letter.record.seq for letter in agent.dead_letters()] == [2, 3, 4]


def test_a_subscriber_may_send_like_anyone_else():
    with Agent(asking()) as agent:
        agent.subscribe(
            Transition, lambda move, record: move.target == "ask" and agent.send(record.run, Answer())
        )
        agent.run(id="r")

        async def ended():
            return [record.type async for record in agent.watch("r")]

        assert anyio.run(ended) == ["Started", "Answer"]


def test_arguments_in_the_wrong_order_show_the_right_call():
    with pytest.raises(TypeError, match=r"subscribe\(EventType, handler\)"):
        Agent(asking()).subscribe(print, Note)
