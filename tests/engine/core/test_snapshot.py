"""A run that keeps its whole log is the same whether it is loaded from a snapshot or replayed."""

import contextlib
import random

import pytest

from stateward.engine import (
    Agent,
    Approve,
    Event,
    Failed,
    Failure,
    Final,
    LLMResponseReceived,
    Machine,
    Message,
    Reject,
    Retry,
    SQLiteStore,
    State,
    ToolCallSucceeded,
    UserQueryReceived,
    fold,
    tool,
)
from stateward.engine.core import codec, snapshot
from stateward.engine.core.errors import MachineChanged
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.limits import Limits
from stateward.engine.core.run_state import RunState
from stateward.engine.runtime import cache
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, transcript
from stateward.machines.assistants.conversation import conversation
from tests.support.slow import slow


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "WHOLE_EVERY", 10)
    with contextlib.closing(SQLiteStore(tmp_path / "runs.db")) as opened:
        yield opened


@tool
async def lookup(order: int) -> str:
    if order == 0:
        raise Failure("unknown", "No answer.")
    return f"order {order}"


@tool(approval=True)
async def refund(order: int) -> str:
    return "paid"


@fold(start=[])
def tags(so_far, event):
    so_far.append(event.__tag__)
    return so_far


def load(machine, store, *, whole=False):
    """The run state as a new agent has it, or with `whole`, from the journal alone."""
    interpreter = Interpreter(machine, RunState(machine._table, "r"), Limits(), None)
    head = store.head("r")
    for record in store.read("r", 0, head.seq if whole else 0):
        interpreter.replay(record)
    return cache.replay(store, interpreter, head).run_state


def facts(run_state):
    names = (
        *snapshot._PLAIN.values(),
        "timers",
        "path",
        "event",
        "entry_event",
        "entry_record",
        "work",
        "used",
    )
    passes = run_state.passes
    more = (
        run_state.deferred,
        run_state.prompts.count,
        run_state.prompts.to_data(),
        passes.by_group,
        passes.open,
        passes.last_failed,
    )
    return {name: getattr(run_state, name) for name in names}, more


QUESTIONS = [
    lambda log: log.now,
    lambda log: log.fold(conversation),
    lambda log: log.fold(tags),
    lambda log: log.last(Failed, None),
    lambda log: log.last(LLMResponseReceived, None),
    lambda log: log.count(UserQueryReceived),
    lambda log: log.count(ToolCallSucceeded, within=1_000),
    lambda log: log.all(Event, last=7),
    lambda log: log.all(Event),
    transcript,
]


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("seed", [0, *slow(1, 2, 3)])
async def test_a_random_chat_loaded_from_snapshots_equals_one_replayed_whole(store, seed, anyio_backend):
    chance = random.Random(f"{seed} {anyio_backend}")

    def step(request):
        order = chance.randrange(3)
        return chance.choice(
            [
                *(
                    "Done.",
                    "Done.",
                    f"It is {order}.",
                    tool_call(lookup, order=order),
                    tool_call(lookup, "{"),
                ),
                [tool_call(refund, order=order), tool_call(lookup, order=1)],
                Failure("transient", "Busy."),
                Failure("permanent", "Too long.", code="context_overflow"),
            ]
        )

    model = ScriptedModel(default=step)
    machine = assistant(model, tools=[lookup, refund], system="Be brief.", retry=Retry(wait=0))
    pending, restored = [], 0
    for _ in range(25):
        query = UserQueryReceived(
            content=chance.choice(["yes", "é", str(chance.random())]),
            history=chance.choice([(), (), (Message(role="assistant", provider_data={"n": 0.1}),)]),
        )
        answers = [Approve(call=pending[0].id), Reject(call=pending[0].id), Interrupt()] if pending else []
        async with Agent(machine, store=store) as agent:
            outcome = await agent.asend("r", chance.choice([query, *answers]), start=True)
            pending = outcome.pending
        fast, whole = load(machine, store), load(machine, store, whole=True)
        restored += fast.log._prefix is not None
        assert facts(fast) == facts(whole)
        assert fast.log._prefix is None or load(machine, store).log._prefix.take_fold(conversation)
        for question in chance.sample(QUESTIONS, len(QUESTIONS)):  # each decodes another part of the log
            assert question(fast.log) == question(whole.log)
    assert restored > 10
    assert list(outcome.prompts.values()) == model.requests


def say(machine, store, turns=1, text="Hello"):
    with Agent(machine, store=store) as agent:
        for _ in range(turns):
            outcome = agent.send("r", UserQueryReceived(content=text), start=True)
    return outcome


def test_a_new_agent_decodes_only_the_records_since_the_snapshot(store, monkeypatch):
    model = ScriptedModel(default="Done.")
    say(assistant(model), store, 40)
    parse, decoded = codec.parse, []
    monkeypatch.setattr(codec, "parse", lambda kind, text: decoded.append(kind) or parse(kind, text))
    assert say(assistant(model), store).state == "answered"
    assert len(model.requests[-1].messages) == 81
    assert 0 < len(decoded) < 30  # of 160 records


@pytest.mark.parametrize("damage", [lambda text: text.replace("Hello", "Jello"), lambda text: text[:-9]])
def test_a_damaged_snapshot_is_not_used(store, monkeypatch, damage):
    model = ScriptedModel(default="Done.")
    say(assistant(model), store, 5)
    text = store.snapshot("r")
    assert damage(text) != text
    monkeypatch.setattr(store, "snapshot", lambda run: damage(text))
    say(assistant(model), store)
    assert [message.content for message in model.requests[-1].messages] == ["Hello", "Done."] * 5 + ["Hello"]


def test_a_log_too_large_for_a_snapshot_is_not_tried_again_by_each_new_agent(store, monkeypatch):
    machine = assistant(ScriptedModel(default="Done."))
    say(machine, store, 3, text="x" * 50_000)
    assert store.snapshot("r") == '{"seq":12}'
    monkeypatch.setattr(snapshot, "dump", lambda run_state: "again")
    assert len(transcript(say(machine, store))) == 8
    assert store.snapshot("r") == '{"seq":12}'


def ticking(annotation):
    class Tick(Event):
        n: annotation

    class Tock(Event): ...

    waiting = State("waiting")
    rows = waiting.on(Tick).stay(), waiting.on(Tock).stay(), waiting.after(1e6).to(Final("done"))
    return Machine("ticking", rows, initial=waiting), Tick, Tock


def test_a_snapshot_is_not_used_once_the_class_of_one_of_its_events_has_changed(store):
    machine, tick, tock = ticking(int)
    with Agent(machine, store=store) as agent:
        for event in (tick(n=1), *[tock()] * 12):
            agent.send("r", event, start=True)
    assert load(ticking(int)[0], store).log._prefix is not None
    with pytest.raises(MachineChanged, match="holds a Tick that the class no longer accepts"):
        load(ticking(str)[0], store)
