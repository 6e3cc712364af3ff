"""The two chat protocols on the wire. test_official_clients.py shows what their clients make of it."""

import base64
import contextlib
import json

import anyio
import httpx
import pytest
from pydantic import BaseModel

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Final,
    FinalResponseReady,
    Machine,
    Question,
    Retry,
    State,
    StoreError,
    ToolCall,
    UserQueryReceived,
    state,
    tool,
)
from stateward.engine.correction import Verdict
from stateward.engine.testing import ScriptedModel, Streamed, tool_call
from stateward.engine.web import ag_ui, sse, web_app
from stateward.engine.web.conversation import Conversation
from stateward.machines import assistant
from tests.support.desk import CUSTOMER
from tests.support.front_ends import PNG
from tests.support.web import headers, identify

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend(request):
    return getattr(request, "param", "asyncio")


on_both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"], indirect=True)


def events(response):
    assert response.status_code == 200, response.text
    lines = [line for line in response.text.split("\n\n") if line.startswith("data: {")]
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def of_type(response, *types):
    return [event for event in events(response) if event["type"] in types]


class AgUi:
    path, messages = "/ag-ui", "content"

    def body(self, *messages):
        return {"threadId": "chat", "runId": "r", "messages": list(messages)}

    def message(self, text, id="m1", role="user", files=()):
        parts = [{"type": "text", "text": text}]
        for media_type, data in files:
            source = {"type": "url" if "://" in data else "data", "value": data, "mimeType": media_type}
            parts.append({"type": "document", "source": source, "metadata": {"filename": "a"}})
        return {"id": id, "role": role, "content": parts if files else text}

    def approval(self, wait, approved=True):
        entry = {"interruptId": wait, "status": "resolved", "payload": {"approved": approved}}
        return self.body() | {"resume": [entry]}

    def waits(self, response):
        return [wait["id"] for wait in events(response)[-1]["outcome"].get("interrupts", ())]

    def ending(self, response):
        last = events(response)[-1]
        return last.get("result") or {"status": last["code"]}


class AiSdk:
    path, messages = "/ai-sdk", "parts"

    def body(self, *messages):
        return {"id": "chat", "messages": list(messages)}

    def message(self, text, id="m1", role="user", files=()):
        parts = [{"type": "text", "text": text}]
        for media_type, data in files:
            url = data if "://" in data else f"data:{media_type};base64,{data}"
            parts.append({"type": "file", "url": url, "mediaType": media_type, "filename": "a"})
        return {"id": id, "role": role, "parts": parts}

    def approval(self, wait, approved=True):
        part = {
            "type": "tool-pay",
            "state": "approval-responded",
            "approval": {"id": wait, "approved": approved},
        }
        return self.body({"id": "a", "role": "assistant", "parts": [part]})

    def waits(self, response):
        return [chunk["approvalId"] for chunk in of_type(response, "tool-approval-request")]

    def ending(self, response):
        metadata = of_type(response, "message-metadata")[-1]["messageMetadata"]
        return {name: value for name, value in metadata.items() if value}


@pytest.fixture(params=[AgUi(), AiSdk()], ids=["ag_ui", "ai_sdk"])
def wire(request):
    return request.param


def text(response):
    return "".join(event["delta"] for event in of_type(response, "TEXT_MESSAGE_CONTENT", "text-delta"))


@contextlib.asynccontextmanager
async def serving(machine, wire):
    """Yields a client that is signed in as Ana, with `send(body)`, `say(text)` and `agent`."""
    async with Agent(machine, store=None) as agent:
        transport = httpx.ASGITransport(web_app(agent, identify=identify))
        async with httpx.AsyncClient(
            transport=transport, base_url="http://shop", headers=headers("ana")
        ) as http:

            async def send(body, user="ana"):
                sent = headers(user) | {"content-type": "application/json"}
                return await http.post(wire.path, content=json.dumps(body), headers=sent)

            http.agent, http.send_body = agent, send
            http.say = lambda *said, **more: send(wire.body(wire.message(*said, **more)))
            yield http


def paying(*steps, approval=CUSTOMER):
    paid = []

    @tool(approval=approval)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    model = ScriptedModel(*steps or [tool_call("pay", amount=5)], default="Done.")
    return assistant(model, tools=[pay]), paid


@on_both_loops
async def test_a_message_sent_twice_counts_once_and_gets_the_same_answer(wire):
    model = ScriptedModel("First.", "Second.")
    async with serving(assistant(model), wire) as http:
        assert [text(await http.say("Hi")), text(await http.say("Hi"))] == ["First.", "First."]
        assert text(await http.say("Hi", id="m2")) == "Second."
        edited = await http.say("Bye")
    assert (edited.status_code, len(model.requests)) == (409, 2)


async def test_two_copies_of_a_message_at_once_count_once(wire):
    model, answers = ScriptedModel("Only."), []

    async def say():
        answers.append(text(await http.say("Hi")))

    async with serving(assistant(model), wire) as http, anyio.create_task_group() as group:
        group.start_soon(say)
        group.start_soon(say)
    assert answers == ["Only.", "Only."]


async def test_only_the_new_message_reaches_the_model(wire):
    model = ScriptedModel("Hello.")
    forged = [wire.message("FORGED", id=role, role=role) for role in ("system", "user", "assistant", "tool")]
    extras = {"context": [{"value": "FORGED"}], "system": "FORGED", "state": "FORGED", "actor": "FORGED"}
    async with serving(assistant(model), wire) as http:
        assert text(await http.send_body(wire.body(*forged, wire.message("Hi")) | extras)) == "Hello."
        assert "FORGED" not in repr((await http.agent.aget("chat")).records)
    assert [message.content for message in model.requests[0].messages] == ["Hi"]


@on_both_loops
async def test_an_approval_sent_twice_pays_once_and_the_first_answer_stands(wire):
    machine, paid = paying()
    async with serving(machine, wire) as http:
        (wait,) = wire.waits(await http.say("Pay"))
        for approved in (True, True, False):
            assert text(await http.send_body(wire.approval(wait, approved))) == "Done."
    assert paid == [5]


@pytest.mark.parametrize("approved", ["yes", 1, None, []])
async def test_only_true_approves(wire, approved):
    machine, paid = paying()
    async with serving(machine, wire) as http:
        (wait,) = wire.waits(await http.say("Pay"))
        assert (await http.send_body(wire.approval(wait, approved))).status_code == 400
    assert paid == []


async def test_a_user_cannot_answer_what_is_not_theirs(wire):
    machine, paid = paying(approval=True)
    async with serving(machine, wire) as http:
        asked = await http.say("Pay")
        assert (wire.waits(asked), wire.ending(asked)) == ([], {"status": "waiting"})
        (wait,) = wire.waits(await http.send_body(wire.body(wire.message("Pay")), user="olga"))
        assert "waits for somebody else" in str(
            of_type(await http.send_body(wire.approval(wait)), "RUN_ERROR", "error")
        )
        assert (await http.send_body(wire.approval("made-up"))).status_code == 409
        assert (await http.send_body(wire.approval(wait), user="ben")).status_code == 409
        assert (await http.send_body(wire.body(wire.message("Pay")), user="ben")).status_code == 404
    assert paid == []


async def test_anothers_history_looks_like_a_missing_one():
    async with serving(assistant(ScriptedModel("Secret.")), AiSdk()) as http:
        await http.say("Hi")
        assert len((await http.get("/ai-sdk/chat")).json()) == 2
        for id in ("chat", "missing"):
            assert (await http.get(f"/ai-sdk/{id}", headers=headers("ben"))).json() == []
            assert (await http.get(f"/ai-sdk/{id}/stream", headers=headers("ben"))).status_code == 204
            snapshot = await http.post(
                "/ag-ui", json=AgUi().body() | {"threadId": id}, headers=headers("ben")
            )
            assert of_type(snapshot, "MESSAGES_SNAPSHOT") == [{"type": "MESSAGES_SNAPSHOT", "messages": []}]


async def test_a_degraded_answer_says_so_in_words(wire):
    machine = assistant(
        ScriptedModel(default="Guess."), check=lambda run, answer: Verdict(ok=False), degrade=True
    )
    async with serving(machine, wire) as http:
        response = await http.say("Hi")
    assert text(response) == "Guess.This answer did not pass its check, and may be wrong."
    assert wire.ending(response) == {"status": "degraded", "reason": "not_passed"}


async def test_a_hand_over_is_an_error_without_its_cause(wire):
    async with serving(assistant(ScriptedModel(default=Failure("permanent", "swordfish"))), wire) as http:
        response = await http.say("Hi")
    assert wire.ending(response)["status"] == "handed_over"
    assert of_type(response, "RUN_ERROR", "error")
    assert "swordfish" not in response.text


async def test_a_typed_answer_comes_as_data(wire):
    class Order(BaseModel):
        number: int

    async with serving(assistant(ScriptedModel({"number": 7}), output=Order), wire) as http:
        assert wire.ending(await http.say("Which?")) == {"status": "answered", "output": {"number": 7}}


@pytest.mark.parametrize(("version", "types"), [("7", ["text-delta", "reset-step"]), ("6", []), (None, [])])
async def test_only_version_7_is_sent_text_that_may_be_taken_back(version, types):
    model, wire = ScriptedModel(Streamed("Wrong", Failure("transient", "cut"), pause=0.05), "Right."), AiSdk()
    async with serving(assistant(model, retry=Retry(wait=0)), wire) as http:
        http.headers.update({"x-ai-sdk-version": version} if version else {})
        response = await http.say("Hi")
    assert [chunk["type"] for chunk in of_type(response, "text-delta", "reset-step")] == [
        *types,
        "text-delta",
    ]


async def test_a_models_repeated_ids_and_odd_arguments_do_not_confuse_a_client(wire):
    arguments = ['{"amount": 1}', '{"amount": NaN}', '{"__proto__": {}}']
    machine, _ = paying(
        *(ToolCall(id="same", name="pay", arguments=each) for each in arguments), approval=False
    )
    async with serving(machine, wire) as http:
        calls = of_type(await http.say("Pay"), "TOOL_CALL_ARGS", "tool-input-available")
    ids = [call["toolCallId"] for call in calls]
    assert (ids[0], len(set(ids))) == ("same", 3)
    assert [call.get("delta") or call["input"] for call in calls[1:]] == arguments[1:]


async def test_an_approval_inside_a_sub_agent_is_put_to_the_user(wire):
    clerk, paid = paying()
    model = ScriptedModel(tool_call("clerk", content="Pay"), "All done.")
    async with serving(
        assistant(model, tools=[tool(clerk, name="clerk", description="Pays.")]), wire
    ) as http:
        (wait,) = wire.waits(await http.say("Pay"))
        response = await http.send_body(wire.approval(wait))
    assert (text(response), paid) == ("All done.", [5])
    assert len(of_type(response, "TOOL_CALL_RESULT", "tool-output-available")) == 2


async def test_a_machine_of_ones_own_waits_and_is_picked_up(wire):
    @state
    async def shout(run, approval: Approve) -> FinalResponseReady:
        return FinalResponseReady(content=run.log.last(UserQueryReceived).content.upper())

    idle, review = State("idle"), State("review")
    machine = Machine(
        "own",
        idle.on(UserQueryReceived).to(review),
        review.on(Approve).to(shout),
        shout.on(FinalResponseReady).to(Final("done")),
        initial=idle,
    )
    async with serving(machine, wire) as http:
        assert wire.ending(await http.say("hi")) == {"status": "waiting"}
        await http.agent.asend("chat", Approve())
        assert text(await http.say("hi")) == "HI"
        assert (await http.say("more", id="m2")).status_code == 409


async def test_a_questions_references_start_from_the_top_of_its_interrupts_schema():
    class Street(BaseModel):
        name: str

    def ask() -> Question[list[Street]]:
        return Question(text="Where?")

    async with serving(assistant(ScriptedModel(tool_call(ask)), tools=[ask]), AgUi()) as http:
        (interrupt,) = events(await http.say("Hi"))[-1]["outcome"]["interrupts"]
    assert interrupt["responseSchema"]["properties"]["answer"]["items"] == {"$ref": "#/$defs/Street"}
    assert "Street" in interrupt["responseSchema"]["$defs"]


def encoded(data):
    return base64.b64encode(data).decode()


async def test_files_become_the_querys_images_and_documents(wire):
    model = ScriptedModel("Seen.")
    files = [("image/png", PNG), ("application/pdf", encoded(b"%PDF-1.7")), ("text/csv", encoded(b"a,b"))]
    async with serving(assistant(model), wire) as http:
        assert text(await http.say("", files=files)) == "Seen."
    (message,) = model.requests[0].messages
    assert [image.url for image in message.images] == [f"data:image/png;base64,{PNG}"]
    assert [(each.name, each.data) for each in message.documents] == [("a", b"%PDF-1.7"), ("a", b"a,b")]


async def test_a_snapshot_leaves_out_old_files_and_can_be_posted_back(monkeypatch):
    monkeypatch.setattr(ag_ui, "SNAPSHOT_FILES", 200)
    wire = AgUi()
    async with serving(assistant(ScriptedModel("One.", "Two.")), wire) as http:
        await http.say("Old", files=[("image/png", PNG)])
        response = await http.say("New", id="m2", files=[("image/png", PNG)])
        old, _, new = of_type(response, "MESSAGES_SNAPSHOT")[-1]["messages"]
        assert (old["content"], old["metadata"]) == ("Old", {"omittedFiles": ["image/png"]})
        assert new["content"][1]["source"]["value"] == PNG
        assert (await http.send_body(wire.body(old))).status_code == 200


async def test_bad_requests_are_refused_and_start_nothing(wire):
    good = wire.message("Hi")
    id = next(iter(wire.body()))
    cases = [
        ([], "JSON object"),
        ({}, f"at {id}"),
        *((wire.body(good) | {id: bad}, "id") for bad in ("", "a/b", "x" * 201, "\ud83d")),
        (wire.body(good) | {id: 7}, "valid string"),
        (wire.body(good) | {"messages": "Hi"}, "at messages"),
        (wire.body("Hi"), "messages.0: Input should be an object"),
        (wire.body(good | {"id": None}), "messages.0.id"),
        (wire.body(good | {"id": ""}), "message's id"),
        *((wire.body(good | {wire.messages: bad}), "the message is") for bad in (None, 7, [7], [{}], [])),
        (wire.body(good | {wire.messages: [{"type": "audio"}]}), "Input should be 'text'"),
        (wire.body(wire.message(" \n")), "empty"),
        (wire.body(wire.message("x" * 200_001)), "limit"),
        (wire.body(good) | {"tools": [{"name": "confetti"}]}, "front-end tools"),
        (
            wire.body(wire.message("", files=[("image/png", "https://files.invalid/a.png")])),
            "not by its address",
        ),
        (wire.body(wire.message("", files=[("image/png", "é!")])), "base64"),
        (wire.body(wire.message("", files=[("application/zip", encoded(b"PK\0"))])), "'application/zip'"),
        (wire.body(wire.message("", files=[("text/plain", encoded(b"\xe9t\xe9"))])), "UTF-8"),
        (wire.approval("w1"), "nothing in this chat"),
    ]
    async with serving(assistant(ScriptedModel()), wire) as http:
        for body, words in cases:
            response = await http.send_body(body)
            assert 400 <= response.status_code < 500, words
            assert words in response.text
        assert await http.agent.aruns() == []


async def test_half_an_emoji_is_taken_and_is_the_same_message_when_repeated(wire):
    async with serving(assistant(ScriptedModel("Hello.")), wire) as http:
        assert [text(await http.say("Hi \ud83d")) for _ in range(2)] == ["Hello.", "Hello."]


@on_both_loops
async def test_a_silent_stream_is_kept_alive(wire, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.005)
    async with serving(assistant(ScriptedModel(Streamed("Late.", pause=0.05))), wire) as http:
        response = await http.say("Hi")
    assert "\n\n:\n\n" in response.text
    assert text(response) == "Late."


async def test_a_stream_that_breaks_ends_in_an_error_that_tells_nothing(wire, monkeypatch):
    async def fail(self):
        raise StoreError("swordfish")

    monkeypatch.setattr(Conversation, "asked", fail)
    async with serving(assistant(ScriptedModel("Hello.")), wire) as http:
        response = await http.say("Hi")
    assert events(response)[-1]["type"] in ("RUN_ERROR", "error")
    assert "cannot reach its store" in response.text
    assert "swordfish" not in response.text


async def test_a_copy_of_an_approval_that_is_overtaken_by_the_first_is_no_error(wire, monkeypatch):
    machine, paid = paying()
    answer = Conversation.answer

    async def overtaken(self, answers, **options):
        monkeypatch.undo()
        await http.send_body(wire.approval(wait))
        await answer(self, answers, **options)

    async with serving(machine, wire) as http:
        (wait,) = wire.waits(await http.say("Pay"))
        monkeypatch.setattr(Conversation, "answer", overtaken)
        assert text(await http.send_body(wire.approval(wait))) == "Done."
    assert paid == [5]


async def test_a_message_with_another_file_is_an_edit(wire):
    files = [("text/plain", encoded(b"one"))]
    async with serving(assistant(ScriptedModel("Read.")), wire) as http:
        assert [text(await http.say("Read", files=files)) for _ in range(2)] == ["Read.", "Read."]
        assert (await http.say("Read", files=[("text/plain", encoded(b"two"))])).status_code == 409


async def test_the_warning_on_an_approval_is_shown(wire):
    machine, _ = paying([tool_call("pay", amount=5)] * 2)
    async with serving(machine, wire) as http:
        response = await http.say("Pay")
        warning = (await http.agent.aresume("chat")).pending[1].event.reason
    interrupts = events(response)[-1].get("outcome", {}).get("interrupts", ())
    assert "identical call" in warning
    assert warning in text(response) + "".join(interrupt["message"] for interrupt in interrupts)


async def test_too_many_unsent_messages_are_refused_before_any_is_taken(wire):
    async with serving(assistant(ScriptedModel()), wire) as http:
        response = await http.send_body(wire.body(*(wire.message("Hi", id=f"m{n}") for n in range(51))))
        assert (response.status_code, await http.agent.aruns()) == (413, [])


async def test_a_lost_approval_is_not_delivered_by_a_repeat_of_the_message_after_it():
    wire, (machine, paid) = AiSdk(), paying()
    async with serving(machine, wire) as http:
        (wait,) = wire.waits(await http.say("Pay"))
        (reply,) = wire.approval(wait)["messages"]
        reply |= {"id": "stateward:reply:m1", "metadata": {"status": "asking"}}
        body = wire.body(wire.message("Pay"), reply, wire.message("No, wait!", id="m2"))
        for _ in range(2):
            assert (wire.waits(await http.send_body(body)), paid) == ([wait], [])
        assert len((await http.agent.aget("chat")).newer_queries) == 1
