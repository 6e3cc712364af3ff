import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Retry,
    StatewardError,
    ToolCallFailed,
    ToolCallRequested,
    UserQueryReceived,
)
from stateward.engine.hooks import InjectHeaders, RetryCalls
from stateward.engine.tools import MCPServer
from stateward.machines import assistant
from tests.support.calls import agent_for, failure_of, result_of
from tests.support.kit import Go, until
from tests.support.providers import Answer, FakeProvider

pytest.importorskip("mcp", reason="needs the mcp extra")

# -P, since that folder has a time.py
COMMAND = [sys.executable, "-P", Path(__file__).parents[2] / "support" / "mcp_shop.py"]


@contextlib.contextmanager
def listening(port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        yield f"http://127.0.0.1:{port}/mcp", port
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url():
    with listening() as (url, _):
        yield url


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, url):
    with MCPServer(COMMAND if request.param == "stdio" else url, name="shop") as server:
        yield server


def named(server, **terms):
    return {each.name: each for each in server.tools(**terms)}


@pytest.mark.slow
def test_its_tools_are_ordinary_tools(server):
    tools = named(server)
    assert tools["add"].schema.description == "Add two numbers." and tools["add"].dependency == "shop"
    assert not any(each.repeatable or each.approval for each in tools.values())

    async def body(run):
        calls = [("add", {"a": 2}), ("orders_refund", {"amount": 5}), ("picture", {}), ("about", {})]
        return [await run.call(tools[name], **arguments) for name, arguments in calls]

    (added, refunded, shown, about), outcome = result_of(body)
    assert (added, refunded, shown) == ({"result": 3}, "refunded 5", "a dot\n[image/png, not shown]")
    assert about["meta"]["stateward/idempotency-key"] == outcome.log.last(ToolCallRequested).call


@pytest.mark.anyio
@pytest.mark.slow
async def test_calls_from_any_loop_run_side_by_side(server):
    [meet] = await server.atools(only=["meet"])
    agent = agent_for(lambda run: run.call(meet, parties=20))
    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(agent.arun, Go())
    assert len(agent.got) == 20


def test_an_assistant_repairs_arguments_and_waits_for_approval(server):
    tools = server.tools(
        prefix="shop_", approval={"orders.refund": lambda args: args.amount > 100}, repeatable=["add"]
    )
    assert [each.name for each in tools if each.repeatable] == ["shop_add"]
    script = Answer(calls=[("shop_add", {"a": "two"})]), Answer(calls=[("shop_orders_refund", {})]), "Done."
    with FakeProvider(*script) as fake:
        agent = Agent(assistant(fake.model("anthropic"), tools=tools))
        outcome = agent.run(UserQueryReceived(content="Refund"))
        assert "a: 'two' is not of type 'integer'" in fake.requests[1].messages[-1].content
        outcome = agent.send(outcome.id, Approve(call=outcome.pending[0].id, arguments={"amount": 50}))
    assert outcome.event.content == "Done." and "refunded 50" in fake.requests[2].messages[-1].content


def test_errors_and_timeouts_are_failures_and_the_server_serves_on(server):
    tools = named(server, timeout={"wait": 0.05})
    failure, _ = failure_of(lambda run: run.call(tools["orders_refund"], amount=-1))
    assert (failure.kind, failure.code) == ("permanent", "tool_error")
    assert "nothing to pay back" in failure.message
    failure, _ = failure_of(lambda run: run.call(tools["wait"], seconds=60))
    assert (failure.kind, failure.code) == ("unknown", "timeout")
    for text in ('{"a": ', "[]", '{"a": NaN}', "{}"):
        with pytest.raises(Failure, match="bad arguments for add"):
            tools["add"].parse(text)
    assert result_of(lambda run: run.call(tools["add"], a=1))[0] == {"result": 2}


@pytest.mark.parametrize("terms", [{"approval": ["refund"]}, {"approval": "add"}, {"aproval": True}])
def test_a_slip_in_the_terms_cannot_leave_a_tool_unguarded(server, terms):
    with pytest.raises((TypeError, ValueError), match=r"approval"):
        server.tools(**terms)


@pytest.mark.slow
def test_a_command_that_dies_is_a_routed_failure_and_is_started_again(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for the server")
    with MCPServer(COMMAND, env={"SHOP": "1"}) as server:
        tools = named(server)

        def about():
            return result_of(lambda run: run.call(tools["about"]))[0]

        failure, outcome = failure_of(lambda run: run.call(tools["die"]), RetryCalls(Retry(wait=0)))
        assert (failure.kind, failure.dependency, outcome.log.count(ToolCallRequested)) == (
            "unknown",
            "mcp_shop",
            1,
        )
        first = about()
        assert "SHOP" in first["env"] and "OPENAI_API_KEY" not in first["env"]
        os.kill(first["pid"], signal.SIGKILL)
        until(lambda: gone(first["pid"]))
        pid = about()["pid"]
    assert pid != first["pid"] and gone(pid)


def gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.slow
def test_over_http_a_lost_reply_is_unknown_and_a_refused_connection_is_transient():
    with listening() as (url, port):
        server = MCPServer(url)
        tools = named(server)
        assert failure_of(lambda run: run.call(tools["die"]))[0].kind == "unknown"
    failure, _ = failure_of(lambda run: run.call(tools["add"], a=1))
    assert (failure.kind, failure.code) == ("transient", "no_connection")
    with listening(port), server:
        assert result_of(lambda run: run.call(tools["add"], a=1))[0] == {"result": 2}


def test_each_call_over_http_carries_its_own_headers(url):
    with MCPServer(url, name="shop", headers={"X-Pass": "shared"}) as server:
        [about] = server.tools(only=["about"])

        async def body(run):
            return run.id, (await run.call(about))["header"]

        async def many():
            async with anyio.create_task_group() as group:
                for n in range(8):
                    group.start_soon(lambda n=n: agent.arun(Go(), id=str(n)))

        agent = agent_for(body, InjectHeaders(lambda call: {"X-Pass": call.run.id}, only="shop"))
        anyio.run(many)
        assert sorted(agent.got) == [(str(n), str(n)) for n in range(8)] and result_of(body)[0][1] == "shared"


@pytest.mark.parametrize(
    ("status", "kind"), [(401, "permanent"), (429, "transient"), (503, "transient"), (504, "unknown")]
)
def test_http_statuses_have_their_kinds(url, status, kind):
    with MCPServer(url) as server:
        add, faulty = named(server)["add"], InjectHeaders({"X-Status": str(status)}, only="add")
        failure, _ = failure_of(lambda run: run.call(add, a=1), faulty)
    assert (failure.kind, failure.code, failure.retry_after) == (kind, f"http_{status}", 7)


@pytest.mark.parametrize("fault", [{"X-Status": "404"}, {"X-Forget": "1"}])
def test_an_older_server_that_forgets_the_session_is_given_a_new_one(url, fault):
    faults = [{}, fault]
    with MCPServer(url, headers={"X-Old": "1"}) as server:
        add, forgetful = named(server)["add"], InjectHeaders(lambda call: faults.pop(), only="add")
        result, outcome = result_of(lambda run: run.call(add, a=1), RetryCalls(Retry(wait=0)), forgetful)
    assert result == {"result": 2} and "forgotten the session" in outcome.log.last(ToolCallFailed).message


def test_a_400_about_one_request_is_not_a_forgotten_session(url):
    with MCPServer(url, headers={"X-Old": "1"}) as server:
        add = named(server)["add"]
        failure, _ = failure_of(lambda run: run.call(add, a=1), InjectHeaders({"X-Once": "a"}, only="add"))
    assert (failure.kind, failure.code) == ("permanent", "http_400")


def test_text_is_kept_unless_it_repeats_the_structured_content(server):
    tools = named(server)

    def said(*texts, **structured):
        return result_of(lambda run: run.call(tools["say"], texts=texts, structured=structured))[0]

    assert said('{ "left": 3 }', left=3) == {"left": 3}
    assert said('{"left": 3}', "Stale since May.", left=3) == {"left": 3, "_text": "Stale since May."}
    assert said("b", _text="a") == {"_text": "a", "__text": "b"}
    assert result_of(lambda run: run.call(tools["rows"]))[0] == {"result": [{"a": 1}, "b"]}
    failure, _ = failure_of(
        lambda run: run.call(tools["say"], texts=[], structured={"why": 7}, is_error=True)
    )
    assert failure.message == '{"why": 7}'
    assert tools["say"].parse('{"texts": "[\\"a\\"]"}') == {"texts": ["a"]}


def test_a_server_that_cannot_be_had_says_why(url, tmp_path):
    cases = [
        (MCPServer([tmp_path / "missing"]), "permanent", "cannot be started"),
        (MCPServer([sys.executable, "-c", "pass"]), "transient", "went away"),
        (
            MCPServer([sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=0.1),
            "transient",
            "within 0.1 s",
        ),
        (MCPServer(url, headers={"X-Status": "401"}), "permanent", "HTTP 401"),
        (MCPServer(url + "/wrong"), "permanent", "HTTP 404"),
    ]
    for server, kind, words in cases:
        with pytest.raises(Failure, match=words) as caught:
            server.tools()
        assert caught.value.kind == kind
    with pytest.raises(ValueError, match=r'MCPServer\(\["program"'):
        MCPServer("python server.py")


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "stateward.engine.tools.mcp_connection", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(StatewardError, match=r"stateward\[mcp\]"):
        MCPServer(COMMAND)
