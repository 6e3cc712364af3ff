"""The scheduler alone: no loop, no store and no clock."""

import dataclasses

import pytest

from stateward.engine import Cancelled, Each, Failed, Final, Limits, Machine, Started, State, state
from stateward.engine.core.inbox import Inbox, Input
from stateward.engine.core.interpreter import Interpreter
from stateward.engine.core.joins import ChildrenStarted
from stateward.engine.core.phases import Phase
from stateward.engine.core.records import Sender
from stateward.engine.core.run_state import RunState
from stateward.engine.core.scheduler import Scheduler, phase_on_load
from stateward.engine.temporal.wire import Progress
from tests.support.families import items, joining
from tests.support.kit import Answer, Note, Ok, asking, done, single


async def work(run, event):
    raise AssertionError("the scheduler runs nothing itself")


def with_a_hook():
    busy = state(name="busy")(work)
    busy.on_enter(work)
    return Machine("m", busy.on(Ok).to(done), busy.on(Note).to(done), initial=busy)


@dataclasses.dataclass
class Timer:
    expired: bool = False

    def restart(self):
        self.expired = False

    def add_backoff(self, seconds):
        pass


class Answers(Inbox):
    def __init__(self):
        super().__init__("r", set())
        self.refused = []

    def resolve(self, item, refusal):
        super().resolve(item, refusal)
        self.refused += [item.event] if refusal else []


class Run:
    """A backend that does nothing but ask."""

    def __init__(self, machine, stored="ready"):
        self.interpreter = Interpreter(machine, RunState(machine._table, "r"), Limits(), None)
        self.interpreter.start(Started(), 0, Sender())
        self.inbox, self.timer = Answers(), Timer()
        phase = phase_on_load(self.interpreter, stored, recheck_children=False)
        self.scheduler = Scheduler(
            self.interpreter, self.inbox, self.timer, "m", visit=1, phase=phase, woken=()
        )

    def next(self, now=0, stopping=False):
        while (action := self.scheduler.next_action(now, stopping)) == "continue":
            pass
        return action

    def send(self, event, key=None, retry_when_idle=False):
        self.inbox.waiting[Input(event, event.model_dump_json(), Sender(key=key))] = retry_when_idle

    def start_work(self):
        assert self.next() == "run activity"
        self.scheduler.work_started()

    @property
    def journal(self):
        return [(record.kind, record.type) for record, _ in self.interpreter.unsaved[1:]]


def test_a_visit_runs_its_hooks_and_then_its_activity():
    run = Run(with_a_hook())
    assert (run.next(), run.scheduler.stored_phase) == ("run hooks", "ready")
    run.scheduler.hooks_done([], 0)
    run.start_work()
    assert run.scheduler.stored_phase == "busy"
    run.scheduler.work_done(Ok(), 0)
    assert (run.next(), run.scheduler.stored_phase) == ("finish", "settled")
    assert run.journal == [("move", "Ok")]


def test_a_step_that_the_table_does_not_list_is_an_error():
    run = Run(with_a_hook())
    with pytest.raises(RuntimeError, match="no move for 'work started' in the phase 'entering'"):
        run.scheduler.work_started()


@pytest.mark.parametrize(
    ("repeatable", "action", "record"),
    [(True, "run activity", ("note", "Resumed")), (False, "finish", ("end", "Failed"))],
)
def test_work_that_may_have_begun_is_run_again_only_if_it_is_repeatable(repeatable, action, record):
    crashed, unreported = (Run(single(work, repeatable=repeatable), stored) for stored in ("busy", "ready"))
    unreported.start_work()
    for run in (crashed, unreported):
        assert (run.next(), run.journal) == (action, [record])


def test_work_that_never_began_is_no_crash():
    run = Run(single(work))
    run.start_work()
    run.scheduler.work_stopped(had_begun=False)
    assert (run.next(), run.journal) == ("run activity", [])


def test_only_a_cancellation_overtakes_hooks():
    run = Run(with_a_hook())
    assert run.next() == "run hooks"
    run.send(Note())
    assert not run.scheduler.interject(0)
    run.send(Cancelled())
    assert run.scheduler.interject(0)
    assert (run.next(), run.journal, run.inbox.refused) == ("finish", [("end", "Cancelled")], [Note()])


def test_an_event_that_moves_the_run_makes_the_result_of_its_activity_late():
    run = Run(single(work, lambda s: s.on(Note).to(Final("noted"))))
    run.start_work()
    run.send(Note())
    assert run.scheduler.interject(0)
    run.scheduler.work_done(Ok(), 0)
    assert (run.next(), run.journal) == ("finish", [("move", "Note"), ("late", "Ok")])


@pytest.mark.parametrize(
    ("now", "journal"),
    [
        (9, [("move", "Answer")]),
        (10, [("move", "Answer"), ("late", "Timeout")]),
        (11, [("move", "Timeout"), ("late", "Answer")]),
    ],
)
def test_an_event_wins_a_tie_with_a_timer(now, journal):
    run = Run(asking(lambda ask: ask.after(10).to(Final("expired"))))
    assert run.next() == "suspend"
    run.send(Answer())
    assert (run.next(now), run.journal) == ("finish", journal)


def test_a_repeated_key_is_taken_once():
    run = Run(asking(lambda ask: ask.on(Note).stay()))
    for key in "aab":
        run.send(Note(), key)
    assert (run.next(), run.journal, run.inbox.refused) == ("suspend", [("stay", "Note")] * 2, [])


def test_an_event_may_wait_for_a_run_to_catch_up():
    first, ask = State("first"), State("ask")
    machine = Machine("m", first.after(5).to(ask), ask.on(Answer).to(done), initial=first)
    for now, refused in ((5, []), (4, [Answer()])):
        run = Run(machine)
        run.send(Answer(), retry_when_idle=True)
        run.next(now)
        assert run.inbox.refused == refused


def test_a_stopping_backend_begins_no_work_but_still_suspends():
    assert Run(single(work)).next(stopping=True) == "release"
    assert Run(asking()).next(stopping=True) == "suspend"


def test_no_work_begins_once_the_turn_is_out_of_time():
    run = Run(single(work))
    run.timer.expired = True
    assert (run.next(), run.interpreter.run_state.event.code) == ("finish", "seconds")


def test_a_deadlock_is_routed_once_and_then_ends_the_run():
    run = Run(single(work, lambda s: s.on(Note).stay(), lambda s: s.on(Failed).stay()))
    run.interpreter.run_state.node.takes = ()
    run.start_work()
    run.scheduler.work_done(Note(), 0)
    assert run.next() == "finish"
    assert run.journal == [("stay", "Note"), ("stay", "Failed"), ("end", "Failed")]


def suspended_on_children():
    run = Run(joining(asking(), over=items(2)))
    assert isinstance(run.interpreter.run_state.node.state, Each)
    run.start_work()
    run.interpreter.note(ChildrenStarted(inputs=(("Go", "{}", None),) * 2), 0)
    run.scheduler.children_suspended()
    assert run.next() == "suspend"
    return run


def test_a_join_runs_again_only_for_a_child_of_its_own():
    run = suspended_on_children()
    run.scheduler.wake("r/7.0")
    assert run.next() == "suspend"
    run.scheduler.wake("r/1.0")
    assert (run.next(), run.scheduler.take_woken()) == ("run activity", ("r/1.0",))


def test_a_cancelled_parent_cancels_its_children_before_it_finishes():
    run = suspended_on_children()
    run.send(Cancelled())
    assert (run.next(), run.scheduler.stored_phase) == ("cancel children", "ready")
    run.scheduler.children_cancelled()
    assert run.next() == "finish"


@pytest.mark.parametrize("phase", Phase)
def test_each_phase_survives_a_temporal_history(phase):
    job = {Phase.WORKING: "activity", Phase.ENDING: "dismiss"}.get(phase)
    assert Progress.of(1, phase, (), job).phase is phase
