import contextlib
import json

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Approve,
    Event,
    Failed,
    Failure,
    Final,
    Machine,
    Question,
    Run,
    State,
    state,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.desk import desk, paid
from tests.support.kit import eventually
from tests.support.web import ServerProcess, headers, served_agent

pytestmark = pytest.mark.anyio
YES = types.ElicitResult(action="accept", content={"approved": True})


@pytest.fixture
def anyio_backend():
    """Only the client runs on it."""
    return "asyncio"


@pytest.fixture
def agent(tmp_path):
    return desk(tmp_path)


@pytest.fixture
def url(agent):
    with served_agent(agent) as url:
        yield url


@contextlib.asynccontextmanager
async def connected(url, name="ana", answer=None, **options):
    """The official client. `answer` is given each form, and returns it filled."""

    async def fill(context, form):
        return answer(form)

    async with (
        httpx2.AsyncClient(headers=headers(name), trust_env=False, verify=False, timeout=60) as http,
        Client(
            streamable_http_client(f"{url}/mcp", http_client=http),
            elicitation_callback=answer and fill,
            **options,
        ) as client,
    ):
        yield client


async def say(client, message, **more):
    return await client.call_tool("assistant", {"message": message} | more)


def text(result):
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_query_is_answered_and_its_chat_can_be_carried_on(url, agent, mode):
    async with connected(url, mode=mode) as client:
        [tool] = (await client.list_tools()).tools
        assert list(tool.input_schema["properties"]) == ["message", "chat_id", "request_id"]
        first = await say(client, "hello", request_id="1")
        chat = json.loads(first.content[1].text)["chat_id"]
        second = await say(client, "again", chat_id=chat)
        repeated = await say(client, "hello", request_id="1")
    assert [text(each) for each in (first, second, repeated)] == [
        "You said hello",
        "You said again",
        "You said hello",
    ]
    assert not first.is_error and first.structured_content["status"] == "answered"
    [run] = agent.runs()
    assert [r.actor for r in run.records if r.type == "UserQueryReceived"] == ["ana", "ana"]


async def test_a_retry_in_mid_stream_shows_as_progress_and_leaves_no_text_behind(url):
    states = []

    async def progress(done, total, message):
        states.append(message)

    async with connected(url) as client:
        result = await client.call_tool("assistant", {"message": "flaky line"}, progress_callback=progress)
    assert text(result) == "You said flaky line"
    assert states.count(states[0]) == 2 and states[-1] == "answered"


async def test_two_approvals_come_at_once_and_one_can_be_rejected(url, tmp_path):
    async with connected(url, answer=lambda form: YES) as client:
        arguments = {"message": "refund 40 50"}
        asked = await client.session.call_tool("assistant", arguments, allow_input_required=True)
        forms = {form.params.message: id for id, form in asked.input_requests.items()}
        no = types.ElicitResult(action="accept", content={"approved": False, "reason": "Too much."})
        filled = {
            forms['Approve refund with {"amount": 40}?']: YES,
            forms['Approve refund with {"amount": 50}?']: no,
        }
        for _ in range(2):
            result = await client.call_tool(
                "assistant", arguments, input_responses=filled, request_state=asked.request_state
            )
            assert "Refunded 40." in text(result) and "Their reason: Too much." in text(result)
    assert paid(tmp_path) == [40]


@pytest.mark.parametrize(
    ("action", "content", "status"),
    [
        ("decline", None, "answered"),
        ("cancel", None, "waiting"),
        ("accept", {}, "refused"),
        ("accept", {"approved": "false"}, "refused"),
    ],
)
async def test_only_a_plain_yes_approves(url, tmp_path, action, content, status):
    async with connected(
        url, answer=lambda form: types.ElicitResult(action=action, content=content)
    ) as client:
        result = await say(client, "refund 40")
    assert (result.structured_content["status"], result.is_error) == (status, status != "answered")
    assert paid(tmp_path) == []


class Address(BaseModel):
    street: str
    flat: str | None = None
    floors: list[int]


async def test_a_question_is_a_flat_form_whatever_its_type():
    def where() -> Question[Address]:
        return Question(text="Where to?")

    def which() -> Question[int]:
        return Question(text="Which?", choices=[7, 9])

    def answer(form):
        fields = form.requested_schema["properties"]
        assert {field["type"] for field in fields.values()} == {"string"}
        filled = {"street": "1", "flat": "2", "floors": "[3]"}
        content = {"answer": fields["answer"]["enum"][1]} if form.message == "Which?" else filled
        return types.ElicitResult(action="accept", content=content)

    model = ScriptedModel(tool_call(where), tool_call(which), "Sent.")
    with served_agent(Agent(assistant(model, tools=[where, which]))) as url:
        async with connected(url, answer=answer) as client:
            assert text(await say(client, "Send it")) == "Sent."
    answers = [json.loads(request.messages[-1].content)["answer"] for request in model.requests[1:]]
    assert answers == [{"street": "1", "flat": "2", "floors": [3]}, 9]


@pytest.mark.parametrize(
    ("amount", "options"),
    [(300, {"answer": lambda form: YES}), (40, {"answer": lambda form: YES, "mode": "legacy"}), (40, {})],
    ids=["not theirs to approve", "an older client", "a client with no forms"],
)
async def test_a_wait_that_the_client_cannot_answer_is_an_error_and_the_result_is_fetched_later(
    url, agent, tmp_path, amount, options
):
    async with connected(url, **options) as client:
        waiting = await say(client, f"refund {amount}")
        said = waiting.structured_content
        assert waiting.is_error and said["status"] == "waiting" and paid(tmp_path) == []
        [call] = agent.get(said["chat_id"]).pending
        await agent.asend(call.id, Approve(call=call.id), actor="ana")
        result = await say(client, f"refund {amount}", request_id=said["request_id"])
    assert (text(result), result.is_error, paid(tmp_path)) == (f"Refunded {amount}.", False, [amount])


async def test_anothers_request_state_or_chat_is_of_no_use(url, tmp_path):
    arguments = {"message": "refund 40"}
    async with connected(url, answer=lambda form: YES) as client:
        asked = await client.session.call_tool("assistant", arguments, allow_input_required=True)
    filled = dict.fromkeys(asked.input_requests, YES)
    async with connected(url, "ben") as client:
        results = [await say(client, "hello", chat_id=json.loads(asked.request_state)[0])]
        for given in (asked.request_state, "nonsense", "[1, 2]"):
            results.append(
                await client.call_tool("assistant", arguments, input_responses=filled, request_state=given)
            )
    assert [result.structured_content["status"] for result in results] == ["refused"] * 4
    assert paid(tmp_path) == []


async def test_a_failure_is_an_error_result_that_keeps_its_cause_private(url):
    async with connected(url) as client:
        for message, status in [("crash", "failed"), ("refuse", "handed_over"), (" ", "refused")]:
            result = await say(client, message)
            assert result.is_error and result.structured_content["status"] == status
            assert "swordfish" not in result.model_dump_json()
        assert (await say(client, "hello", history=[])).is_error
        with pytest.raises(MCPError, match="There are: assistant"):
            await client.call_tool("other")


async def test_a_client_that_leaves_stops_no_work_and_can_come_back_for_the_result(url, agent, tmp_path):
    async with connected(url) as client, anyio.create_task_group() as group:
        group.start_soon(lambda: say(client, "slow down", request_id="1"))
        await eventually(agent.runs)
        group.cancel_scope.cancel()
    (tmp_path / "go").touch()
    await eventually(lambda: agent.runs(state="answered"))
    async with connected(url) as client:
        assert text(await say(client, "slow down", request_id="1")) == "You said slow down"
    assert [run.usage.calls for run in agent.runs()] == [1]


@pytest.mark.slow
async def test_a_call_reads_its_own_turn_and_none_before_it(url, agent, tmp_path, monkeypatch):
    async with connected(url, answer=lambda form: YES) as client:
        chat = (await say(client, "one")).structured_content["chat_id"]
        for n in range(20):  # more than a page of records
            await say(client, f"filler {n}", chat_id=chat, request_id=f"r{n}")
        records, read = agent._store.records, []

        def counted(run, *bounds):
            found = records(run, *bounds)
            read.extend(record.seq for record in found if run == chat)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(agent._store, "records", counted)
            assert text(await say(client, "refund 40", chat_id=chat)) == "Refunded 40."
        assert read and not set(read) & set(range(2, 10))
        assert text(await say(client, "filler 3", chat_id=chat, request_id="r3")) == "You said filler 3"


async def test_a_form_with_a_warning_does_not_let_a_user_repeat_an_effect(url, tmp_path):
    async with connected(url, answer=lambda form: YES) as client:
        result = await say(client, "refund 40 40")
    assert result.structured_content["status"] == "waiting" and paid(tmp_path) == []


class Parcel(Event):
    """Ship a parcel."""

    kilos: int
    request_id: str = ""


class Shipped(Event):
    price: int


class Waived(Event):
    note: str


@state
async def ship(run: Run, parcel: Parcel) -> Shipped:
    if parcel.kilos > 30:
        raise Failure("permanent", "swordfish")
    return Shipped(price=parcel.kilos * 2)


async def test_any_machine_is_a_tool_by_its_first_event():
    held, done = State("held"), Final("done")
    rows = [ship.on(Shipped).to(done), ship.on(Failed).to(held), held.on(Waived).to(done)]
    agent = Agent(Machine("post office", rows, initial=ship))
    with served_agent(agent) as url:
        async with connected(url) as client:
            [tool] = (await client.list_tools()).tools
            assert (tool.name, tool.description) == ("post_office", "Ship a parcel.")
            assert list(tool.input_schema["properties"]) == ["kilos", "request_id", "stateward_request_id"]
            light = await client.call_tool(tool.name, {"kilos": 3})
            assert not light.is_error and light.structured_content["output"] == {"price": 6}
            assert "kilos: Input should be" in text(await client.call_tool(tool.name, {"kilos": "many"}))

            arguments = {"kilos": 40, "stateward_request_id": "1"}
            heavy = await client.call_tool(tool.name, arguments)
            assert heavy.is_error and heavy.structured_content["status"] == "waiting"
            await agent.asend(heavy.structured_content["run_id"], Waived(note="swordfish"))
            later = await client.call_tool(tool.name, arguments)
            assert not later.is_error and later.structured_content["state"] == "done"
            assert "swordfish" not in heavy.model_dump_json() + later.model_dump_json()


async def test_a_machine_that_starts_by_waiting_has_a_tool_for_each_event_that_it_takes():
    idle = State("idle")
    rows = [idle.on(Parcel).to(ship), idle.on(Waived).to(Final("closed")), ship.on(Shipped).to(idle)]
    with served_agent(Agent(Machine("post", rows, initial=idle))) as url:
        async with connected(url) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["post_Parcel", "post_Waived"]
            light, heavy = [await client.call_tool("post_Parcel", {"kilos": kilos}) for kilos in (3, 40)]
    assert not light.is_error and light.structured_content["output"] == {"price": 6}
    assert heavy.is_error and heavy.structured_content["status"] == "failed"


@pytest.mark.postgres
async def test_it_works_on_postgres(tmp_path, postgres_url):
    with served_agent(desk(tmp_path, store=postgres_url)) as url:
        async with connected(url, answer=lambda form: YES) as client:
            for _ in range(2):
                assert (
                    text(await say(client, "refund 40 50", request_id="1")) == "Refunded 40. | Refunded 50."
                )
    assert paid(tmp_path) == [40, 50]


SERVER = """
from tests.support.desk import desk
from tests.support.web import identify, web_app
app = web_app(desk("."), identify=identify)
"""


@pytest.mark.slow
async def test_approvals_and_a_half_written_answer_survive_kills_of_the_server(tmp_path):
    arguments = {"message": "refund 40 50"}
    with ServerProcess(tmp_path, SERVER) as server, desk(tmp_path) as agent:
        async with connected(server.url, answer=lambda form: YES) as client:
            asked = await client.session.call_tool("assistant", arguments, allow_input_required=True)
        async with connected(server.url) as client, anyio.create_task_group() as group:
            group.start_soon(lambda: say(client, "slow down", request_id="1"))
            await eventually(lambda: agent.runs(status="running"))
            group.cancel_scope.cancel()
        filled = dict.fromkeys(asked.input_requests, YES)
        for _ in range(2):
            server.restart()
            (tmp_path / "go").touch()
            async with connected(server.url) as client:
                result = await client.call_tool(
                    "assistant", arguments, input_responses=filled, request_state=asked.request_state
                )
                assert (text(result), paid(tmp_path)) == ("Refunded 40. | Refunded 50.", [40, 50])
                assert text(await say(client, "slow down", request_id="1")) == "You said slow down"
        assert len(agent.runs()) == 2
