"""Whatever is raised or returned, the run records it and comes to rest."""

import enum
import json
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from stateward.engine import Agent, Failed, Failure, Retry, UserQueryReceived, hook, recover, tool
from stateward.engine.hooks import Audit, Redact, Tracing
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.calls import failure_of, result_of
from tests.support.kit import raising, single
from tests.support.time import virtual


def fail(*_):
    raise RuntimeError("do not touch")


def changed(error, **attributes):
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def odd(base=Exception, **members):
    return type("Odd", (base,), members)


def in_a_circle():
    first, second = ValueError("a"), ValueError("b")
    first.__cause__, second.__cause__, second.__context__ = second, first, first
    return first


def nested(wrap, depth=1_100):
    error = ConnectionResetError("the root")
    for _ in range(depth):
        error = wrap(error)
    return error


@dataclass(frozen=True)
class Frozen(Exception):
    status: str = "no"


class Code(enum.Enum):
    BUSY = "busy"


class Unfinished(Failure):
    def __init__(self): ...


ERRORS = {
    "a number as code": (lambda: Failure("transient", "x", code=429), "transient"),
    "surrogates": (lambda: Failure("permanent", "\ud800\0", code="\udfff"), "permanent"),
    "a code that cannot be printed": (lambda: Failure("soft", "x", code=odd(__str__=fail)()), "soft"),
    "a changed kind": (lambda: changed(Failure("soft", "x"), kind=["no"]), "bug"),
    "no __init__": (Unfinished, "bug"),
    "__str__ raises": (odd(ConnectionRefusedError, __str__=fail, __repr__=fail), "transient"),
    "__str__ exits": (odd(__str__=lambda self: exit(1)), "bug"),
    "__str__ gives a number": (odd(__str__=lambda self: 7), "bug"),
    "__getattr__ raises": (odd(ConnectionResetError, __getattr__=fail), "unknown"),
    "__getattribute__ raises": (odd(__getattribute__=fail), "bug"),
    "__getattr__ has everything": (odd(__getattr__=lambda self, name: self), "bug"),
    "__bool__ and __eq__ raise": (odd(__bool__=fail, __eq__=fail), "bug"),
    "falsy": (odd(ConnectionResetError, __len__=lambda self: 0), "unknown"),
    "slots": (odd(__slots__=(), __dict__=property(fail)), "bug"),
    "frozen": (Frozen, "bug"),
    "odd notes": (lambda: changed(ValueError(), __notes__=7), "bug"),
    "an odd syntax error": (lambda: SyntaxError("x", (1, "line", "offset", 4)), "bug"),
    "causes in a circle": (in_a_circle, "bug"),
    "deep causes": (lambda: nested(lambda error: changed(ValueError(), __cause__=error)), "unknown"),
    "deep groups": (lambda: nested(lambda error: ExceptionGroup("", [error])), "unknown"),
}


@pytest.mark.parametrize(
    ("where", "anyio_backend"),
    [("activity", "trio"), ("thread", "asyncio"), ("tool", "trio"), ("hook", "asyncio"), ("breaker", "trio")],
)
@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.anyio
async def test_any_exception_becomes_a_stored_failure(name, where):
    make, kind = ERRORS[name]

    def throw(*_):
        raise make()

    async def work(run, event):
        return await run.call(throw) if where in ("tool", "hook") else throw()

    hooks = [hook("before", "tool")(throw)] if where == "hook" else [Tracing()] * (where == "tool")
    machine = single(throw if where == "thread" else work, dependency="x" if where == "breaker" else None)
    agent = Agent(machine, hooks=hooks)
    await agent.arun(id="r")
    outcome = agent.get("r")
    assert (outcome.status, outcome.event.kind) == ("failed", kind)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ({"code": 429}, {"code": "429"}),
        ({"code": HTTPStatus.NOT_FOUND}, {"code": "404"}),
        ({"code": Code.BUSY}, {"code": "busy"}),
        ({"code": b"busy"}, {"code": "busy"}),
        ({"retry_after": "12"}, {"retry_after": 12}),
        ({"retry_after": timedelta(minutes=1)}, {"retry_after": 60}),
        *(({"retry_after": wait}, {"retry_after": None}) for wait in ("soon", float("nan"), -1, [], 10**400)),
        ({"message": {"error": 1}}, {"message": "{'error': 1}"}),
        ({"message": OSError("full")}, {"message": "full"}),
    ],
)
@virtual
async def test_a_failures_odd_values_are_converted_or_dropped_and_it_is_still_retried(given, stored):
    work = raising(Failure("transient", **{"message": "x", **given}))
    outcome = await Agent(single(work, lambda s: recover(s, retry=Retry()))).arun()
    assert outcome.status == "done"
    assert outcome.log.last(Failed).model_dump(include=set(stored)) == stored


def test_a_check_whose_error_cannot_be_printed_leaves_the_call_unknown():
    def check(args, result):
        raise odd(__str__=fail)()

    failure, _ = failure_of(lambda run: run.call(tool(lambda: 1, name="pay", verify=check)))
    assert (failure.kind, failure.message) == ("unknown", "pay returned, but its check failed: Odd")


class File(BaseModel):
    name: str


@dataclass(frozen=True)
class Entry:
    name: str


class Row(NamedTuple):
    name: str


@pytest.mark.parametrize(
    ("returns", "make"),
    [
        (str, str),
        (Path, Path),
        (list[str], lambda name: [name]),
        (dict[str, tuple[str, int]], lambda name: {name: (name, 1)}),
        (dict[str, int], lambda name: {name: 1}),
        (list, lambda name: [{name: 1}]),
        (File, lambda name: File(name=name)),
        (Entry, Entry),
        (Row, Row),
    ],
)
def test_a_lone_surrogate_in_a_result_is_escaped(returns, make):
    async def find():
        return make("caf\udce9 \ud83d\ude00")

    find.__annotations__["return"] = returns
    assert result_of(lambda run: run.call(find))[0] == make("caf\\udce9 \N{GRINNING FACE}")


@pytest.mark.parametrize("hooked", [False, True])
def test_a_chat_goes_on_after_a_result_with_a_lone_surrogate(tmp_path, hooked):
    async def files() -> list[str]:
        return ["caf\udce9.txt"]

    model = ScriptedModel(tool_call(files), "One file.")
    hooks = [Audit(tmp_path / "audit.jsonl"), Redact(), Tracing()] if hooked else []
    with Agent(assistant(model, tools=[files]), store=tmp_path / "runs.db", hooks=hooks) as agent:
        assert agent.run(UserQueryReceived(content="List them.")).event.content == "One file."
    assert json.loads(model.requests[1].messages[-1].content) == ["caf\\udce9.txt"]
