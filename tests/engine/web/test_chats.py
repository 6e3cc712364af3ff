import contextlib
import json

import anyio
import pytest

from stateward.engine import Agent, Approve, Approver, Image, Limits, Reject, Respond, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.engine.web import WebLimits
from stateward.engine.web.chats import Chats
from stateward.engine.web.errors import Refused
from stateward.machines import assistant
from tests.support.desk import desk, paid
from tests.support.processes import Program
from tests.support.slow import slow
from tests.support.web import PEOPLE

pytestmark = pytest.mark.anyio
ana, ben, olga, sam = PEOPLE.values()


@pytest.fixture(params=["asyncio", *slow("trio")])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def chats(tmp_path):
    async with desk(tmp_path) as agent:
        yield Chats(agent, WebLimits(message=100))


@contextlib.contextmanager
def refused(status):
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.status == status, caught.value.message


async def waits(chats, said=None):
    """Ana's chat's waits once it rests, each as its call and the record at which it began."""
    if said:
        await chats.say(ana, "chat", said, key=said)
    async for _ in chats.agent.watch("chat", until="waiting"):
        pass
    pending = (await chats.agent.aresume("chat")).pending
    return [(run.id, run._last_taken().seq) for run in pending]


def queries(agent, id):
    return [(r.actor, r.data["content"]) for r in agent.get(id).records if r.type == "UserQueryReceived"]


async def test_a_message_sent_twice_counts_once_even_after_a_restart(chats, tmp_path):
    await waits(chats, "one")
    await chats.say(ana, "chat", "two", key="k")
    await waits(chats)
    async with desk(tmp_path) as restarted:
        again = Chats(restarted, WebLimits())
        await again.say(ana, "chat", "two", key="k", only_to_start=True)
        with refused(409):
            await again.say(ana, "chat", "three", key="other", only_to_start=True)
        with refused(409):
            await again.say(ana, "chat", "three", key="k")
    assert queries(chats.agent, "chat") == [("ana", "one"), ("ana", "two")]


async def test_anothers_chat_another_machines_run_and_a_missing_one_look_the_same(chats, tmp_path):
    [(call, at)] = await waits(chats, "refund 40")
    async with Agent(assistant(ScriptedModel("Hi."), name="other"), store=tmp_path / "runs.db") as other:
        await other.arun(UserQueryReceived(content="Hi"), id="foreign", actor="ben")
    messages = set()
    for id in ("chat", "foreign", "missing"):
        with refused(404) as getting:
            await chats.get(ben, id)
        with refused(404) as answering:
            await chats.answer(ben, id, Approve(call=call), at=at)
        messages |= {getting.value.message, answering.value.message}
    for id in ("chat", "foreign"):
        with refused(404) as saying:
            await chats.say(ben, id, "hello", key="k")
        messages.add(saying.value.message)
    assert len(messages) == 1

    await chats.say(ben, "mine", "hello", key="k")
    with refused(409):
        await chats.answer(ben, "mine", Approve(call=call), at=at)
    assert await waits(chats) == [(call, at)] and (await chats.get(olga, "chat")).id == "chat"


async def test_an_operators_fork_of_a_chat_is_not_its_users(chats):
    await waits(chats, "hello")
    await chats.agent.afork("chat", new_id="trial", actor="olga")
    with refused(404):
        await chats.get(ana, "trial")


@pytest.mark.parametrize("id", ["chat/5.0", "", "x" * 201, "a\0b", "a\nb", "\ud800", 7, None])
async def test_an_id_that_could_name_a_child_or_not_be_stored_is_refused(chats, id):
    with refused(400):
        await chats.say(ben, id, "hello", key="k")
    assert await chats.agent.aruns() == []


@pytest.mark.parametrize("amount", [300, 700], ids=["plain", "a name and no condition"])
async def test_an_approval_that_anybody_may_give_is_for_operators(chats, tmp_path, amount):
    [(call, at)] = await waits(chats, f"refund {amount}")
    assert not await chats.may_answer(ana, call) and await chats.may_answer(olga, call)
    for answer in (Approve(call=call), Reject(call=call)):
        with refused(403):
            await chats.answer(ana, "chat", answer, at=at)
    await chats.answer(olga, "chat", Approve(call=call), at=at)
    assert await waits(chats) == [] and paid(tmp_path) == [amount]


async def test_a_user_cannot_approve_for_the_supervisor_even_by_repeating_their_own(chats, tmp_path):
    [(call, first)] = await waits(chats, "refund 900")
    await chats.answer(ana, "chat", Approve(call=call), at=first)
    [(_, second)] = await waits(chats)
    await chats.answer(ana, "chat", Approve(call=call), at=first)
    for who in (ana, olga):
        with refused(403) as refusal:
            await chats.answer(who, "chat", Approve(call=call), at=second)
        assert "role" not in refusal.value.message
    assert paid(tmp_path) == []
    await chats.answer(sam, "chat", Approve(call=call), at=second)
    assert await waits(chats) == [] and paid(tmp_path) == [900]


async def test_an_approval_that_is_overtaken_does_not_land_on_the_next_step():
    @tool(approval=[Approver(name="desk", actors=["ana", "olga"]), Approver(name="supervisor")])
    def pay() -> str:
        return "Paid."

    async with Agent(assistant(ScriptedModel(tool_call(pay), "Done."), tools=[pay])) as agent:
        chats, apply = Chats(agent, WebLimits()), agent.aapply
        [(call, at)] = await waits(chats, "Pay")

        async def after_olga(*arguments, **options):
            await agent.asend(call, Approve(call=call), actor="olga")
            return await apply(*arguments, **options)

        agent.aapply = after_olga
        await chats.answer(ana, "chat", Approve(call=call), at=at)
        [still] = (await agent.aresume("chat")).pending
        assert still.event.approver.name == "supervisor"


@pytest.mark.parametrize("at", [0, 10**30])
async def test_an_answer_to_no_wait_is_refused(chats, tmp_path, at):
    [(call, _)] = await waits(chats, "refund 40")
    with refused(409):
        await chats.answer(ana, "chat", Approve(call=call), at=at)
    assert paid(tmp_path) == []


async def test_a_user_cannot_edit_their_own_small_refund_into_a_large_one(chats, tmp_path):
    [(call, at)] = await waits(chats, "refund 40")
    with refused(403):
        await chats.answer(ana, "chat", Approve(call=call, arguments={"amount": 400}), at=at)
    await chats.answer(ana, "chat", Approve(call=call, arguments={"amount": 40}), at=at)
    assert await waits(chats) == [] and paid(tmp_path) == [40]


async def test_of_two_different_answers_at_once_one_is_refused(chats, tmp_path):
    [(call, at)] = await waits(chats, "refund 40")
    taken = []

    async def send(answer):
        with contextlib.suppress(Refused):
            await chats.answer(ana, "chat", answer, at=at)
            taken.append(type(answer))

    async with anyio.create_task_group() as group:
        group.start_soon(send, Approve(call=call))
        group.start_soon(send, Reject(call=call))
    await waits(chats)
    assert (taken, paid(tmp_path)) in [([Approve], [40]), ([Reject], [])]


async def test_a_question_takes_its_owners_answer_if_that_fits(chats):
    [(call, at)] = await waits(chats, "ask")
    for wrong, status in [(8, 409), ("9" * 100, 413)]:
        with refused(status):
            await chats.answer(ana, "chat", Respond(call=call, answer=wrong), at=at)
    for _ in range(2):
        await chats.answer(ana, "chat", Respond(call=call, answer=9), at=at)
    with refused(409):
        await chats.answer(ana, "chat", Respond(call=call, answer=7), at=at)
    await waits(chats)
    assert '"answer":9' in (await chats.get(ana, "chat")).event.content.replace(" ", "")


async def test_a_long_message_starts_nothing(chats):
    with refused(413):
        await chats.say(ana, "chat", "x" * 101, key="k")
    assert await chats.agent.aruns() == []


async def test_a_file_that_is_too_large_to_store_is_refused_with_the_limit(tmp_path):
    query = UserQueryReceived(content="Read it", images=[Image(url="data:image/png;base64," + "A" * 20_000)])
    async with desk(tmp_path, limits=Limits(payload=10_000)) as agent:
        with refused(413) as refusal:
            await Chats(agent, WebLimits()).say(ana, "chat", query, key="k")
        assert "the limit is 10,000" in refusal.value.message
        assert await agent.aruns() == [] and agent._store.entries("web:claims") == {}


@pytest.mark.parametrize("who", [ana, olga], ids=["user", "operator"])
async def test_a_chat_that_has_ended_says_that_a_new_one_is_needed(chats, who):
    await waits(chats, "crash")
    with refused(409) as refusal:
        await chats.say(who, "chat", "hello", key="k")
    assert refusal.value.message.startswith("this chat has ended") and "new chat" in refusal.value.message
    await chats.say(ana, "chat", "crash", key="crash")


async def test_two_users_who_start_one_id_at_once_do_not_share_it(chats):
    async def start(who):
        with contextlib.suppress(Refused):
            await chats.say(who, "chat", who.actor, key=who.actor)

    async with anyio.create_task_group() as group:
        group.start_soon(start, ana)
        group.start_soon(start, ben)
    await waits(chats)
    assert len(queries(chats.agent, "chat")) == 1
    assert chats.agent._store.entries("web:claims") == {}


RACER = """
import json, sys, anyio
from stateward.engine.web import Identity, WebLimits
from stateward.engine.web.chats import Chats
from stateward.engine.web.errors import Refused
from tests.support.desk import desk

async def race(name):
    async with desk(".") as agent:
        chats = Chats(agent, WebLimits())
        print("ready", flush=True)
        while id := (await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
            try:
                await chats.say(Identity(name), id, name, key=name)
                print("true", flush=True)
            except Refused:
                print("false", flush=True)
"""


@pytest.mark.slow
def test_two_processes_that_start_one_id_at_once_do_not_share_it(tmp_path, pytestconfig):
    program = Program(tmp_path, f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})\n{RACER}")
    winners = {}
    with desk(tmp_path) as agent, contextlib.ExitStack() as stack:
        racers = {
            n: stack.enter_context(program.start(f"anyio.run(race, {n!r})", stdin=-1)) for n in ("a", "b")
        }
        assert [racer.stdout.readline() for racer in racers.values()] == ["ready\n"] * 2
        for id in map(str, range(60)):
            for racer in racers.values():
                print(id, file=racer.stdin, flush=True)
            winners[id] = [name for name, racer in racers.items() if json.loads(racer.stdout.readline())]
        for racer in racers.values():
            racer.communicate()
        assert {id: [actor for actor, _ in queries(agent, id)] for id in winners} == winners
    assert all(len(names) == 1 for names in winners.values())
