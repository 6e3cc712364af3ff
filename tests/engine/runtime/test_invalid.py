"""`invalid` asks for a corrected try, so it must not come out of work that may have had its effect."""

import json

import anyio
import pytest
from pydantic import BaseModel, Field

from stateward.engine import Agent, Failure, Retry, Run, UserQueryReceived, hook, recover, tool
from stateward.engine.hooks import RetryCalls, Validate
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.calls import failure_of
from tests.support.kit import Ok, gave_up, single
from tests.support.time import virtual


class Receipt(BaseModel):
    id: int = Field(gt=0)


@tool
async def notify(times: int) -> None:
    raise Failure("invalid", "nobody to tell")


async def parse_reply(run):
    Receipt.model_validate_json('{"status": "paid"}')


async def wrap_the_error(run):
    try:
        await parse_reply(run)
    except ValueError as error:
        raise RuntimeError("the bank is odd") from error


async def parse_in_a_task(run):
    async with anyio.create_task_group() as group:
        group.start_soon(parse_reply, run)


async def call_with_bad_arguments(run):
    await run.call(notify, "twice")


async def call_a_tool_that_refuses(run):
    await run.call(notify, 2)


async def parse_arguments(run):
    notify.parse("{")


async def ask_for_a_bad_answer(run):
    await run.ask(ScriptedModel("no JSON"), "Sum it up.", output=Receipt)


async def ask_in_a_task(run):
    async with anyio.create_task_group() as group:
        group.start_soon(ask_for_a_bad_answer, run)


OWN_ERRORS = [parse_reply, wrap_the_error, parse_in_a_task]
NESTED_CALLS = [
    call_with_bad_arguments,
    call_a_tool_that_refuses,
    parse_arguments,
    ask_for_a_bad_answer,
    ask_in_a_task,
]


def refunding(then, **terms):
    paid = []

    @tool(**terms)
    async def refund(run: Run) -> str:
        paid.append(run.key)
        await then(run)
        return "paid"

    return refund, paid


def retrying(work, verify=None, hooks=(), **options):
    rows = lambda s: recover(s, retry=Retry(), verify=verify, escalate=gave_up)  # noqa: E731
    return Agent(single(work, rows, **options), hooks=hooks)


def calling(function, **options):
    async def work(run, event):
        await run.call(function)
        return Ok()

    return retrying(work, **options)


async def read_html_as_json(run):
    json.loads("<html>")


@pytest.mark.parametrize("then", [*OWN_ERRORS, *NESTED_CALLS, read_html_as_json])
@virtual
async def test_a_tool_that_has_started_is_verified_under_its_own_key_and_not_repeated(then):
    refund, paid = refunding(then)

    async def look(run, failure):
        assert (failure.kind, failure.source, failure.name) == ("unknown", "tool", "refund")
        return Ok() if failure.key in paid else None

    agent = calling(
        refund, verify=look, repeatable=True, hooks=[RetryCalls(kinds=["invalid"], only="refund")]
    )
    assert ((await agent.arun()).path, len(paid)) == (["work", "work.verify", "done"], 1)


@pytest.mark.parametrize("then", OWN_ERRORS + NESTED_CALLS)
@virtual
async def test_a_model_is_not_asked_to_correct_a_call_that_has_started(then):
    refund, paid = refunding(then)
    model = ScriptedModel(default=tool_call(refund))
    outcome = await Agent(assistant(model, tools=[refund])).arun(UserQueryReceived(content="Refund me."))
    assert (len(paid), outcome.event.kind) == (1, "unknown")


@virtual
async def test_a_model_does_not_repeat_a_call_whose_result_a_hook_refused():
    refund, paid = refunding(lambda run: anyio.sleep(0), hooks=[Validate(int, points=["tool"])])
    model = ScriptedModel(default=tool_call(refund))
    outcome = await Agent(assistant(model, tools=[refund])).arun(UserQueryReceived(content="Refund me."))
    assert (len(paid), outcome.event.kind) == (1, "unknown")


@pytest.mark.parametrize("then", [parse_reply, ask_for_a_bad_answer])
@virtual
async def test_a_repeatable_tool_is_still_tried_again(then):
    refund, paid = refunding(then, repeatable=True)
    await calling(refund).arun()
    assert len(paid) == 3


@virtual
async def test_a_tool_may_refuse_its_arguments_itself_even_with_one_exception_object():
    refusal = Failure("invalid", "no such order")

    async def refuse(run):
        raise refusal

    refund, tries = refunding(refuse)
    for runs in (1, 2):
        failure = (await calling(refund).arun()).event
        assert (failure.kind, failure.key, len(tries)) == ("invalid", tries[-1], 3 * runs)


def test_arguments_that_a_hook_spoils_are_refused_before_the_call_starts():
    spoil = hook("before", "tool")(lambda call: {"times": "twice"})
    failure, _ = failure_of(lambda run: run.call(notify, 2), spoil)
    assert (failure.kind, failure.code) == ("invalid", "bad_arguments")


@pytest.mark.parametrize("then", OWN_ERRORS)
@pytest.mark.parametrize("dependency", [None, "bank"])
@pytest.mark.parametrize("asks_first", [False, True])
@virtual
async def test_an_activity_that_cannot_parse_a_reply_is_not_repeated(then, dependency, asks_first):
    paid = []

    async def work(run, event):
        if asks_first:
            await run.ask(ScriptedModel('{"id": 7}'), "Which order?")
        paid.append(run.key)
        await then(run)

    failure = (await retrying(work, dependency=dependency).arun()).event
    assert (failure.kind, failure.code, len(paid)) == ("unknown", "bad_data", 1)


@pytest.mark.parametrize(
    ("answer", "parse"),
    [
        ("Sorry, I cannot.", Receipt.model_validate_json),
        ("", Receipt.model_validate_json),
        ("{}", Receipt.model_validate_json),
        ('{"id": -1.0}', Receipt.model_validate_json),
        ('{"name": "caf\\u00e9", "tags": [null, true]}', lambda text: Receipt(**json.loads(text))),
        ('```json\n{"id": "seven"}\n```', lambda text: Receipt.model_validate_json(text.strip("`json\n"))),
    ],
)
@virtual
async def test_an_activity_that_parses_a_models_answer_itself_still_asks_again(answer, parse):
    model = ScriptedModel(answer, '{"id": 7}')

    async def work(run, event):
        return Ok(n=parse((await run.ask(model, "Which order?")).text).id)

    assert (await retrying(work).arun()).event == Ok(n=7)
    assert "That answer was refused" in model.requests[1].messages[-1].content


@virtual
async def test_an_activity_that_refuses_what_a_repeatable_call_gave_reads_again():
    replies = iter([{"id": 0}, {"id": 7}])

    @tool(repeatable=True)
    async def fetch() -> dict[str, int]:
        return next(replies)

    async def work(run, event):
        return Ok(n=Receipt(**await run.call(fetch)).id)

    assert (await retrying(work).arun()).event == Ok(n=7)
