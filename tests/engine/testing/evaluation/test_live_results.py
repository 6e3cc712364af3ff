"""When a live replay may be given a stored result, and when that result is no evidence."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Each,
    Failed,
    Joined,
    Machine,
    Retry,
    Run,
    ToolCallRequested,
    UserQueryReceived,
    recover,
    state,
    tool,
)
from stateward.engine.correction import Verdict
from stateward.engine.testing import Scenario, ScriptedModel, VirtualClock, evaluate, tool_call
from stateward.engine.testing.rehearsal.trial import play
from stateward.machines import assistant
from tests.support.kit import Go, Ok, done, gave_up

WRITTEN = {"write": lambda text: "written"}


def anything(stored, replayed):
    return True


def writes(text):
    return tool_call("write", text=text)


def reads(path):
    return tool_call("read", path=path)


def coder(*steps, repeatable=True, is_checked=True):
    """Its check runs the tests, which pass once "good" has been written."""
    disk = {}

    @tool(repeatable=repeatable)
    async def write(text: str) -> str:
        disk["text"] = text
        return "written"

    @tool(repeatable=repeatable)
    async def read(path: str) -> str:
        return path

    @tool(repeatable=True)
    async def run_tests() -> bool:
        return disk.get("text") == "good"

    async def check(run, answer) -> Verdict:
        return Verdict(ok=await run.call(run_tests), feedback="1 failed")

    model = ScriptedModel(*steps, default="I give up.")
    if is_checked:
        return assistant(model, tools=[write, read], check=check, attempts=2, chat=False)
    return assistant(model, tools=[write, read, run_tests], chat=False)


def stored(machine, event=None):
    agent = Agent(machine)
    agent.run(event or UserQueryReceived(content="Fix it."), id="r")
    return agent


def reason(machine, store, **options):
    [run] = evaluate(machine, store, live=True, **options).runs
    assert not run.error
    return run.replays[0].reason


@pytest.mark.parametrize("repeatable", [True, False])
@pytest.mark.parametrize(
    ("steps", "change"),
    [
        ([], 'left out write {"text": "good"}'),
        ([writes("garbage")], 'added write {"text": "garbage"}'),
        ([writes("good"), writes("garbage")], 'added write {"text": "garbage"}'),
    ],
)
def test_a_check_is_not_given_its_stored_pass_after_other_edits(steps, change, repeatable):
    store = stored(coder(writes("good"), "Done.", repeatable=repeatable))
    said = reason(coder(*steps, repeatable=repeatable), store, fakes=WRITTEN, passes=anything)
    assert change in said and "stored result of run_tests" in said and "fake for run_tests" in said


def test_a_pass_is_not_given_to_the_same_edits_at_another_attempt():
    both = [writes("bad"), "One.", writes("good"), "Two."]
    store = stored(coder(*both))
    assert reason(coder(*both), store) == ""
    assert "stored result of run_tests" in reason(coder(writes("good"), writes("bad"), "One."), store)


def test_the_checks_call_can_be_faked_and_the_fake_then_decides():
    store = stored(coder(writes("good"), "Done."))
    assert reason(coder(writes("new"), "Done."), store, fakes=WRITTEN | {"run_tests": lambda: True}) == ""
    failing = WRITTEN | {"run_tests": lambda: False}
    assert "Turn 1 failed" in reason(coder(writes("new"), "Done."), store, fakes=failing)
    assert reason(coder(writes("good"), "Done."), store, fakes=failing) == ""


@pytest.mark.parametrize("repeatable", [True, False])
def test_reads_may_come_in_another_order(repeatable):
    store = stored(coder(reads("a"), reads("b"), writes("good"), "Done.", repeatable=repeatable))
    assert reason(coder(reads("b"), reads("a"), writes("good"), "Done.", repeatable=repeatable), store) == ""


def test_a_model_may_read_more_or_less_before_its_own_calls():
    store = stored(coder(reads("a"), writes("good"), "Done.", is_checked=False))
    other = coder(reads("b"), writes("good"), "Done.", is_checked=False)
    assert reason(other, store, fakes={"read": lambda path: ""}) == ""


def test_a_models_call_is_not_given_a_result_that_followed_an_effect():
    options, tests = {"is_checked": False, "repeatable": False}, tool_call("run_tests")
    store = stored(coder(writes("good"), tests, "Done.", **options))
    for steps in ([tests], [tests, writes("good")]):
        assert "left out write" in reason(coder(*steps, **options), store, passes=anything)


def test_a_fake_answers_a_models_call_once_any_earlier_call_differs():
    tests, asked = tool_call("run_tests"), []
    store = stored(coder(writes("good"), tests, "Done.", is_checked=False))
    fakes = WRITTEN | {"run_tests": lambda: asked.append("tests")}
    assert reason(coder(writes("new"), tests, is_checked=False), store, fakes=fakes) == ""
    assert asked == ["tests"]


@tool(repeatable=True)
async def edit(n: int) -> None: ...


@tool(repeatable=True)
async def look() -> bool:
    return True


def batch(edited):
    @state
    async def work(run: Run, go: Go) -> Ok:
        if go.n in edited:
            await run.call(edit, 0)
        await run.call(look)
        return Ok()

    task = Machine("task", work.on(Ok).to(done), initial=work)
    each = Each("each", task, over=lambda log, event: [Go(n=0), Go(n=1), Go(n=2)])
    return Machine("batch", each.on(Joined).to(done), initial=each)


def test_each_child_is_held_to_its_own_calls_and_not_its_siblings():
    store = stored(batch({0, 2}), Go())
    assert reason(batch({0, 2}), store) == ""
    assert "left out edit" in reason(batch({0}), store)
    assert "added edit" in reason(batch({0, 1, 2}), store)


def test_calls_inside_a_tool_or_an_assumed_state_are_not_missed():
    async def inner() -> None: ...

    async def outer(run: Run) -> None:
        await run.call(inner)

    @state
    async def first(run: Run, go: Go) -> Go:
        await run.call(outer)
        return go

    @state
    async def second(run: Run, go: Go) -> Ok:
        await run.call(look)
        return Ok()

    machine = Machine("m", first.on(Go).to(second), second.on(Ok).to(done), initial=first)
    store = stored(machine, Go())
    assert reason(machine, store) == reason(machine, store, assume=["first"]) == ""


def committer(*, is_found=True, seconds=0):
    async def git_commit() -> None:
        await anyio.sleep(seconds)

    @state
    async def commit(run: Run, go: Go) -> Ok:
        await run.call(git_commit)
        return Ok()

    async def find(run: Run, failure: Failed) -> Ok | None:
        was_made = any(call.name == "git_commit" for call in run.log.all(ToolCallRequested))
        return Ok() if await run.call(look) and was_made and is_found else None

    @state(repeatable=True)
    async def push(run: Run, ok: Ok) -> Ok:
        await run.call(edit, 1)
        return ok

    recovery = recover(commit, retry=Retry(), verify=find)
    rows = [commit.on(Ok).to(push), commit.after(10).to(gave_up), push.on(Ok).to(done)]
    return Machine("m", rows, recovery, initial=commit)


def test_a_call_that_a_timer_cut_short_is_cut_short_again():
    machine = committer(seconds=60)
    with VirtualClock():
        store = stored(machine, Go())
    assert store.get("r").state == gave_up.name and reason(machine, store) == ""


@pytest.mark.parametrize("is_found", [True, False])
def test_unchanged_code_passes_wherever_the_stored_run_crashed(is_found):
    scenario = Scenario(machine := committer(is_found=is_found), Go())
    crashes = [fault for fault in play(scenario, ()).candidates if fault.site.point == "record"]
    outcomes = [play(scenario, (crash,)).trial.outcome for crash in crashes]
    assert any("commit.verify" in outcome.path for outcome in outcomes)
    for outcome in outcomes:
        if outcome.status == "done":
            assert reason(machine, outcome._store) == "", outcome.path
