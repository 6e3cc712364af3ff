"""A picture must not say what its table does not. These read Mermaid, which is written from the same scene as SVG."""

import pytest

from stateward.diagrams import to_markdown, to_mermaid
from stateward.diagrams.console.outline import outline
from stateward.engine import (
    Approve,
    Failed,
    Final,
    Group,
    Machine,
    Retry,
    State,
    Timeout,
    only_after,
    recover,
    state,
)
from stateward.engine.correction import Verdict, refine
from tests.diagrams.graphs import chain, graph, node, row, walk
from tests.diagrams.readers import markdown_tables, mermaid_boxes, mermaid_edges, texts
from tests.support.gallery import Done, assistant, get_order, refund, sign_in

RETRY = "retry \N{MULTIPLICATION SIGN}2"
DONE, FAILED = Final("done"), Final("failed", status="failed")


def work(name, **options):
    async def activity(run, event) -> Done:
        return Done()

    return state(name=name, **options)(activity)


def line_of(steps, *rows):
    onward = [one.on(Done).to(after) for one, after in zip(steps, [*steps[1:], DONE], strict=True)]
    return Machine("m", *rows, onward, initial=steps[0])


def labels_to(source, target):
    return [label for _, head, label in mermaid_edges(source) if head == target]


class Busy(Failed): ...


@pytest.mark.parametrize("fold", [None, True])
@pytest.mark.parametrize("label", ["Failed [busy]", "Busy"])
def test_a_folded_retry_has_its_number_if_another_row_is_tried_first(fold, label):
    first, *rest = steps = [work(f"s{number}") for number in range(10)]
    own = first.on(Busy) if label == "Busy" else first.on(Failed).when(lambda log, e: True, "busy")
    rows = own.to(rest[-1]), recover(first, retry=Retry())
    before, after = (line_of(steps, order).to_mermaid(fold_recovery=fold) for order in (rows, rows[::-1]))
    assert f"1. {label}" in labels_to(before, "s9") and label in labels_to(after, "s9")
    assert mermaid_boxes(before)["s0"] == ["on failure: 2. retry" if fold else f"2. {RETRY}"]
    assert mermaid_boxes(after)["s0"] == ["on failure: retry" if fold else RETRY]


@pytest.mark.parametrize("fold", [None, False, True])
@pytest.mark.parametrize(
    ("safe", "heading", "lines"),
    [(3, "not repeatable", [["repeatable"], []]), (12, "repeatable", [[], ["not repeatable"]])],
)
def test_a_picture_says_what_an_unmarked_box_means_and_folding_does_not_change_it(fold, safe, heading, lines):
    steps = [*(work(f"s{number}", repeatable=True) for number in range(safe)), work("pay")]
    source = line_of(steps).to_mermaid(fold_recovery=fold)
    assert f"unmarked work is {heading}" in source
    assert [mermaid_boxes(source)[name] for name in ("s0", "pay")] == lines


def test_a_repeatable_state_names_its_tools_that_are_not():
    machine = assistant(tools=[get_order, refund]).to_graph()
    assert "not repeatable: refund" in mermaid_boxes(to_mermaid(machine))["use_tools"]
    assert "not repeatable: refund" in mermaid_boxes(to_mermaid(machine, collapse=["turn"]))["turn"]
    [notes] = [notes for name, _, notes in markdown_tables(to_markdown(machine))[1] if name == "use_tools"]
    assert "not repeatable: refund" in notes
    first_release = graph("m", [node("s", repeatable=True, tools=["pay"])], [])
    assert "may not be repeatable: pay" in mermaid_boxes(to_mermaid(first_release))["s"]


def test_a_collapsed_box_names_the_work_in_it_that_is_not_repeatable():
    safe, rows = chain("safe", 12, repeatable=True)
    machine = graph("m", [*safe, node("box", "group", initial="pay"), node("pay", parent="box")], rows)
    assert "not repeatable: pay" in mermaid_boxes(to_mermaid(machine, collapse=["box"]))["box"]


def test_the_best_attempt_of_a_refine_has_its_own_arrow_and_says_degraded():
    def judge(run, done: Done) -> Verdict: ...

    draft = work("draft")
    machine = Machine("m", refine(draft, check=judge, passed=DONE, degraded=DONE), initial=draft)
    source = machine.to_mermaid()
    assert labels_to(source, "done") == ["1. Done [passed]", "2. Done [best] degraded"]
    assert '-.->|"2#46; Done [best]' in source and '-->|"1#46; Done [passed]' in source
    assert "degraded" in machine.to_mermaid(fold_recovery=True, legend=False)
    assert "degraded, recovery" in to_markdown(machine.to_graph())


def test_call_tool_lists_every_tool_that_it_can_run():
    ruled = assistant(tools=[get_order, sign_in], require=[only_after(get_order, Approve, each=True)])
    assert mermaid_boxes(ruled.to_mermaid())["call_tool"][:2] == ["tools: get_order", "if in doubt: sign_in"]
    assert "tools: get_order<br>if in doubt: sign_in" in to_markdown(ruled.to_graph())


def test_requirements_on_states_are_listed_apart_from_rules_on_tools():
    review, pay = State("review"), work("pay")
    rows = review.on(Approve).to(pay), pay.on(Done).to(DONE)
    machine = Machine("m", rows, initial=review, require=[only_after(pay, Approve)])
    assert markdown_tables(to_markdown(machine.to_graph()))[1] == [["pay", "entered only after Approve"]]
    for picture in (machine.to_mermaid(), machine.to_dot()):
        assert "entered only after Approve" in picture and "Rules on tools" not in picture
    assert "Requirements" not in assistant(tools=[refund]).to_mermaid()


def test_two_ways_into_one_retry_say_that_they_share_its_bound():
    pay = work("pay")
    machine = line_of([pay], recover(pay, retry=Retry(attempts=4), verify=lambda run, failure: None))
    ways = labels_to(machine.to_mermaid(), "pay.retry")
    assert [label.endswith("at most 3 times in all per input") for label in ways] == [True, True]
    assert to_markdown(machine.to_graph()).count("in all") == 2
    assert "in all" not in line_of([pay], recover(pay, retry=Retry())).to_mermaid()


WAIT, OTHER = State("wait"), State("other")
BOTH = Group("both", WAIT, OTHER)
TIMERS = {
    "a shorter one leaves": (True, [WAIT.after(10).to(DONE)]),
    "a shorter one starts the state again": (True, [WAIT.after(10).to(WAIT)]),
    "it leaves either way": (True, [WAIT.after(10).at_most(1, otherwise=DONE).to(WAIT)]),
    "the group's leaves": (True, [BOTH.after(10).to(DONE), WAIT.on(Approve).to(OTHER)]),
    "a longer one leaves": (False, [WAIT.after(30).to(DONE)]),
    "a shorter one stays": (False, [WAIT.after(10).stay()]),
    "a shorter one is bounded": (False, [WAIT.after(10).at_most(1).to(WAIT)]),
    "a shorter one has a guard": (False, [WAIT.after(10).when(lambda log, e: False).to(DONE)]),
    "another row may take the shorter one": (
        False,
        [WAIT.on(Timeout).when(lambda log, e: True).stay(), WAIT.after(10).to(DONE)],
    ),
}


@pytest.mark.parametrize(("is_dead", "rows"), TIMERS.values(), ids=TIMERS)
def test_a_timer_that_can_never_fire_says_so(is_dead, rows):
    machine = Machine("m", rows, WAIT.after(20).to(FAILED), initial=WAIT)
    assert ('-.->|"after 20 s<br>never fires"| s_failed' in machine.to_mermaid()) is is_dead
    assert ("`after 20 s` | `failed` | never fires" in to_markdown(machine.to_graph())) is is_dead
    report = machine.check(strict=True)
    assert (
        any("'after 20 s' of 'wait' can never be taken" in note.message for note in report.notes) is is_dead
    )
    assert all(fault.rule != "dead row" for fault in report.faults)


@pytest.mark.parametrize("has_run", [True, False])
def test_a_run_fades_child_machines_only_if_it_never_reached_them(has_run):
    fan = node("fan", "each", children=[graph("child", *chain("inner", 2))], join="all")
    machine = graph("m", [node("first"), fan], [row("first", "Go", "fan")])

    def paint(source):
        [name] = (line.split()[-1] for line in source.splitlines() if "class " in line and "inner_1" in line)
        return next(line.split()[-1] for line in source.splitlines() if f"classDef {name} " in line)

    run = to_mermaid(machine, trace=walk(machine, *["Go"] * has_run))
    assert (paint(run) == paint(to_mermaid(machine))) is has_run


def test_the_consoles_outline_has_no_marks_and_so_does_not_say_what_their_absence_means():
    first, *rest = (work(f"s{number}", repeatable=True) for number in range(11))
    shown = texts(outline(line_of([first, *rest, work("pay")]).to_graph())["svg"])
    assert "pay" in shown and not any("repeatable" in text for text in shown)
