import json
import logging

import anyio
import pytest
from pydantic import SecretStr

from stateward.engine import Failure, hook
from stateward.engine.hooks import Audit, InjectHeaders, Redact
from stateward.engine.testing import ScriptedModel
from tests.support.calls import agent_for, doings, failure_of, result_of
from tests.support.kit import Go
from tests.support.time import virtual


async def refund(order: str, **more: object) -> str:
    return f"refunded {order}"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_call_is_a_line_with_who_what_and_how_it_went(tmp_path):
    async def body(run):
        await run.ask(ScriptedModel("hi"), "hello")
        await run.call(refund, "7\nforged line")

    _, outcome = result_of(body, Audit(path := tmp_path / "audit.jsonl"))
    asked, called, output, whole = lines(path)
    assert called | {"time": "", "key": "", "seconds": 0} == {
        "time": "", "key": "", "seconds": 0, "run": outcome.id, "actor": "ana", "state": "work", "point": "tool",
        "name": "refund", "dependency": None, "ok": True, "arguments": {"order": "7\nforged line"},
        "result": "refunded 7\nforged line",
    }  # fmt: skip
    assert (asked["arguments"]["last"], asked["result"]["text"], asked["usage"]["input_tokens"]) == (
        "hello",
        "hi",
        10,
    )
    assert (output["point"], whole["result"]) == ("output", "done")
    assert whole["seconds"] > called["seconds"] > 0
    assert path.stat().st_mode & 0o077 == 0


def test_denials_and_failed_runs_are_warnings_in_the_log(caplog):
    @hook("before", "tool")
    def gate(call):
        raise Failure("denied", "not today")

    with caplog.at_level(logging.INFO, "stateward.audit"):
        failure_of(lambda run: run.call(refund, "100%s"), Audit(), gate)
    called, whole = caplog.records
    assert (
        called.levelname == whole.levelname == "WARNING" and json.loads(called.getMessage()) == called.audit
    )
    assert called.audit["failure"] == {
        "kind": "denied",
        "code": None,
        "source": "hook",
        "name": "gate",
        "message": "not today",
    }


def test_no_credential_is_written(tmp_path):
    async def body(run):
        await run.ask(ScriptedModel("use hidden-in-deps"), "my key is sk-" + "hidden" * 5)
        await run.call(
            refund, "hidden-in-deps", password="hidden1", access_token="hidden2", held=SecretStr("hidden3")
        )
        raise ValueError("Bearer hidden-bearer-1")

    headers = InjectHeaders({"X-Pass": "hidden-header"}, only="scripted")
    failure_of(body, headers, Audit(path := tmp_path / "a"), deps={"api_key": "hidden-in-deps"})
    assert len(lines(path)) == 3 and "hidden" not in path.read_text()


@pytest.mark.parametrize(
    ("options", "there"), [({}, True), ({"content": False}, False), ({"redact": Redact()}, False)]
)
def test_personal_data_can_be_kept_out(tmp_path, options, there):
    result_of(lambda run: run.call(refund, "ana@example.com"), Audit(path := tmp_path / "a", **options))
    assert ("ana@example.com" in path.read_text()) == there


@virtual
async def test_an_interrupted_call_is_written_too(tmp_path):
    async def slow():
        await anyio.sleep(60)

    with anyio.move_on_after(1):
        await agent_for(lambda run: run.call(slow), Audit(tmp_path / "a", points=["tool"])).arun(Go())
    assert [(line["ok"], line["failure"]["kind"]) for line in lines(tmp_path / "a")] == [(False, "unknown")]


def test_a_file_that_cannot_be_written_is_journalled_and_harms_no_call(tmp_path):
    with pytest.raises(ValueError, match="a folder that exists"):
        Audit(tmp_path / "no" / "a")
    audit = Audit(tmp_path / "a", points=["tool"])
    (tmp_path / "a").mkdir()
    result, outcome = result_of(lambda run: run.call(refund, "7"), audit)
    assert result == "refunded 7" and doings(outcome) == [("Audit", "failed")]
