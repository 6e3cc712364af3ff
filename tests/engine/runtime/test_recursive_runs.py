"""Running a machine that contains itself."""

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Choice,
    Each,
    EventRefused,
    Failed,
    Failure,
    Joined,
    Limits,
    Machine,
    Retry,
    Run,
    State,
    UserQueryReceived,
    at_most_once,
    only_after,
    recover,
    state,
    tool,
)
from stateward.engine.core import snapshot
from stateward.engine.core.states import MAX_DEPTH
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.families import joining
from tests.support.kit import Go, Note, Ok, done, gave_up, interrupt, single
from tests.support.trees import branches, levels, nothing, ping_pong, tree, widths


@pytest.mark.anyio
async def test_depth_is_the_number_of_levels_below_the_first_run(location):
    async with Agent(tree(3, 2), store=location) as agent:
        outcome = await agent.arun(Go())
        assert (outcome.status, outcome.degraded, widths(outcome)) == ("done", False, [1, 2, 4, 8])
        for leaf in levels(outcome)[-1]:
            assert (leaf.event.kind, leaf.event.code, leaf.event.state) == ("exhausted", "depth", "deeper")
            assert "ChildrenStarted" not in [record.type for record in leaf.records]


def test_with_no_row_for_it_the_deepest_run_fails_and_its_parent_sees_why():
    machine = joining(lambda: machine, depth=1)
    with Agent(machine) as agent:
        outcome = agent.run()
    assert not outcome.event.ok and "depth=1" in outcome.event.result(0, Failed).message


def test_a_choice_may_end_the_recursion_and_recover_escalates_the_failure_at_once():
    route, each = Choice("route"), Each("each", lambda: machine, over=branches(1), depth=2)
    make_do = state(name="make_do")(lambda run, failure: Ok())
    rows = [route.on(Go).when(lambda log, go: go.n == 1).to(done), route.on(Go).to(each)]
    rows += [each.on(Joined).to(done), make_do.on(Ok).to(done)]
    machine = Machine(
        "m", rows, recover(each, retry=Retry(), degraded=make_do, escalate=gave_up), initial=route
    )
    with Agent(machine) as agent:
        assert widths(agent.run(Go(n=0))) == [1, 1]
        outcome = agent.run(Go(n=2))
        assert outcome.degraded and levels(outcome)[2][0].path == ["route", "each", "gave_up"]


def test_no_children_at_the_last_level_is_no_failure():
    machine = tree(2, over=lambda log, ok: [Go(n=ok.n + 1)] * (ok.n < 2))
    with Agent(machine) as agent:
        [leaf] = levels(agent.run(Go()))[2]
    assert leaf.event == Joined(ok=True, children=())


def test_two_states_that_recurse_share_the_count():
    left, right = (Each(name, lambda: machine, depth=2) for name in ("left", "right"))
    rows = [left.on(Joined).to(right), right.on(Joined).to(done), left.on(Failed).to(done)]
    machine = Machine("both", rows, initial=left)
    with Agent(machine) as agent:
        assert widths(agent.run()) == [1, 2, 4]


@pytest.mark.parametrize(
    ("depths", "first", "line"),
    [
        ((2, None), 0, "ping pong ping pong ping"),
        ((2, None), 1, "pong ping pong ping pong ping"),
        ((None, 1), 0, "ping pong ping pong"),
        ((1, 5), 0, "ping pong ping"),
    ],
)
def test_in_mutual_recursion_each_state_counts_the_runs_of_its_own_machine(depths, first, line):
    with Agent(ping_pong(*depths)[first]) as agent:
        assert [run.machine for [run] in levels(agent.run())] == line.split()


def test_side_by_side_with_another_machine():
    machine = joining([single(nothing), lambda: machine], lambda each: each.on(Failed).to(done), depth=2)
    with Agent(machine) as agent:
        found = levels(agent.run(Go()))
    assert [[run.machine for run in level] for level in found[1:]] == [["single", "parent"]] * 2


def test_as_a_child_it_has_its_whole_depth_whatever_its_id():
    with Agent(joining(joining(tree(2), name="middle"))) as agent:
        assert widths(agent.run(Go(), id="a/1.0/1.0")) == [1] * 5


def test_as_a_sub_agent_its_approvals_reach_the_chat():
    async def work(run, go: Go) -> Ok:
        return Ok(n=go.n)

    model = ScriptedModel(tool_call("tree", n=0), "Found.")
    with Agent(assistant(model, tools=[tool(tree(2, work=work, asks_at=2))])) as agent:
        [waiting] = agent.run(UserQueryReceived(content="Dig."), id="chat").pending
        outcome = agent.send("chat", Approve(call=waiting.id))
        assert outcome.event.content == "Found."
        assert [run.machine for [run] in levels(outcome)[2:]] == ["tree"] * 3


def test_a_cycle_may_pass_through_an_assistants_tool():
    @state
    async def brief(run, go: Go) -> UserQueryReceived:
        return UserQueryReceived(content="Delegate.")

    def reply(request):
        return tool_call("delegate", n=0) if request.messages[-1].role == "user" else "Done."

    hand_on = Each("hand_on", lambda: manager, depth=2)
    rows = [brief.on(UserQueryReceived).to(hand_on), hand_on.on(Joined).to(done), hand_on.on(Failed).to(done)]
    delegate = tool(Machine("delegate", rows, initial=brief))
    manager = tool(assistant(ScriptedModel(default=reply), tools=[delegate], name="manager"))._machine.machine
    with Agent(manager) as agent:
        outcome = agent.run(UserQueryReceived(content="Delegate."))
        assert outcome.event.content == "Done."
        assert [run.machine for [run] in levels(outcome)].count("delegate") == 3


@pytest.mark.slow
def test_the_greatest_depth_runs_and_passes_its_result_up_and_is_exported(tmp_path):
    with Agent(tree(MAX_DEPTH, asks_at=MAX_DEPTH)) as agent:
        [waiting] = agent.run(Go(), id="r").pending
        agent.send("r", Approve(call=waiting.id))
        agent.export(tmp_path / "runs.jsonl")
    with Agent(agent.machine) as other:
        other.import_(tmp_path / "runs.jsonl")
        outcome = other.get("r")
        assert (outcome.status, widths(outcome)) == ("done", [1] * (MAX_DEPTH + 1))
        assert all(run.event.ok for [run] in levels(outcome)[:-1])


def test_a_long_cycle_stops_at_the_limit_on_all_levels():
    def member(n):
        return joining(lambda: ring[n - 1], lambda each: each.on(Failed).to(done), name=f"m{n}", depth=50)

    ring = [member(n) for n in range(6)]
    with Agent(ring[0]) as agent:
        found = levels(agent.run())
    assert (len(found), found[0][0].status, found[-1][0].event.code) == (101, "done", "depth")


def test_deep_approvals_are_pending_at_the_root_and_another_agent_keeps_the_depth(location):
    with Agent(tree(3, 2, asks_at=2), store=location) as agent:
        outcome = agent.run(Go(), id="r")
    first, *others = (run.id for run in outcome.pending)
    assert [id.count("/") for id in (first, *others)] == [2] * 4
    with Agent(tree(3, 2, asks_at=2), store=location) as agent:
        with pytest.raises(EventRefused, match="4 children"):
            agent.send("r", Approve())
        agent.send(first, Approve())
        for id in others:
            outcome = agent.send("r", Approve(call=id))
        assert (outcome.status, widths(outcome)) == ("done", [1, 2, 4, 8])


def test_pending_is_as_it_was_when_the_call_returned():
    with Agent(tree(2, asks_at=1)) as agent:
        outcome = agent.run(Go(), id="r")
        agent.cancel("r")
        assert [run.status for run in outcome.pending] == ["waiting"]


def test_cancelling_the_root_cancels_every_level():
    with Agent(tree(4, 2, asks_at=3)) as agent:
        agent.run(Go(), id="r")
        agent.cancel("r")
        assert [run.status for run in agent.runs(children=True)] == ["cancelled"] * 15


@pytest.mark.anyio
@pytest.mark.parametrize("level", range(4))
async def test_a_crash_at_any_level_keeps_the_depth(location, level):
    reached = anyio.Event()

    async def work(run, go):
        if go.n == level and not reached.is_set():
            reached.set()
            await anyio.sleep_forever()
        return Ok(n=go.n)

    async with Agent(tree(3, work=work), store=location) as agent:
        await interrupt(lambda: agent.arun(Go(), id="r"), reached)
    async with Agent(tree(3, work=work), store=location) as agent:
        outcome = await agent.aresume("r")
        assert (outcome.status, widths(outcome)) == ("done", [1] * 4)


@pytest.mark.anyio
async def test_a_descendant_that_was_answered_and_then_crashed_is_resumed_by_a_send(location):
    reached = anyio.Event()
    ask = State("ask")

    @state(repeatable=True)
    async def work(run, event) -> Ok:
        if not reached.is_set():
            reached.set()
            await anyio.sleep_forever()
        return Ok()

    each = Each("each", lambda: machine, depth=2)
    rows = [each.on(Joined).to(done), each.on(Note).stay(), each.on(Failed).to(ask)]
    machine = Machine("m", rows, ask.on(Approve).to(work), work.on(Ok).to(done), initial=each)
    async with Agent(machine, store=location) as agent:
        [waiting] = (await agent.arun(id="r")).pending
        await interrupt(lambda: agent.asend(waiting.id, Approve()), reached)
    async with Agent(machine, store=location) as agent:
        assert (await agent.asend("r", Note())).status == "done"


def test_a_snapshot_keeps_the_depth():
    with Agent(tree(3, asks_at=2)) as agent:
        [waiting] = agent.run(Go()).pending
        interpreter = agent._services.definitions.new_interpreter(agent.machine, waiting.id)
        for record in waiting.records:
            interpreter.replay(record)
    interpreter.resume()
    restored = snapshot.load(agent.machine._table, waiting.id, snapshot.dump(interpreter.run_state))
    assert restored.ancestors == {"tree": 2}


@pytest.mark.parametrize("at", [None, 1])
def test_a_fork_keeps_the_depth_of_the_run_that_it_copies(at):
    with Agent(tree(3, asks_at=2)) as agent:
        outcome = agent.run(Go(), id="r")
        for level, [run] in enumerate(levels(outcome)):
            fork = agent.fork(run.id, at=at)
            agent.send(agent.resume(fork.id).pending[0].id, Approve())
            assert widths(agent.get(fork.id)) == [1] * (4 - level)


def test_a_fork_of_an_inner_run_keeps_its_depth_when_its_first_event_is_replaced():
    with Agent(tree(3)) as agent:
        [inner] = levels(agent.run(Go()))[2]
        fork = agent.fork(agent.fork(inner.id).id, at=1, replace=Go(n=7))
        assert widths(agent.resume(fork.id)) == [1, 1]


def test_a_retried_child_has_the_depth_of_the_first_try():
    failures = [Failure("permanent", "once")]

    @state(repeatable=True)
    async def visit(run, go: Go) -> Ok:
        if go.n == 2 and failures:
            raise failures.pop()
        return Ok()

    each = Each("each", lambda: machine, over=branches(1), depth=3)
    retry = each.on(Joined).when(lambda log, joined: not joined.ok).at_most(1).to(each, again=True)
    rows = [visit.on(Ok).to(each), retry, each.on(Joined).to(done), each.on(Failed).to(done)]
    machine = Machine("retried", rows, initial=visit)
    with Agent(machine) as agent:
        found = levels(agent.run(Go()))
    assert [[run.status for run in level] for level in found[2:]] == [["failed", "done"], ["done"]]


def test_a_lower_depth_applies_to_runs_in_flight(location):
    with Agent(tree(5, asks_at=3), store=location) as agent:
        [waiting] = agent.run(Go(), id="r").pending
    with Agent(tree(2, asks_at=3), store=location) as agent:
        agent.send(waiting.id, Approve())
        assert (agent.get("r").status, widths(agent.get("r"))) == ("done", [1] * 4)


def test_usage_and_limits_cover_the_whole_tree():
    async def work(run, go):
        await run.ask(run.deps, "Dig.")
        return Ok(n=go.n)

    with Agent(tree(3, 2, work=work), deps=ScriptedModel(default="Found.")) as agent:
        assert agent.run(Go()).usage.calls == 15
    model = ScriptedModel(default="Found.")
    with Agent(tree(20, 3, work=work), deps=model, limits=Limits(calls=6)) as agent:
        assert agent.run(Go()).usage.calls == len(model.requests) == 6


def paying(paid, signs_in_at=()):
    @tool
    async def sign_in() -> None: ...

    @tool
    async def pay(run: Run) -> None:
        paid.append(run.id.count("/"))

    async def work(run, go):
        if go.n in signs_in_at:
            await run.call(sign_in)
        try:
            await run.call(pay)
        except Failure as refusal:
            assert refusal.code == "rule"
        return Ok(n=go.n)

    return sign_in, pay, work


@pytest.mark.parametrize("share_log", [False, True])
@pytest.mark.parametrize(
    ("rule", "signs_in_at", "levels_that_pay"),
    [
        (lambda sign_in, pay: at_most_once(pay), (), [0]),
        (lambda sign_in, pay: only_after(pay, sign_in), (1,), [1, 2, 3]),
        (lambda sign_in, pay: only_after(pay, sign_in, each=True), (0, 2), [0, 2]),
    ],
)
def test_a_rule_on_a_tool_is_judged_on_the_whole_tree(rule, signs_in_at, levels_that_pay, share_log):
    sign_in, pay, work = paying(paid := [], signs_in_at)
    machine = tree(3, work=work, require=rule(sign_in, pay), share_log=share_log)
    for root in (machine, joining(machine)):
        with Agent(root) as agent:
            assert agent.run(Go()).status == "done"
        assert [level - (root is not machine) for level in paid] == levels_that_pay
        paid.clear()


def test_a_fork_of_an_inner_run_cannot_use_its_approval_again():
    _, pay, work = paying(paid := [])
    ask, spend, rest = State("ask"), state(name="spend", repeatable=True)(work), State("rest")
    each = Each("each", lambda: machine, depth=1)
    rows = [each.on(Joined).to(done), each.on(Failed).to(ask), rest.on(Go).to(spend), spend.on(Ok).to(rest)]
    rows.append(ask.on(Approve).to(rest))
    machine = Machine("m", rows, initial=each, require=only_after(pay, Approve, each=True))
    with Agent(machine) as agent:
        [inner] = agent.run().pending
        for event in (Approve(), Go(), Go()):
            agent.send(inner.id, event)
        agent.send(agent.fork(inner.id).id, Go())
    assert paid == [1]
