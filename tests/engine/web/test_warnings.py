"""Over the web, a call that may repeat an effect is made only once an operator has approved it."""

import contextlib

import httpx
import pytest

from stateward.engine import Agent, Approve, Approver, Archive, Failure, Reject, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.engine.web import WebLimits
from stateward.engine.web.chats import Chats
from stateward.engine.web.errors import Refused
from stateward.machines import assistant
from tests.engine.web.test_front_ends import AgUi, AiSdk
from tests.support.desk import CUSTOMER, SUPERVISOR, desk, paid
from tests.support.web import PEOPLE, ServerProcess, client, headers

pytestmark = pytest.mark.anyio
ana, ben, olga, sam = PEOPLE.values()


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Shop:
    """Ana's chat. The first refund is paid, and then, with `loses_reply`, is in doubt."""

    def __init__(self, approval, loses_reply=True):
        self.paid = []

        @tool(approval=approval)
        def refund(amount: int) -> str:
            self.paid.append(amount)
            if loses_reply and len(self.paid) == 1:
                raise Failure("unknown", "the reply was lost")
            return "Refunded."

        self.refund = refund

    def assistant(self, **options):
        call = tool_call(self.refund, amount=40)
        return assistant(ScriptedModel(call, call, "Done."), tools=[self.refund], **options)

    @contextlib.asynccontextmanager
    async def serving(self, agent):
        async with agent:
            self.chats = Chats(agent, WebLimits())
            yield

    async def waits(self):
        async with self.chats.stream(ana, "chat", until="rest") as updates:
            return [update async for update in updates][-1].waits

    async def say(self, text):
        await self.chats.say(ana, "chat", text, key=text)
        return await self.waits()

    async def answer(self, who, kind=Approve, **fields):
        """Answers the first wait, and returns the names of the steps that then wait."""
        wait = (await self.waits())[0]
        await self.chats.answer(who, "chat", kind(call=wait.run, **fields), at=wait.seq)
        return [wait.approver for wait in await self.waits()]

    async def ask_again_in_doubt(self, *approvers):
        await self.say("Refund it")
        for who in approvers:
            await self.answer(who)
        [wait] = await self.say("Again")
        assert "may have taken effect" in wait.text and self.paid == [40]

    async def require_an_operator(self):
        before = list(self.paid)
        assert await self.answer(ana) == ["operator"]
        with pytest.raises(Refused, match="somebody else"):
            await self.answer(ana)
        assert self.paid == before
        assert await self.answer(olga) == [] and self.paid == [*before, 40]


@pytest.mark.parametrize(
    "approval",
    [CUSTOMER, Approver(name="staff", actors=["ana"]), lambda run, args: CUSTOMER],
    ids=["the requester", "a listed user", "a function of the run"],
)
async def test_a_user_who_approves_a_call_in_doubt_passes_it_to_an_operator(approval):
    shop = Shop(approval)
    async with shop.serving(Agent(shop.assistant())):
        await shop.ask_again_in_doubt(ana)
        await shop.require_an_operator()


async def test_so_does_one_who_approves_a_call_that_has_succeeded():
    shop = Shop(CUSTOMER, loses_reply=False)
    async with shop.serving(Agent(shop.assistant())):
        await shop.say("Refund it")
        assert await shop.answer(ana) == ["customer"] and shop.paid == [40]
        await shop.require_an_operator()


async def test_so_does_one_who_approves_it_inside_a_subagent():
    shop = Shop(CUSTOMER, loses_reply=False)
    billing = tool(shop.assistant(), name="billing")
    model = ScriptedModel(tool_call(billing, content="Refund it"), "Done.")
    async with shop.serving(Agent(assistant(model, tools=[billing]))):
        await shop.say("Refund it")
        await shop.answer(ana)
        await shop.require_an_operator()


async def test_twins_in_one_reply_both_go_to_an_operator(tmp_path):
    shop = Shop(CUSTOMER)
    async with shop.serving(desk(tmp_path)):
        for wait in await shop.say("refund 40 40"):
            await shop.chats.answer(ana, "chat", Approve(call=wait.run), at=wait.seq)
        assert [wait.approver for wait in await shop.waits()] == ["operator"] * 2 and paid(tmp_path) == []


async def test_the_operator_comes_after_all_the_steps_that_users_answer():
    shop = Shop([CUSTOMER, Approver(name="again", requester=True, distinct=False)])
    async with shop.serving(Agent(shop.assistant())):
        await shop.ask_again_in_doubt(ana, ana)
        assert await shop.answer(ana) == ["again"]
        await shop.require_an_operator()


@pytest.mark.parametrize(
    "steps", [[(CUSTOMER, ana), (SUPERVISOR, sam)], [(SUPERVISOR, sam), (CUSTOMER, ana)]]
)
async def test_no_step_is_added_if_an_operator_approves_one_of_the_tools_own(steps):
    (first, one), (second, other) = steps
    shop = Shop([first, second])
    async with shop.serving(Agent(shop.assistant())):
        await shop.ask_again_in_doubt(one, other)
        assert await shop.answer(one) == [second.name]
        assert await shop.answer(other) == [] and shop.paid == [40, 40]


async def test_an_operators_edit_goes_back_to_the_user_and_is_then_made():
    shop = Shop(CUSTOMER)
    async with shop.serving(Agent(shop.assistant())):
        await shop.ask_again_in_doubt(ana)
        await shop.answer(ana)
        assert await shop.answer(olga, arguments={"amount": 5}) == ["customer"]
        assert await shop.answer(ana) == [] and shop.paid == [40, 5]


@pytest.mark.parametrize("by_user", [True, False], ids=["the user", "the operator"])
async def test_either_can_reject_it(by_user):
    shop = Shop(CUSTOMER)
    async with shop.serving(Agent(shop.assistant())):
        await shop.ask_again_in_doubt(ana)
        if not by_user:
            await shop.answer(ana)
        assert await shop.answer(ana if by_user else olga, Reject) == [] and shop.paid == [40]


async def test_a_deploy_that_leaves_no_steps_does_not_let_the_user_through(tmp_path):
    shop, plain = Shop(CUSTOMER), Shop(True)
    async with shop.serving(Agent(shop.assistant(), store=tmp_path / "runs.db")):
        await shop.ask_again_in_doubt(ana)
    async with plain.serving(Agent(plain.assistant(), store=tmp_path / "runs.db")):
        with pytest.raises(Refused, match="takes no such answer"):
            await plain.answer(ana)
        assert plain.paid == []


KILLED = """
import os, signal
from stateward.engine import Agent, tool
from stateward.engine.web import web_app
from stateward.machines import assistant
from tests.support.desk import CUSTOMER, Obedient
from tests.support.web import identify

@tool(approval=CUSTOMER)
def refund(amount: int) -> str:
    is_first = not os.path.exists("paid")
    with open("paid", "a") as paid:
        print(amount, file=paid)
    if is_first:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Refunded."

app = web_app(Agent(assistant(Obedient(None), tools=[refund]), store="runs.db"), identify=identify)
"""


@pytest.mark.slow
@pytest.mark.parametrize("wire", [AgUi(), AiSdk()], ids=["ag_ui", "ai_sdk"])
def test_after_a_kill_a_front_ends_approval_waits_for_an_operator_in_the_console(tmp_path, wire):
    with ServerProcess(tmp_path, KILLED) as server, client(server.url, "ana") as http:

        def send(body):
            return http.post(wire.path, json=body)

        [wait] = wire.waits(send(wire.body(wire.message("refund 40"))))
        with contextlib.suppress(httpx.TransportError):
            send(wire.approval(wait))
        server.process.wait()
        server.start()
        assert wire.ending(send(wire.approval(wait)))["status"] == "handed_over"
        [wait] = wire.waits(send(wire.body(wire.message("refund 40", id="m2"))))
        for _ in range(2):
            reply = send(wire.approval(wait))
            assert (wire.ending(reply)["status"], wire.waits(reply), paid(tmp_path)) == ("waiting", [], [40])

        with Archive(tmp_path / "runs.db") as archive:
            item, chat = archive.inbox()
        assert (chat.kind, "crash" in chat.in_doubt[0]["why"]) == ("in_doubt", True)
        assert "may have taken effect" in item.why
        approval = {"run": item.id, "created": item.created, "at": item.seq, "event": "Approve", "data": "{}"}
        asked = {"ask": "act", "request": {"action": "send"} | approval}
        assert "error" not in http.post("/console", json=asked, headers=headers("olga")).json()
        assert wire.ending(send(wire.approval(wait)))["status"] == "answered" and paid(tmp_path) == [40, 40]
