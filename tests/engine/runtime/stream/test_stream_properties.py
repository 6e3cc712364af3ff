"""Random chats, read by a client that never disconnects, by one that always does, and from every cursor afterwards."""

import contextlib
import random

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Approver,
    Archive,
    EventRefused,
    Failure,
    MemoryStore,
    Question,
    Reject,
    Respond,
    Retry,
    UserQueryReceived,
    tool,
)
from stateward.engine import updates as u
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.machines import assistant
from stateward.machines.assistants import Interrupt, RetryTurn, transcript
from tests.support.streams import as_json, folded, read, read_one_at_a_time
from tests.support.time import virtual

PRIVATE = "PRIVATE"


async def look() -> str:
    """Look."""
    await anyio.sleep(1)
    return "seen"


async def break_down() -> str:
    """Fail."""
    raise Failure("permanent", PRIVATE)


@tool(approval=True)
async def pay() -> str:
    """Pay."""
    await anyio.sleep(1)
    return "paid"


@tool(approval=[Approver(name="first"), Approver(name="second")])
async def wire() -> str:
    """Wire."""
    return "wired"


async def ask() -> Question[str]:
    """Ask."""
    return Question(text="Which?")


TOOLS = [look, break_down, pay, wire, ask]


def random_assistant(rng):
    def model(*more):
        def step(request):
            kind, word = rng.random(), f"w{rng.randrange(10**6)}"
            if kind < 0.2:
                return Streamed(
                    "lost ", word, Failure(rng.choice(["transient", "permanent"]), PRIVATE), pause=1
                )
            if kind < 0.6:
                return Streamed("An ", "é😀 ", word, pause=1)
            calls = rng.choices([*map(tool_call, TOOLS), *more], k=rng.randint(1, 3))
            return [word, *calls]

        return ScriptedModel(default=step)

    async def check(run, answer):
        await anyio.sleep(1)
        return Verdict(ok=rng.random() < 0.5, feedback=PRIVATE)

    common = {"system": PRIVATE, "retry": Retry(attempts=2), "approval_timeout": 20, "rounds": 3}
    helper = tool(assistant(model(), tools=TOOLS, name="helper", **common), description="Helps.")
    options = rng.choice([{}, {}, {"fallback": model()}, {"check": check, "degrade": rng.random() < 0.5}])
    main = model(tool_call("helper", content="Help"))
    return assistant(main, tools=[*TOOLS, helper], withdraw_on_query=rng.random() < 0.3, **common, **options)


async def play(agent, rng):
    for n in range(10):
        await anyio.sleep(rng.choice([0.5, 1.5, 4, 4, 25]))
        to, event = "chat", rng.choice([UserQueryReceived(content=f"q{n}")] * 3 + [Interrupt(), RetryTurn()])
        if (pending := (await agent.aget("chat")).pending) and rng.random() < 0.8:
            call = rng.choice(pending)
            to, event = call.id, Approve() if "Approve" in call.takes else Respond(answer="This")
            event = Reject() if rng.random() < 0.25 else event
        with contextlib.suppress(EventRefused):
            await agent.asend(to, event, actor=f"person {n}", wait=False)
    if rng.random() < 0.5:
        await anyio.sleep(60)
    await agent.acancel("chat")


def require_agreement(view, outcome):
    assert view.states == outcome.path
    messages = transcript(outcome)
    queries = [each.text for each in view.said if isinstance(each, u.UserMessage)]
    assert queries == [m.content for m in messages if m.role == "user"]
    said = [m.content for m in messages if m.role == "assistant" and not m.content.endswith("[interrupted]")]
    assert list(filter(None, view.texts.values())) == list(filter(None, said))
    own = [view.results[id] for id, call in view.calls.items() if call.parent is None]
    told = [m for m in messages if m.role == "tool"]
    assert [each.call_id for each in own] == [m.call_id for m in told]
    for result, message in zip(own, told, strict=True):
        assert message.is_error or (result.status, result.content) == ("ok", message.content)
    answers = [r.data["content"] for r in outcome.records if r.target == "answered"]
    assert [each.text for each in view.said if isinstance(each, u.TurnEnded) and each.text] == answers
    family = [outcome]
    for member in family:
        family += member.children
    waits = [(r.run, r.seq) for m in family for r in m.records if (r.target or "").startswith("awaiting_")]
    assert sorted(waits) == sorted((wait.run, wait.seq) for wait in view.waits.values())
    approvals = sum(r.type == "Approve" and r.kind == "move" for m in family for r in m.records)
    assert list(view.settled.values()).count("approved") == approvals
    assert not view.open_waits and view.rest.ended


async def check_seed(seed, every):
    rng, store, unbroken, broken = random.Random(seed), MemoryStore(), [], []
    async with Agent(random_assistant(rng), store=store) as agent, agent.serving():

        async def listen():
            async for update in agent.stream("chat"):
                unbroken.append(update)

        await agent.asend("chat", UserQueryReceived(content="first"), start=True, wait=False)
        async with anyio.create_task_group() as group:
            group.start_soon(listen)
            group.start_soon(read_one_at_a_time, agent, broken)
            await play(agent, rng)
            group.cancel_scope.deadline = anyio.current_time() + 5
        assert not group.cancel_scope.cancelled_caught, f"no end after {unbroken[-1]} or {broken[-1]}"
        view, archive = folded(unbroken), Archive(store)
        assert folded(broken) == view == folded(await read(archive))
        for n in range(seed % every, len(unbroken), every):
            rest = await read(archive, after=unbroken[n].cursor)
            assert folded(unbroken[: n + 1] + rest) == view, f"after update {n}"
        require_agreement(view, await agent.aget("chat"))
        assert PRIVATE not in as_json(unbroken)


@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_every_reading_of_a_random_chat_folds_to_what_its_journal_says(seed):
    await check_seed(seed, every=9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 24))
@virtual
async def test_more_random_chats_with_a_late_reconnect_at_every_update(seed):
    await check_seed(seed, every=1)
