import math
import threading

import anyio
import pytest
from pydantic import SecretStr

from stateward.engine import (
    Agent,
    DefinitionError,
    Each,
    Event,
    EventRefused,
    Failed,
    Failure,
    Group,
    Joined,
    Machine,
    Retry,
    State,
    recover,
    state,
)
from stateward.engine.correction import Verdict, refine
from stateward.engine.testing import ScriptedModel
from tests.support.drafts import (
    Draft,
    Task,
    best_effort,
    marks,
    person,
    refined,
    said,
    told,
    verdicts,
    writer,
)
from tests.support.kit import Answer, Note, Ok, done, gave_up
from tests.support.time import virtual

DOWN = Failure("transient", "down")


@pytest.mark.anyio
async def test_wrong_work_is_sent_back_until_it_passes():
    model = ScriptedModel("a", "b", "good")
    outcome = await Agent(refined(writer(model))).arun(Task())
    assert outcome.path == [*["write", "write.check"] * 3, "done"]
    assert (outcome.event, outcome.degraded) == (Draft(text="good"), False)
    assert [(v.state, v.attempt, v.ok) for v in verdicts(outcome)] == [
        ("write", 1, False), ("write", 2, False), ("write", 3, True),
    ]  # fmt: skip
    assert said(model.requests[2]) == [("user", "task"), ("assistant", "b"), told("b is wrong")]


@pytest.mark.parametrize(
    ("replies", "options", "best", "stopped"),
    [
        (["a 1", "b 3", "c 2"], {"attempts": 3}, "b 3", "no_attempts_left"),
        (["a"], {"attempts": 1}, "a", "no_attempts_left"),
        (["a", "b", "c", "d"], {"attempts": 4}, "d", "no_attempts_left"),
        (["a", "a"], {}, "a", "same_result"),
        (["a 2", "b 3", "a 2"], {}, "b 3", "same_result"),
        (["a 1", "b 2", "c 2", "d 1"], {}, "b 2", "no_progress"),
        (["a 2", "b 1"], {"patience": 1}, "a 2", "no_progress"),
        (["a 2", "b 1", "c 1", "d 1"], {"attempts": 4, "patience": None}, "a 2", "no_attempts_left"),
        (["a nan", "b -5", "c nan", "d"], {"attempts": 4}, "b -5", "no_attempts_left"),
        (["a 0", "b", "c -inf", "d inf", "e 1", "f 2"], {}, "d inf", "no_progress"),
    ],
)
def test_work_that_never_passes_degrades_with_its_best_attempt(replies, options, best, stopped):
    model = ScriptedModel(*replies)
    outcome = Agent(refined(writer(model), **{"attempts": 9, **options})).run(Task())
    assert (outcome.state, outcome.event.text, outcome.degraded) == ("best_effort", best, True)
    assert (len(model.requests), verdicts(outcome)[-1].stopped) == (len(replies), stopped)


def test_a_pass_wins_over_a_higher_score():
    assert Agent(refined(writer(ScriptedModel("a 9", "good 1")))).run(Task()).event.text == "good 1"


@pytest.mark.parametrize(("reply", "degraded"), [("good", False), ("a", True)])
def test_one_state_can_take_both_results(reply, degraded):
    outcome = Agent(refined(writer(ScriptedModel(default=reply)), degraded=done)).run(Task())
    assert (outcome.state, outcome.degraded) == ("done", degraded)


def test_with_nowhere_to_degrade_it_escalates_or_fails():
    ask, rows = person()
    machine = refined(writer(ScriptedModel(default="a")), lambda *_: rows, degraded=None, escalate=ask)
    outcome = Agent(machine).run(Task())
    assert (outcome.state, outcome.event.kind, outcome.event.code) == ("ask", "permanent", "not_passed")
    assert outcome.event.message == (
        "'write' did not pass marks in 2 attempts, and gave the same result twice. The last feedback: a is wrong"
    )
    assert Agent(refined(writer(ScriptedModel(default="a")), degraded=None)).run(Task()).status == "failed"


def raises(run, draft):
    raise ZeroDivisionError("the check is broken")


@pytest.mark.parametrize(
    "check",
    [
        raises,
        *(lambda run, draft, x=x: x for x in (True, None, Draft(text="good"), Failed(kind="bug"), Verdict)),
    ],
)
def test_a_check_that_gives_no_verdict_is_a_failure(check):
    outcome = Agent(refined(writer(ScriptedModel("good")), check=check, escalate=gave_up)).run(Task())
    assert (outcome.state, outcome.event.kind, outcome.event.state) == ("gave_up", "bug", "write.check")
    assert verdicts(outcome) == []


@virtual
async def test_each_attempt_has_new_keys_and_its_own_retries_which_use_up_no_attempt():
    model, effects, checks = ScriptedModel(DOWN, "a", DOWN, "b", DOWN, "good"), [], []

    def effect(key):
        effects.append(key)

    @state
    async def write(run, task: Task) -> Draft:
        await run.call(effect, run.key)
        return Draft(text=(await run.ask(model, task.text)).text)

    async def flaky(run, draft: Draft):
        checks.append(draft)
        if len(checks) % 2:
            raise DOWN
        return await marks(run, draft)

    def retries(work, refinement):
        return [recover(each, retry=Retry(attempts=2)) for each in (work, refinement.check)]

    machine = refined(write, retries, check=flaky, escalate=gave_up)
    outcome = await Agent(machine).arun(Task())
    assert (outcome.state, [v.attempt for v in verdicts(outcome)]) == ("done", [1, 2, 3])
    assert len(effects) == len(set(effects)) == 3
    assert said(model.requests[4]) == said(model.requests[5]) != said(model.requests[3])
    assert machine.check().visits["write"] >= outcome.path.count("write") == 6


def test_the_table_is_proved_to_end():
    ask, rows = person()
    report = refined(writer(None), lambda *_: rows, attempts=4, escalate=ask).check(strict=True)
    assert (report.ok, report.visits["write"], report.visits["write.check"]) == (True, 4, 4)


@pytest.mark.parametrize("again", [False, True])
def test_a_row_of_ones_own_that_goes_back_without_a_bound_is_found(again):
    @state
    async def publish(run, draft: Draft) -> Ok | Task: ...

    def rows(work, refinement):
        return [publish.on(Ok).to(done), publish.on(Task).to(work, again=again)]

    assert [f.rule for f in refined(writer(None), rows, passed=publish).check().faults] == ["endless loop"]


@pytest.mark.parametrize("option", ["passed", "degraded"])
def test_the_types_that_it_hands_on_are_checked(option):
    @state
    async def wrong(run, note: Note) -> Ok: ...

    with pytest.raises(DefinitionError, match="gives 'wrong' a Draft, but it takes Note"):
        refined(writer(None), lambda *_: wrong.on(Ok).to(done), **{option: wrong})


def test_a_check_of_another_type_is_refused():
    def check(run, note: Note): ...

    with pytest.raises(DefinitionError, match=r"gives 'write.check' a Draft, but it takes Note"):
        refined(writer(None), check=check)


def test_only_the_results_that_the_check_takes_are_checked():
    @state
    async def write(run, task: Task) -> Draft | Note:
        return Note() if Verdict.pending(run) else Draft(text="a")

    outcome = Agent(refined(write, lambda *_: write.on(Note).to(gave_up))).run(Task())
    assert outcome.path == ["write", "write.check", "write", "gave_up"]


def test_nothing_needs_an_annotation_and_a_plain_check_runs_in_a_thread():
    threads = set()

    @state
    async def write(run, task):
        threads.add(threading.get_ident())
        if task.text == "fail":
            raise DOWN
        return Ok(n=run.attempt)

    def check(run, result):
        return Verdict(ok=result.n == 2 and threading.get_ident() not in threads)

    machine = refined(write, check=check, escalate=gave_up)
    assert machine.check(strict=True).ok
    assert Agent(machine).run(Task()).event == Ok(n=2)
    assert Agent(machine).run(Task(text="fail")).path == ["write", "gave_up"]


def test_nobody_outside_can_send_a_verdict():
    ask, rows = person()
    agent = Agent(refined(writer(ScriptedModel(default="a")), lambda *_: rows, degraded=None, escalate=ask))
    with pytest.raises(EventRefused):
        agent.send(agent.run(Task()).id, Verdict(ok=True))


def test_a_result_with_no_fields_or_a_better_score_is_not_the_same_result():
    class Edited(Event): ...

    scores = iter([1, 2, 3])
    for result, check in (
        (Edited(), lambda *_: Verdict(ok=False)),
        (Ok(), lambda *_: Verdict(ok=False, score=next(scores))),
    ):
        work = state(name="edit")(lambda run, event, result=result: result)
        assert len(verdicts(Agent(refined(work, check=check)).run(Task()))) == 3


def test_feedback_is_bounded_text_with_no_secret():
    long = Verdict(ok=False, feedback="start" + "x" * 10**7 + "\udce9end").feedback
    assert (len(long) <= 8_000, long[:5], long[-4:]) == (True, "start", "\ufffdend")
    assert Verdict(ok=False, feedback=long).feedback == long
    assert Verdict(ok=False, feedback=b"caf\xc3\xa9 \xff", score=math.nan) == Verdict(
        ok=False, feedback="café \ufffd"
    )

    def leaks(run, draft):
        return Verdict(ok=False, attempt=7, stopped="no_progress").model_copy(
            update={"feedback": "hunter2-key" + long}
        )

    machine = refined(writer(ScriptedModel("a", "b", "c")), check=leaks)
    found = verdicts(Agent(machine, deps={"key": SecretStr("hunter2-key")}).run(Task()))
    assert [(v.attempt, "hunter2" in v.feedback) for v in found] == [(1, False), (2, False), (3, False)]


@pytest.mark.parametrize("options", [{}, {"forever": True, "keep": 1}])
def test_each_turn_of_a_chat_begins_afresh(options):
    model, idle = ScriptedModel("a 5", "b 1", "c 1", "a 1", "d 2", "e 1", "f", "good"), State("idle")

    def rows(work, _):
        return [
            idle.on(Task).to(work),
            idle.on(Answer).to(work, again=True),
            idle.after(60).to(done),
        ]

    agent = Agent(refined(writer(model), rows, passed=idle, degraded=idle, machine=options))
    assert agent.run(Task(), id="r").event.text == "a 5"
    assert agent.send("r", Task(text="next")).event.text == "d 2"
    assert agent.send("r", Answer()).event.text == "good"
    assert said(model.requests[3]) == said(model.requests[6]) == [("user", "next")]


@pytest.mark.parametrize("again", [False, True])
def test_coming_back_within_a_turn_has_all_its_attempts_again(again):
    model = ScriptedModel("a", "b", "good", "a", "b", "good2")

    @state
    async def more(run, draft: Draft) -> Task:
        return Task()

    def rows(work, _):
        return more.on(Task).at_most(1, otherwise=done).to(work, again=again)

    machine = refined(writer(model), rows, passed=more, escalate=gave_up)
    outcome = Agent(machine).run(Task())
    assert (outcome.state, [v.attempt for v in verdicts(outcome)]) == ("done", [1, 2, 3, 1, 2, 3])
    assert said(model.requests[3]) == [("user", "task")]
    assert 6 <= machine.check().visits["write"] < 20


@virtual
async def test_a_monitor_refines_again_after_each_rest():
    model, idle = ScriptedModel(*"abc" * 3), State("idle")

    def rows(work, _):
        return idle.after(60).to(work, again=True)

    agent = Agent(
        refined(writer(model), rows, degraded=None, escalate=idle, machine={"forever": True, "keep": 1})
    )
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: agent.arun(Task()))
        await anyio.sleep(150)
        group.cancel_scope.cancel()
    assert [len(request.messages) for request in model.requests] == [1, 3, 3] * 3


def test_after_a_failure_a_person_can_have_the_attempt_made_again():
    model, ask = ScriptedModel("a 5", DOWN, "b 1", "c 1"), State("ask")
    agent = Agent(refined(writer(model), lambda work, _: ask.on(Answer).to(work, again=True), escalate=ask))
    outcome = agent.send(agent.run(Task()).id, Answer())
    assert (outcome.event.text, said(model.requests[2])[-1]) == ("a 5", told("a is wrong"))


def test_two_refinements_keep_their_attempts_apart():
    model = ScriptedModel("a", "good", "a", "b", "good2")

    @state
    async def polish(run, draft: Draft) -> Draft:
        return Draft(text=(await run.ask(model, draft.text)).text)

    second = refine(polish, check=marks, passed=done)
    outcome = Agent(refined(writer(model), lambda *_: second, passed=polish)).run(Task())
    assert [(v.state, v.attempt) for v in verdicts(outcome)][1:3] == [("write", 2), ("polish", 1)]
    assert (outcome.event.text, said(model.requests[2])) == ("good2", [("user", "good")])


def planned(model):
    @state
    async def plan(run, task: Task) -> Task:
        return Task(text=(await run.ask(model, task.text)).text)

    write = writer(model)
    return Group("job", plan, write), plan, write


def test_a_group_is_done_again_from_its_start():
    model = ScriptedModel("plan", "a", "plan2", "good")
    job, plan, write = planned(model)
    machine = refined(job, lambda *_: plan.on(Task).to(write), escalate=gave_up)
    assert machine.check(strict=True).ok
    assert Agent(machine).run(Task()).path == [*["plan", "write", "job.check"] * 2, "done"]
    assert [said(request)[:2] for request in model.requests[2:]] == [
        [("user", "task"), ("assistant", "plan")],
        [("user", "plan2"), ("assistant", "a")],
    ]


def test_a_group_whose_first_state_failed_or_that_a_person_ended_is_still_new_work():
    keys, wait = [], State("wait")

    @state
    async def first(run, task: Task) -> Ok:
        keys.append(run.key)
        raise DOWN

    rows = [first.on(Ok).to(wait), first.on(Failed).to(wait), wait.after(60).to(gave_up)]
    agent = Agent(refined(Group("job", first, wait), lambda *_: rows))
    agent.run(Task(), id="r")
    states = [agent.send("r", Draft(text=text)).state for text in "abc"]
    assert (states, len(set(keys))) == (["wait", "wait", "best_effort"], 3)


def test_refinements_nest():
    model = ScriptedModel("a", "good", "b", "good2")
    write = writer(model)

    @state
    async def wrap(run, draft: Draft) -> Note:
        return Note(text=draft.text)

    def whole(run, note: Note):
        return Verdict(ok=note.text == "good2", feedback="not yet")

    inner = refine(write, check=marks, attempts=2, passed=wrap, escalate=gave_up)
    machine = refined(Group("job", write, wrap), lambda *_: inner, check=whole, escalate=gave_up)
    assert Agent(machine).run(Task()).event == Note(text="good2")
    assert "> b is wrong\n\n> not yet" in model.requests[3].messages[-1].content
    assert (machine.check(strict=True).ok, machine.check().visits_per_turn["write"]) == (True, 6)


@virtual
@pytest.mark.parametrize("begins_with_work", [True, False])
async def test_the_retry_of_a_group_round_it_repeats_no_call(begins_with_work):
    model, keys = ScriptedModel("a", "b", "good"), []
    _, plan, write = planned(ScriptedModel("task"))
    write = writer(model)

    @state
    async def publish(run, draft: Draft) -> Ok:
        keys.append(run.key)
        if len(keys) == 1:
            raise DOWN
        return Ok()

    job = Group("job", *[plan] * (not begins_with_work), write, publish)
    rows = [refine(write, check=marks, passed=publish), publish.on(Ok).to(done), recover(job, retry=Retry())]
    machine = Machine("m", rows, [plan.on(Task).to(write)] * (not begins_with_work), initial=job)
    outcome = await Agent(machine).arun(Task())
    assert (outcome.state, len(model.requests), keys[0], verdicts(outcome)[-1].attempt) == (
        "done",
        3,
        keys[1],
        3,
    )


@virtual
async def test_the_timer_of_a_group_round_the_work_covers_its_check():
    async def slow(run, draft):
        await anyio.sleep(100)

    write = writer(ScriptedModel("a"))
    machine = refined(write, lambda *_: Group("job", write).after(10).to(gave_up), check=slow)
    assert (await Agent(machine).arun(Task())).state == "gave_up"


def each_of(model, over):
    write = writer(model)
    return Each("parts", Machine("part", write.on(Draft).to(done), initial=write), over=over)


def all_good(run, joined: Joined):
    return Verdict(ok=all(draft.text == "good" for draft in joined.results(Draft)), feedback="not yet")


@pytest.mark.anyio
async def test_the_children_of_an_each_are_told_their_own_last_answers():
    model = ScriptedModel(
        default=lambda request: "good" if request.messages[1:] else request.messages[0].content * 2
    )
    parts = each_of(model, lambda log, task: [Task(text=c) for c in ("yz" if log.count(Verdict) else "xy")])
    outcome = await Agent(refined(parts, check=all_good)).arun(Task())
    y, z = sorted(map(said, model.requests[2:]))
    assert (outcome.state, y[:2], len(z)) == ("done", [("user", "y"), ("assistant", "yy")], 2)
    assert "the work that it was part of" in y[2][1]
    assert "> not yet" in z[1][1]


def test_children_that_end_as_before_are_the_same_result():
    outcome = Agent(refined(each_of(ScriptedModel(default="a"), None), check=all_good)).run(Task())
    assert (outcome.state, verdicts(outcome)[-1].stopped) == ("best_effort", "same_result")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"work": marks}, "needs a state"),
        ({"work": State("idle")}, "has no work to refine"),
        ({"check": writer(None)}, "Take @state off"),
        ({"check": lambda draft: 1}, r"function of \(run, result\)"),
        ({"passed": None}, "passed=None"),
        ({"degraded": "x"}, "needs a state"),
        ({"attempts": 0}, "whole number from 1"),
        ({"patience": 1.5}, "or None"),
    ],
)
def test_a_bad_argument_says_what_to_do(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refine(**{"work": writer(None), "check": marks, "passed": best_effort, **options})


def test_a_user_can_write_the_row_that_sends_work_back():
    write = writer(ScriptedModel(default="a"))

    @state
    async def review(run, draft: Draft) -> Note:
        return Note()

    back = review.on(Note).at_most(2, per="target", otherwise=gave_up)
    machine = Machine("m", write.on(Draft).to(review), back.to(write, again=True), initial=write)
    assert Agent(machine).run(Task()).path.count("write") == machine.check().visits["write"] == 3
    with pytest.raises(DefinitionError, match="again=True"):
        Machine("m", write.on(Draft).to(review), back.to(write), initial=write)


def test_a_group_that_loops_through_its_first_state_is_sent_back_with_its_first_input():
    given = []

    @state
    async def think(run, event: Task | Note) -> Note | Draft:
        given.append(event)
        return Note() if isinstance(event, Task) else Draft(text="good" if given[2:] else "a")

    outcome = Agent(refined(Group("job", think), lambda *_: think.on(Note).to(think))).run(Task())
    assert (outcome.state, given) == ("done", [Task(), Note()] * 2)


def test_a_state_that_other_rows_also_lead_to_does_not_degrade_a_run_that_passed():
    @state
    async def publish(run, draft: Draft) -> Ok:
        return Ok()

    for reply, degraded in ("good", False), ("a", True):
        work = writer(ScriptedModel(default=reply))
        machine = refined(work, lambda *_: publish.on(Ok).to(done), passed=publish, degraded=done)
        assert Agent(machine).run(Task()).degraded == degraded


def test_a_result_that_verify_finds_is_checked_and_the_next_attempt_is_new_work():
    keys = []

    @state
    async def write(run, task: Task) -> Draft:
        keys.append(run.key)
        raise Failure("unknown", "no reply")

    def found(run, failure):
        return Draft(text="good" if keys[1:] else "a")

    machine = refined(write, lambda *_: recover(write, verify=found, escalate=gave_up), escalate=gave_up)
    assert Agent(machine).run(Task()).path == [*["write", "write.verify", "write.check"] * 2, "done"]
    assert (len(set(keys)), machine.check(strict=True).ok) == (2, True)
