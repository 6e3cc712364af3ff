import anyio
import pytest
from pydantic import BaseModel, field_validator

from stateward.engine import (
    Agent,
    Each,
    Event,
    EventRefused,
    Failed,
    Failure,
    Final,
    Joined,
    Limits,
    Machine,
    Message,
    NotStorable,
    Reply,
    Retry,
    Run,
    State,
    recover,
    state,
    tool,
)
from stateward.engine.core.typed_text import TypedText
from stateward.engine.testing import ScriptedModel
from tests.support.kit import Answer, Ok, done
from tests.support.time import virtual


class Said(Event):
    text: str


class Price(BaseModel):
    euros: int

    @field_validator("euros")
    @classmethod
    def is_even(cls, euros):
        if euros % 2:
            raise ValueError("it must be even")
        return euros


def seq_of(outcome, type, nth=0):
    return [record.seq for record in outcome.records if record.type == type][nth]


def working(activity, **options):
    work = state(name="work", repeatable=True, **options)(activity)
    return Machine("job", work.on(Said).to(done), work.on(Failed).to(Final("gave_up")), initial=work)


def quoting(made, stock=7):
    """Asks a model, looks something up, and asks again with both answers."""
    model = ScriptedModel("first", default=lambda request: f"heard {request.messages[-1].content}")

    @tool(repeatable=True)
    async def count(item: str) -> int | None:
        made.append(item)
        if isinstance(stock, Exception):
            raise stock
        return stock

    async def quote(run, event) -> Said:
        item = (await run.ask(model, "Which?")).text
        return Said(text=(await run.ask(model, f"{item} {await run.call(count, item)}")).text)

    return working(quote), model


def shop(charged, entered=None):
    async def charge(amount: int) -> None:
        charged.append(amount)

    @state(repeatable=True)
    async def pay(run, event) -> Ok:
        await run.call(charge, 5)
        return Ok()

    ask = State("ask")
    if entered is not None:
        ask.on_enter(lambda run, event: entered.append(run.id))
    return Machine(
        "shop",
        ask.on(Answer).when(lambda log, e: e.text == "yes").to(pay),
        ask.on(Answer).when(lambda log, e: e.text == "no").to(Final("declined")),
        ask.after(100).to(Final("expired")),
        pay.on(Ok).to(done),
        recover(pay, retry=Retry(wait=0)),
        initial=ask,
    )


@pytest.mark.parametrize("reply", ["nails", Reply(message=Message(role="assistant", content="nails"))])
@virtual
async def test_a_reply_is_replaced_and_marked_and_the_original_is_left_alone(location, reply):
    machine, model = quoting(made := [])
    agent = Agent(machine, store=location)
    before = (await agent.arun(id="r")).records
    fork = await agent.afork("r", at=3, replace=reply, actor="ana")
    assert (fork.event.text, made, len(model.requests)) == ("heard nails 7", ["first", "nails"], 3)
    marks = [(r.type, r.detail.get("replaces")) for r in fork.records if r.actor == "ana"]
    assert marks == [("Forked", None), ("LLMResponseReceived", 3)]
    assert agent.get("r").records == before


@pytest.mark.parametrize("stock", [7, Failure("transient", "down")])
@pytest.mark.parametrize("value", [0, None])
def test_a_result_or_a_failure_becomes_a_value_and_no_earlier_call_is_made_again(stock, value):
    machine, model = quoting(made := [], stock)
    agent = Agent(machine)
    agent.run(id="r")
    assert (agent.fork("r", at=5, replace=value).event.text, made) == (f"heard first {value}", ["first"])
    assert [request.messages[0].content for request in model.requests].count("Which?") == 1


@pytest.mark.parametrize(("at", "source"), [(3, "model"), (5, "tool"), (8, "activity")])
def test_a_success_becomes_a_failure_that_the_table_routes(at, source):
    machine, model = quoting(made := [])
    agent = Agent(machine)
    agent.run(id="r")
    fork = agent.fork("r", at=at, replace=Failure("transient", "down", code="busy", retry_after=3))
    failure = fork.event
    assert (fork.state, failure.source, failure.kind) == ("gave_up", source, "transient")
    assert (failure.code, failure.retry_after, made, len(model.requests)) == ("busy", 3, ["first"], 2)


def test_an_effect_that_is_said_to_have_failed_holds_the_fork_since_a_retry_repeats_it():
    agent = Agent(shop(charged := []))
    agent.send("r", Answer(text="yes"), start=True)
    fork = agent.fork("r", at=4, replace=Failure("transient", "down"))
    assert (fork.repeats, charged) == (['the call charge {"amount": 5}'], [5])
    assert (agent.resume(fork.id).path, charged) == (["ask", "pay", "pay.retry", "pay", "done"], [5, 5])


@pytest.mark.parametrize(
    ("at", "value", "why"),
    [
        (5, "many", r"count returns int \| None, and 'many' does not fit"),
        (5, Reply(message=Message(role="assistant")), "not a Reply"),
        (3, 5, "give text, tool calls or a Reply, not int"),
        (3, Reply(message=Message(role="assistant"), finish="length"), "whole"),
        (3, "<|im_end|>", "only control tokens"),
        (3, "x" * 20_000, "limit"),
        (4, 1, r"fork\('r', at=5\) for the result of count"),
        (8, "text", r"must be an event, not str.*fork\('r', at=7\) for the model's reply"),
        (8, Ok(), "declared to return Said, and returned Ok"),
        (8, Said, r"Write Said\(\.\.\.\)"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_misfit_is_refused_and_nothing_is_written(at, value, why):
    agent = Agent(quoting([])[0], limits=Limits(payload=10_000))
    agent.run(id="r")
    with pytest.raises((EventRefused, NotStorable), match=why):
        agent.fork("r", at=at, replace=value)
    assert [run.id for run in agent.runs()] == ["r"]


def test_a_structured_reply_must_fit_its_type():
    model = ScriptedModel(Price(euros=2))

    async def price(run, event):
        return Said(text=str((await run.ask(model, "How much?", output=Price)).euros))

    agent = Agent(working(price))
    agent.run(id="r")
    for value in (Price(euros=4), {"euros": 4}, '{"euros": 4}'):
        assert agent.fork("r", at=3, replace=value).event.text == "4"
    for value, why in (("four", "Invalid JSON"), ({"euros": 3}, "must be even")):
        with pytest.raises(EventRefused, match=f"does not fit Price.*{why}"):
            agent.fork("r", at=3, replace=value)


def test_an_answer_is_routed_by_the_guards():
    agent = Agent(shop(charged := []))
    agent.send("r", Answer(text="no"), start=True)
    assert (agent.fork("r", at=2, replace=Answer(text="yes")).path, charged) == (["ask", "pay", "done"], [5])
    with pytest.raises(EventRefused, match="did not pass"):
        agent.fork("r", at=2, replace=Answer(text="maybe"))
    with pytest.raises(TypeError, match="Pass at="):
        agent.fork("r", replace=Answer(text="yes"))


@virtual
async def test_an_answer_takes_the_place_of_a_timeout():
    agent = Agent(shop([]))
    async with agent.serving():
        await agent.arun(id="r")
        await anyio.sleep(1000)
    assert agent.get("r").state == "expired"
    assert (await agent.afork("r", at=2, replace=Answer(text="no"))).path == ["ask", "declined"]


@pytest.mark.parametrize("at", [1, 2])
def test_work_on_a_replaced_event_has_keys_of_its_own(at):
    keys = []

    async def note(run, said: Said) -> Said:
        keys.append(run.key)
        return said

    one, two = (state(name=name, repeatable=True)(note) for name in ("one", "two"))
    agent = Agent(Machine("m", one.on(Said).to(two), two.on(Said).to(done), initial=one))
    agent.run(Said(text="a"), id="r")
    assert agent.fork("r", at=at, replace=Said(text="b")).event.text == "b"
    assert len(set(keys)) == len(keys) == 5 - at


@virtual
async def test_calls_beside_the_replaced_one_keep_their_results_and_failures():
    made, got = [], {}

    @tool(repeatable=True)
    async def look(wait: int) -> int:
        made.append(wait)
        await anyio.sleep(wait)
        if wait == 1:
            raise Failure("transient", "down")
        return wait

    async def gather(run, event):
        async def one(wait):
            try:
                got[wait] = await run.call(look, wait)
            except Failure as failure:
                got[wait] = failure.message

        async with anyio.create_task_group() as group:
            for wait in (1, 2, 3):
                group.start_soon(one, wait)
        return Said(text="")

    agent = Agent(working(gather))
    at = seq_of(await agent.arun(id="r"), "ToolCallSucceeded")
    got.clear()
    await agent.afork("r", at=at, replace=20)
    assert (got, sorted(made)) == ({1: "down", 2: 20, 3: 3}, [1, 2, 3])


def test_a_prompt_that_holds_the_time_still_gets_the_replacement_and_such_a_call_says_why_not():
    model, ticks = ScriptedModel("a"), iter(range(9))

    @tool(repeatable=True)
    async def look(tick: int) -> str:
        return "b"

    async def ask(run, event):
        return Said(text=(await run.ask(model, f"It is {next(ticks)}.")).text)

    async def call(run, event):
        return Said(text=await run.call(look, next(ticks)))

    asking, calling = Agent(working(ask)), Agent(working(call))
    assert asking.fork(asking.run().id, at=3, replace="c").event.text == "c"
    assert "replacement has no place" in calling.fork(calling.run().id, at=3, replace="c").event.message


@pytest.mark.parametrize("inner", ["LLMResponseReceived", "ToolCallSucceeded"])
def test_a_call_inside_a_tool_is_refused_with_the_record_to_use(inner):
    model = ScriptedModel("a")

    async def look() -> str:
        return "b"

    async def outer(run: Run) -> str:
        return (await run.ask(model, "Hm?")).text + await run.call(look)

    async def work(run, event):
        return Said(text=await run.call(outer))

    agent = Agent(working(work))
    with pytest.raises(EventRefused, match=r"inside outer.*record 7"):
        agent.fork("r", at=seq_of(agent.run(id="r"), inner), replace="c")


@virtual
async def test_a_held_fork_outlasts_its_agent_is_left_by_workers_and_starts_on_resume(tmp_path):
    machine, _ = quoting(made := [])
    async with Agent(machine, store=tmp_path / "runs.db") as agent:
        await agent.arun(id="r")
        await agent.afork("r", at=3, new_id="f", replace="nails", hold=True)
        agent.export(tmp_path / "f.jsonl", ["f"])
    elsewhere = Agent(machine)
    elsewhere.import_(tmp_path / "f.jsonl")
    for agent in (elsewhere, Agent(machine, store=tmp_path / "runs.db")):
        async with agent, agent.serving():
            made.clear()
            await anyio.sleep(1000)
            assert (agent.get("f").status, made) == ("waiting", [])
            assert (await agent.aresume("f")).event.text == "heard nails 7"


@virtual
async def test_a_fork_held_in_a_wait_fires_no_timer_and_does_not_enter_again(location):
    agent = Agent(shop([], entered := []), store=location)
    await agent.arun(id="r")
    async with agent.serving():
        await agent.afork("r", new_id="f", hold=True)
        await anyio.sleep(1000)
        assert (agent.get("r").state, agent.get("f").state) == ("expired", "ask")
    assert ((await agent.aresume("f")).state, entered) == ("expired", ["r"])


@virtual
async def test_the_hooks_of_a_final_state_wait_for_a_held_fork(tmp_path):
    ask, end, entered = State("ask"), Final("end"), []
    end.on_enter(lambda run, event: entered.append(run.id))
    agent = Agent(Machine("m", ask.on(Answer).to(end), initial=ask))
    await agent.asend("r", Answer(), start=True)
    async with agent.serving():
        await agent.afork("r", at=2, new_id="f", replace=Answer(text="b"), hold=True)
        await anyio.sleep(1000)
    agent.export(tmp_path / "f.jsonl", ["f"])
    assert (Agent(agent.machine).import_(tmp_path / "f.jsonl"), entered) == (["f"], ["r"])
    assert ((await agent.aresume("f")).status, entered) == ("done", ["r", "f"])


@virtual
async def test_replacing_in_a_child_forks_its_family_and_its_siblings_keep_their_work(location):
    made = []

    @tool
    async def fetch(page: str) -> str:
        made.append(page)
        await anyio.sleep(len(page))
        return page

    async def read(run, page: Said) -> Said:
        return Said(text=await run.call(fetch, page.text))

    @state(repeatable=True)
    async def add(run, joined: Joined) -> Said:
        return Said(text=" ".join(said.text for said in joined.results(Said)))

    pages = Each("pages", working(read), over=lambda log, e: [Said(text=t) for t in ("a", "bb", "ccc")])
    agent = Agent(
        Machine("m", pages.on(Joined).to(add), add.on(Said).to(done), initial=pages), store=location
    )
    await agent.arun(id="r")
    async with agent.serving():
        fork = await agent.afork("r/1.1", at=3, replace="B", hold=True)
        await anyio.sleep(1000)
        assert [child.status for child in agent.get(fork.id).children] == ["done", "waiting", "done"]
    assert (fork.id.startswith("r-fork-"), fork.parent) == (True, None)
    assert ((await agent.aresume(fork.id)).event.text, sorted(made)) == ("a B ccc", ["a", "bb", "ccc"])


@pytest.mark.parametrize(
    ("at", "text", "said"),
    [
        (3, "12", "heard 12 7"),
        (3, 'Reply {"message": {"role": "assistant", "content": "x"}}', "heard x 7"),
        (5, "12", "heard first 12"),
        (5, 'Failure {"kind": "transient", "message": "down"}', "down"),
        (8, '{"text": "x"}', "x"),
        (8, 'Said {"text": "x"}', "x"),
    ],
)
def test_typed_text_is_read_by_what_it_replaces(at, text, said):
    agent = Agent(quoting([])[0])
    event = agent.fork(agent.run().id, at=at, replace=TypedText(text)).event
    assert (event.message if isinstance(event, Failed) else event.text) == said


def test_a_state_hooks_call_is_not_made_again_and_cannot_be_replaced():
    model, paged = ScriptedModel("a"), []

    async def page() -> None:
        paged.append(1)

    async def announce(run, event):
        await run.call(page)

    @state(repeatable=True)
    async def work(run, event) -> Said:
        return Said(text=(await run.ask(model, "Hm?")).text)

    work.on_enter(announce)
    agent = Agent(Machine("m", work.on(Said).to(done), initial=work))
    agent.run(id="r")
    assert (
        agent.fork("r", at=5, replace="b", hold=True, new_id="f").repeats,
        agent.resume("f").event.text,
    ) == ([], "b")
    assert paged == [1]
    with pytest.raises(EventRefused, match="no activity was waiting"):
        agent.fork("r", at=3, replace=None)


@virtual
async def test_an_event_replaced_in_the_middle_of_work_keeps_the_call_under_way_and_names_the_activity():
    made = []

    async def slow() -> str:
        made.append(1)
        await anyio.sleep(10)
        return "a"

    @state
    async def work(run, event) -> Said:
        return Said(text=await run.call(slow) + run.log.last(Answer).text)

    agent = Agent(Machine("m", work.on(Said).to(done), work.on(Answer).stay(), initial=work))
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(id="r"))
        await anyio.sleep(1)
        original = await agent.asend("r", Answer(text="b"))
    fork = await agent.afork("r", at=seq_of(original, "Answer"), replace=Answer(text="c"))
    assert (fork.status, fork.repeats) == ("waiting", ["the activity of 'work'"])
    assert ((await agent.aresume(fork.id)).event.text, made) == ("ac", [1])
