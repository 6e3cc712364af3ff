"""Retrying a group, or an `Each`, is the same work again: its finished calls are not made twice."""

import gzip
import itertools
import json
import random

import anyio
import pytest

from stateward.engine import (
    Agent,
    Each,
    Failed,
    Failure,
    Group,
    Joined,
    Machine,
    MemoryStore,
    Retry,
    Run,
    State,
    StoreError,
    recover,
    state,
    tool,
)
from stateward.engine.core import snapshot
from stateward.engine.correction import Chosen, Switch
from stateward.engine.testing import ScriptedModel, VirtualClock
from tests.support import repeats
from tests.support.kit import Answer, Go, Note, Ok, done, gave_up

AT_ONCE = Retry(wait=0, attempts=4)


class Works:
    """Makes states that each make one call which is not repeatable, and records what they really did."""

    def __init__(self):
        self.made, self.keys = [], {}

    def step(self, name, *errors, call_errors=(), returns=lambda run, event: Ok(), repeatable=True):
        """After its call it raises each of `errors` in turn, where None is no error. The call has its own."""
        errors, call_errors = list(errors), list(call_errors)

        async def effect(n: int) -> None:
            self.made.append((name, n) if n else name)
            if call_errors:
                raise call_errors.pop(0)

        async def activity(run: Run, event):
            self.keys.setdefault(name, []).append(run.key)
            await run.call(effect, getattr(event, "n", 0))
            if errors and (error := errors.pop(0)):
                raise error
            return returns(run, event)

        return state(name=name, repeatable=repeatable)(activity)


@pytest.fixture
def works():
    return Works()


def busy():
    return Failure("transient", "busy")


def lost():
    return Failure("unknown", "the reply was lost")


def in_line(*states, end=done):
    return [one.on(Ok).to(other) for one, other in zip(states, [*states[1:], end], strict=True)]


def retried(*states, rows=None, **options):
    group = Group("group", *states)
    terms = {"retry": AT_ONCE, "escalate": gave_up}
    return Machine("m", rows or in_line(*states), recover(group, **terms | options), initial=group)


def by_recover(group, first, last):
    return recover(group, retry=AT_ONCE)


def by_a_row_of_the_group(group, first, last):
    return group.on(Failed).at_most(3).to(group, again=True)


def by_a_row_of_a_member(group, first, last):
    return last.on(Failed).at_most(3).to(group, again=True)


def by_a_row_to_a_member(group, first, last):
    return group.on(Failed).at_most(3).to(first, again=True)


def by_way_of_a_wait_outside(group, first, last):
    pause = State("pause")
    return [group.on(Failed).at_most(3).to(pause), pause.after(0).to(group, again=True)]


@pytest.mark.parametrize(
    "retry",
    [by_recover, by_a_row_of_the_group, by_a_row_of_a_member, by_a_row_to_a_member, by_way_of_a_wait_outside],
)
@pytest.mark.parametrize("repeatable", [True, False])
def test_a_retry_of_a_group_makes_no_call_twice_and_keeps_every_key(works, retry, repeatable):
    steps = [works.step(name, repeatable=repeatable) for name in ("commit", "push")]
    steps.append(works.step("test", busy(), busy(), repeatable=repeatable))
    group = Group("group", *steps)
    outcome = Agent(Machine("m", in_line(*steps), retry(group, steps[0], steps[-1]), initial=group)).run()
    assert (outcome.status, works.made) == ("done", ["commit", "push", "test"])
    assert [(len(keys), len(set(keys))) for keys in works.keys.values()] == [(3, 1)] * 3


def test_a_member_that_waits_before_the_retry_does_not_finish_the_group(works):
    commit, test, pause = works.step("commit"), works.step("test", busy()), State("pause")
    group = Group("group", commit, test, pause)
    rows = [in_line(commit, test), test.on(Failed).to(pause), pause.after(0).to(group, again=True)]
    assert Agent(Machine("m", rows, initial=group)).run().status == "done"
    assert works.made == ["commit", "test"]


def test_a_try_that_fails_early_loses_nothing_of_an_earlier_one_that_got_further(works):
    machine = retried(works.step("a", None, busy()), works.step("b"), works.step("c", busy()))
    assert Agent(machine).run().path.count("a") == 3
    assert works.made == ["a", "b", "c"]


def test_a_group_that_its_timer_cut_short_is_retried_as_the_same_work(works):
    commit, wait = works.step("commit"), State("wait")
    group = Group("group", commit, wait)
    rows = [commit.on(Ok).to(wait), wait.on(Answer).to(done), group.after(60).to(group, again=True)]
    with VirtualClock() as clock:
        (agent := Agent(Machine("m", rows, initial=group))).run(id="r")
        clock.advance(130, agent)
    assert (len(works.keys["commit"]), works.made) == (3, ["commit"])


def test_nested_groups_each_retry_as_the_same_work(works):
    a, b, c, d = (
        works.step("a"),
        works.step("b"),
        works.step("c", busy(), None, busy()),
        works.step("d", busy()),
    )
    inner = Group("inner", b, c)
    rows = [a.on(Ok).to(inner), in_line(b, c, d), recover(inner, retry=AT_ONCE)]
    outcome = Agent(retried(a, inner, d, rows=rows)).run()
    assert (outcome.status, outcome.path.count("b"), works.made) == ("done", 4, ["a", "b", "c", "d"])
    assert [len(set(keys)) for keys in works.keys.values()] == [1] * 4


def test_a_pause_in_the_middle_does_not_make_a_later_retry_forget(works):
    commit, ask, test, paused = (
        works.step("commit"),
        State("ask"),
        works.step("test", busy()),
        State("paused"),
    )
    group = Group("group", commit, ask, test)
    machine = Machine(
        "m",
        [commit.on(Ok).to(ask), ask.on(Answer).to(test), test.on(Ok).to(done), recover(group, retry=AT_ONCE)],
        [group.on(Note).to(paused), paused.on(Go).to(group.history(), again=True)],
        initial=group,
    )
    (agent := Agent(machine)).run(id="r")
    assert [agent.send("r", event) for event in (Note(), Go(), Answer(), Answer())][-1].status == "done"
    assert works.made == ["commit", "test"]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_each_round_of_a_loop_inside_is_new_work_and_a_retry_repeats_none(works, from_the_start):
    begin = works.step("begin", returns=lambda run, event: Go(n=1))
    send = works.step("send", returns=lambda run, go: Go(n=go.n + 1) if go.n < 3 else Ok())
    test = works.step("test", busy())
    rows = [begin.on(Go).to(send)] * from_the_start + [send.on(Go).to(send), in_line(send, test)]
    members = [begin] * from_the_start + [send, test]
    assert Agent(retried(*members, rows=rows)).run(Go(n=1 - from_the_start)).status == "done"
    assert works.made == ["begin"] * from_the_start + [("send", 1), ("send", 2), ("send", 3), "test"]
    assert len(set(works.keys["send"])) == 3


def test_a_loop_with_equal_inputs_is_told_apart_by_order(works):
    rounds = iter([Go(), Ok(), Go(), Go(), Ok()])
    begin, ping = works.step("begin"), works.step("ping", returns=lambda run, event: next(rounds))
    test = works.step("test", busy())
    rows = [in_line(begin, ping, test), ping.on(Go).to(ping, again=True)]
    assert Agent(retried(begin, ping, test, rows=rows)).run().status == "done"
    assert works.made == ["begin", "ping", "ping", "test", "ping"]


def test_a_state_that_gets_another_input_does_new_work_even_if_its_calls_are_the_same(works):
    drafts = iter([1, 2])
    draft = works.step("draft", returns=lambda run, event: Ok(n=next(drafts)))
    post = works.step("post", returns=lambda run, event: Note(text=str(event.n)))
    test = works.step("test", busy())
    rows = [draft.on(Ok).to(post), post.on(Note).to(test), test.on(Ok).to(done)]
    assert Agent(retried(draft, post, test, rows=rows)).run().status == "done"
    assert works.made == ["draft", ("post", 1), "test", ("post", 2), "test"]
    assert [len(set(keys)) for keys in works.keys.values()] == [1, 2, 2]


def test_a_later_state_whose_input_is_the_same_again_still_redoes_its_work(works):
    revisions = iter([1, 2])
    fetch = works.step("fetch", returns=lambda run, event: Ok(n=next(revisions)))
    assert Agent(retried(fetch, works.step("test"), works.step("tell", busy()))).run().status == "done"
    assert works.made == ["fetch", ("test", 1), "tell", ("test", 2)]


@pytest.mark.parametrize("again", [True, False])
def test_entering_a_group_after_it_has_finished_is_new_work(works, again):
    commit, test, idle = works.step("commit"), works.step("test", busy()), State("idle")
    group = Group("group", commit, test)
    rows = [
        in_line(commit, test, end=idle),
        recover(group, retry=AT_ONCE),
        idle.on(Go).to(group, again=again),
    ]
    (agent := Agent(Machine("m", rows, idle.on(Answer).to(done), initial=group))).run(Go(), id="r")
    agent.send("r", Go())
    assert works.made == ["commit", "test"] * 2


@pytest.mark.parametrize(("again", "passes"), [(True, 1), (False, 2)])
def test_after_a_failure_a_person_may_retry_or_start_afresh(works, again, passes):
    commit, test, person = works.step("commit"), works.step("test", busy()), State("person")
    group = Group("group", commit, test)
    rows = [in_line(commit, test), recover(group, escalate=person), person.on(Go).to(group, again=again)]
    (agent := Agent(Machine("m", rows, initial=group))).run(Go(), id="r")
    assert agent.send("r", Go()).status == "done"
    assert works.made == ["commit", "test"] * passes


def test_a_group_that_polls_by_coming_back_to_itself_does_new_work_each_time(works):
    poll, sleep = works.step("poll"), State("sleep")
    group = Group("group", poll, sleep)
    rows = [poll.on(Ok).to(sleep), sleep.after(0).at_most(2).to(group, again=True), sleep.after(0).to(done)]
    Agent(Machine("m", rows, initial=group)).run()
    assert works.made == ["poll"] * 3


def test_requests_that_were_served_before_the_failure_do_not_answer_for_later_ones(works):
    connect, wait = works.step("connect"), State("wait")
    charge = works.step("charge", None, busy())
    rows = [connect.on(Ok).to(wait), wait.on(Go).to(charge), charge.on(Ok).to(wait), wait.on(Answer).to(done)]
    (agent := Agent(retried(connect, wait, charge, rows=rows))).run(id="r")
    for n in (5, 7, 5):
        agent.send("r", Go(n=n))
    assert works.made == ["connect", ("charge", 5), ("charge", 7), ("charge", 5)]
    assert len(set(works.keys["charge"])) == 3


def test_a_review_loop_keeps_the_round_that_a_retry_begins_in(works):
    commit, push, ask = works.step("commit"), works.step("push"), State("ask")
    test = works.step("test", busy())
    rows = [
        in_line(commit, push, end=ask),
        ask.on(Go).to(commit),
        ask.on(Answer).to(test),
        test.on(Ok).to(done),
    ]
    (agent := Agent(retried(commit, push, ask, test, rows=rows))).run(id="r")
    assert [agent.send("r", event) for event in (Go(), Answer(), Answer())][-1].status == "done"
    assert works.made == ["commit", "push", "commit", "push", "test"]


@pytest.mark.parametrize(("kind", "looks", "asks"), [("transient", 2, 1), ("invalid", 2, 2)])
def test_what_may_be_repeated_is_asked_again_as_in_the_retry_of_one_state(works, kind, looks, asks):
    model, looked = ScriptedModel(default="A draft."), []

    @tool(repeatable=True)
    async def look() -> None:
        looked.append(1)

    @state
    async def draft(run, event) -> Ok:
        await run.call(look)
        await run.ask(model, "Write.")
        return Ok()

    assert Agent(retried(draft, works.step("review", Failure(kind, "no")))).run().status == "done"
    assert (len(looked), len(model.requests)) == (looks, asks)


@pytest.mark.parametrize("took_effect", [True, False])
def test_verify_on_a_group_settles_the_call_in_doubt_and_no_other(works, took_effect):
    commit, charge, asked = works.step("commit"), works.step("charge", call_errors=[lost()]), []
    group = Group("group", commit, charge)

    async def look(run, failure):
        asked.append(failure.state)
        return Ok() if took_effect else None

    rows = [commit.on(Ok).to(charge), group.on(Ok).to(done), recover(group, retry=AT_ONCE, verify=look)]
    assert Agent(Machine("m", rows, initial=group)).run().status == "done"
    assert (asked, works.made) == (["charge"], ["commit", "charge"] + ["charge"] * (not took_effect))
    assert len(set(works.keys["charge"])) == 1


def test_verify_on_a_group_is_asked_about_each_call_in_doubt():
    made, asked = [], []

    async def charge(n: int) -> None:
        made.append(n)
        if made.count(n) == 1:
            raise lost()

    @state
    async def both(run, event) -> Ok:
        with pytest.raises(Failure) if len(made) < 2 else anyio.CancelScope():
            await run.call(charge, 1)
        await run.call(charge, 2)
        return Ok()

    machine = retried(both, verify=lambda run, failure: asked.append(failure.key))
    assert Agent(machine).run().status == "done"
    assert (len(set(asked)), made) == (2, [1, 2, 1, 2])


def test_a_call_in_doubt_is_not_made_again_by_a_retry_for_some_other_failure(works):
    charge, note = works.step("charge", call_errors=[lost()]), works.step("note")
    test = works.step("test", busy())
    rows = [charge.on(Ok).to(test), charge.on(Failed).to(note), in_line(note, test)]
    outcome = Agent(retried(charge, note, test, rows=rows)).run()
    assert (outcome.path.count("note"), works.made.count("charge")) == (2, 1)


def test_a_call_in_doubt_is_not_made_again_because_its_verify_failed(works):
    charge = works.step("charge", call_errors=[lost()])

    async def look(run, failure):
        raise busy()

    rows = [charge.on(Ok).to(done), recover(charge, verify=look)]
    assert Agent(retried(charge, rows=rows)).run().state == "gave_up"
    assert works.made == ["charge"]


def test_a_row_that_answers_an_unknown_outcome_with_a_retry_makes_that_call_again(works):
    commit, charge = works.step("commit"), works.step("charge", call_errors=[lost()])
    group = Group("group", commit, charge)
    Agent(
        Machine("m", in_line(commit, charge), by_a_row_of_the_group(group, commit, charge), initial=group)
    ).run()
    assert works.made == ["commit", "charge", "charge"]


def test_a_strategy_that_is_a_group_is_retried_as_the_same_work(works):
    commit, test, other = works.step("commit"), works.step("test", busy()), works.step("other")
    pick = Switch("pick", Group("pair", commit, test), other, retry=AT_ONCE)
    Agent(Machine("m", pick.rows, in_line(commit, test), in_line(other), initial=pick)).run()
    assert works.made == ["commit", "test"]


@pytest.mark.parametrize("before", [0, 1], ids=["first", "second"])
def test_a_switch_in_a_retried_group_keeps_to_the_strategy_that_worked(works, before):
    begin, eu, us = works.step("begin"), works.step("eu", call_errors=[busy()]), works.step("us")
    pick, test = Switch("pick", eu, us), works.step("test", busy(), busy())
    rows = [[begin.on(Ok).to(pick)] * before, pick.rows, eu.on(Ok).to(test), in_line(us, test)]
    outcome = Agent(retried(*[begin] * before, pick, eu, us, test, rows=rows)).run()
    assert [chosen.strategy for chosen in outcome.log.all(Chosen)] == ["eu", "us", "us", "us"]
    assert (works.made, len(set(works.keys["us"]))) == (["begin"] * before + ["eu", "us", "test"], 1)


def test_the_check_knows_that_a_groups_retry_lets_a_switch_pick_a_strategy_again():
    @state
    async def eu(run, chosen: Chosen) -> Ok:
        return Ok()

    @state
    async def test(run, ok: Ok) -> Ok:
        raise busy()

    pick = Switch("pick", eu)
    machine = retried(pick, eu, test, rows=[pick.rows, in_line(eu, test)])
    assert machine.check().visits["eu"] >= Agent(machine).run().path.count("eu") == 4


def fanning(works, child, *errors, items=lambda: [1, 2, 3], **options):
    """A group whose `Each` is followed by a state that fails if a child did, and then with each of `errors`."""
    fan, errors = (
        Each("fan", child, over=lambda log, event: [Go(n=n) for n in items()], **options),
        list(errors),
    )

    @state(repeatable=True)
    async def gather(run, joined: Joined) -> Ok:
        if errors or not joined.ok:
            raise errors.pop(0) if errors else busy()
        return Ok(n=len(joined.results(Ok)))

    return retried(fan, gather, rows=[fan.on(Joined).to(gather), gather.on(Ok).to(done)])


def child_of(*states):
    return Machine("child", in_line(*states), initial=states[0])


def test_children_that_are_done_are_not_run_again_nor_their_usage_counted_twice(works):
    @state
    async def ask(run, event) -> Ok:
        await run.ask(ScriptedModel("Yes."), "Well?")
        return Ok()

    outcome = Agent(fanning(works, child_of(works.step("pay"), ask), busy(), busy())).run()
    assert (outcome.event, outcome.usage.calls, len(outcome.children)) == (Ok(n=3), 3, 3)
    assert works.made == [("pay", 1), ("pay", 2), ("pay", 3)]


def test_children_are_matched_by_their_input_and_not_their_place(works):
    items = iter([[1, 1, 2], [3, 2, 1, 1, 1]])
    outcome = Agent(fanning(works, child_of(works.step("pay")), busy(), items=lambda: next(items))).run()
    assert (outcome.event, [n for _, n in works.made]) == (Ok(n=5), [1, 1, 2, 3, 1])


def test_a_child_that_failed_carries_on_with_its_keys_and_its_finished_calls(works):
    child = child_of(works.step("pay"), works.step("tell", busy(), busy()))
    outcome = Agent(fanning(works, child, items=lambda: [1])).run()
    assert [child.status for child in outcome.children] == ["failed", "failed", "done"]
    assert (works.made, [len(set(keys)) for keys in works.keys.values()]) == ([("pay", 1), "tell"], [1, 1])


def test_the_children_of_a_child_that_failed_are_not_run_again(works):
    inner, tell = (
        Each("inner", Machine("leaf", in_line(pay := works.step("pay")), initial=pay)),
        works.step("tell", busy()),
    )
    child = Machine("child", inner.on(Joined).to(tell), tell.on(Ok).to(done), initial=inner)
    assert Agent(fanning(works, child, items=lambda: [1])).run().status == "done"
    assert works.made == [("pay", 1), "tell"]


def test_a_childs_call_in_doubt_is_not_made_again_by_its_parents_retry(works):
    child = child_of(works.step("pay", call_errors=[lost()]))
    assert Agent(fanning(works, child, items=lambda: [1])).run().state == "gave_up"
    assert works.made == [("pay", 1)]


def test_children_whose_results_are_refused_ask_their_model_again_and_pay_once(works):
    model = ScriptedModel(default="An answer.")

    @state
    async def ask(run, event) -> Ok:
        await run.ask(model, "Well?")
        return Ok()

    machine = fanning(
        works, child_of(works.step("pay"), ask), Failure("invalid", "too short"), items=lambda: [1]
    )
    assert Agent(machine).run().status == "done"
    assert (works.made, len(model.requests)) == ([("pay", 1)], 2)


def test_an_each_that_timed_out_is_retried_without_repeating_a_childs_call(works):
    pay, wait = works.step("pay", returns=lambda run, go: Ok(n=go.n)), State("wait")
    rows = [
        pay.on(Ok).when(lambda log, ok: ok.n == 1).to(done),
        pay.on(Ok).to(wait),
        wait.on(Answer).to(done),
    ]
    fan = Each("fan", Machine("child", rows, initial=pay), over=lambda log, event: [Go(n=1), Go(n=2)])
    with VirtualClock() as clock:
        agent = Agent(Machine("m", fan.on(Joined).to(done), fan.after(60).to(fan, again=True), initial=fan))
        agent.run(id="r")
        clock.advance(61, agent)
        assert agent.send("r", Answer()).event.ok
    assert works.made == [("pay", 1), ("pay", 2)]


@pytest.mark.parametrize("forever", [False, True])
@pytest.mark.slow
def test_random_nested_groups_make_each_call_once_whatever_fails(forever, monkeypatch):
    """A new agent takes up the run after every step, from the journal or from a snapshot."""
    monkeypatch.setattr(snapshot, "EVERY", 3)
    for seed in range(25):
        rng, works, names = random.Random(seed), Works(), "abcde"
        steps = [works.step(name, *rng.choices([None, busy()], k=rng.randint(0, 3))) for name in names]
        waits = [State(f"after {name}") for name in names]
        rows = [[step.on(Ok).to(wait)] for step, wait in zip(steps, waits, strict=True)]
        rows += [wait.on(Answer).to(step) for wait, step in zip(waits, [*steps[1:], done], strict=True)]
        members = [[step, wait] for step, wait in zip(steps, waits, strict=True)]
        for number in range(3):
            start = rng.randrange(len(members)) if number < 2 else 0
            end = rng.randint(start + 1, len(members)) if number < 2 else len(members)
            group = Group(f"group {number}", *itertools.chain(*members[start:end]))
            members[start:end] = [[group]]
            rows.append(
                recover(group, retry=Retry(wait=0, attempts=20 if number == 2 else rng.randint(2, 3)))
            )
        machine, store = Machine("m", rows, initial=group, forever=forever), MemoryStore()
        outcome = Agent(machine, store=store).run(Answer(), id="r")
        while outcome.status == "waiting":
            outcome = Agent(machine, store=store).send("r", Answer())
        assert (seed, outcome.status, works.made) == (seed, "done", list(names))
        assert [len(set(keys)) for keys in works.keys.values()] == [1] * 5


class Mortal(MemoryStore):
    lives = None

    def commit(self, writes, *, block=True):
        if self.lives == 0:
            raise StoreError("crashed")
        self.lives = self.lives and self.lives - 1
        return super().commit(writes)


@pytest.mark.slow
@pytest.mark.parametrize("forever", [False, True], ids=["replayed", "from a snapshot"])
def test_a_crash_at_any_write_repeats_no_finished_call(forever, monkeypatch):
    monkeypatch.setattr(snapshot, "EVERY", 5)

    def build(works):
        commit, push = works.step("commit"), works.step("push", returns=lambda run, ok: Ok(n=ok.n + 1))
        fan, test = Each("fan", child_of(works.step("pay"))), works.step("test", busy(), busy())
        group = Group("group", commit, push, fan, test)
        rows = [
            commit.on(Ok).to(push),
            push.on(Ok).when(lambda log, ok: ok.n < 2).to(push),
            push.on(Ok).to(fan),
        ]
        rows += [fan.on(Joined).to(test), test.on(Ok).to(done), recover(group, retry=AT_ONCE)]
        return Machine("m", rows, initial=group, forever=forever)

    finished = 0
    for lives in range(1, 200):
        machine, store = build(works := Works()), Mortal()
        store.lives = lives
        try:
            with Agent(machine, store=store) as agent:
                agent.run(id="r")
            break
        except StoreError:
            store.lives = None
        outcome = Agent(machine, store=store).resume("r")
        # A child that failed is started anew, so `test` gets another `Joined` and does new work.
        is_new_work = any(child.status == "failed" for child in outcome.children)
        made = [call for call in works.made if not (is_new_work and call == "test")]
        assert len(made) == len(set(made))
        assert len(set(works.keys["commit"])) == 1
        assert outcome.status == "done" or outcome.event.kind == "unknown"
        finished += outcome.status == "done"
    assert works.made == ["commit", "push", ("push", 1), ("pay", 2), "test"]
    assert finished > 15


def test_a_fork_that_retries_does_not_repeat_what_its_original_finished(works):
    commit, fan = works.step("commit"), Each("fan", child_of(works.step("pay")))
    test = works.step("test", busy())
    agent = Agent(
        retried(commit, fan, test, rows=[commit.on(Ok).to(fan), fan.on(Joined).to(test), in_line(test)])
    )
    failed = next(record for record in agent.run(id="r").records if record.type == "Failed")
    assert agent.resume(agent.fork("r", at=failed.seq).id).status == "done"
    assert works.made == ["commit", "pay", "test"]


def test_a_run_that_never_ends_remembers_only_its_last_round(works):
    begin, sleep, poll = works.step("begin"), State("sleep"), works.step("poll")
    group = Group("group", begin, sleep, poll)
    rows = [begin.on(Ok).to(sleep), sleep.after(1).to(poll), poll.on(Ok).to(sleep), sleep.on(Answer).to(done)]
    with VirtualClock() as clock:
        agent = Agent(Machine("m", rows, recover(group, retry=AT_ONCE), initial=group, forever=True))
        agent.run(id="r")
        clock.advance(20.5, agent)
    assert len(works.made) == 21
    assert [work.state for work in agent._services.cache.pop("r").run_state.passes.works()] == [
        "begin",
        "sleep",
    ]


@pytest.fixture
def released(tmp_path):
    """The store that the first release left, and the keys that it gave: by run, then by effect."""
    (path := tmp_path / "runs.db").write_bytes(gzip.decompress(repeats.FIXTURE.read_bytes()))
    keys = {}
    for run, what, key in json.loads(repeats.FIXTURE.with_name("repeats-1.json").read_text()):
        keys.setdefault(run, {}).setdefault(what, []).append(key)
    return path, keys


def test_a_run_that_the_release_left_in_a_groups_retry_keeps_the_keys_that_it_was_given(released):
    path, given = released[0], released[1]["in-second-try"]
    assert len(set(given["committed"])) == 2
    with Agent(repeats.releasing, store=path, deps=(outside := repeats.Outside(failures=1))) as agent:
        assert agent.resume("in-second-try").status == "done"
    assert (outside.keys("commit"), outside.keys("committed")) == ([], given["committed"][-1:] * 2)


def test_a_run_that_the_release_left_before_a_groups_retry_does_not_repeat_its_call(released):
    path, given = released[0], released[1]["in-first-try"]
    with Agent(repeats.releasing, store=path, deps=(outside := repeats.Outside(failures=1))) as agent:
        assert agent.resume("in-first-try").status == "done"
    assert (outside.keys("commit"), outside.keys("committed")) == ([], given["committed"])
    assert outside.keys("check") == given["check"] * 2
