"""Rules in pictures, and in a diff."""

import html
import json
from xml.etree import ElementTree

import pytest

from stateward import diagrams
from stateward.engine import (
    Agent,
    Approve,
    Machine,
    State,
    UserQueryReceived,
    at_most_once,
    followed_by,
    only_after,
    only_if,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.bank import Bank, one_customer
from tests.support.kit import Note, done, gave_up

bank = Bank()
sign_in, refund, cancel = bank.tools


def support(*rules, model=None):
    return assistant(model or ScriptedModel(), tools=bank.tools, require=rules)


def changes(old, new):
    return [
        str(change) for change in diagrams.diff(support(*old).to_graph(), support(*new).to_graph()).changes
    ]


@pytest.mark.slow
def test_every_format_lists_the_rules_as_text():
    machine = support(only_after([refund, cancel], sign_in), only_if(refund, lambda log, a: a["amount"] < 5))
    wanted = {"refund, cancel", "only after sign_in", "only if a['amount'] < 5"}
    for theme in ("light", "dark"):
        assert wanted <= set(ElementTree.fromstring(machine.to_svg(theme=theme)).itertext())
    assert all(text in html.unescape(machine.to_dot()) for text in wanted)
    assert "refund, cancel<br><b>only after sign_in</b>" in machine.to_mermaid()
    assert "| `refund`, `cancel` | only after sign_in |" in diagrams.to_markdown(machine.to_graph())


def test_a_machine_with_no_rule_on_a_tool_has_no_trace_of_them():
    ask = State("ask")
    plain, proved = (
        Machine("m", ask.on(Approve).to(done), initial=ask, require=rules)
        for rules in ([], at_most_once(ask))
    )
    assert proved.fingerprint == plain.fingerprint and "Rules on tools" not in proved.to_dot()
    assert "rules" not in support().to_graph()
    assert support(at_most_once(refund)).fingerprint != support().fingerprint


@pytest.mark.slow
def test_the_explorer_draws_the_rules_of_a_run_that_was_refused():
    machine = support(only_after(refund, sign_in), model=ScriptedModel(tool_call(refund), "No."))
    with Agent(machine) as agent:
        outcome = agent.run(UserQueryReceived(content="Pay"))
        assert "Rules on tools" in outcome.to_svg()
        assert json.loads(json.dumps(outcome.to_graph()))["rules"][0]["terms"] == ["sign_in"]
        assert outcome.to_html().startswith("<!")


@pytest.mark.parametrize(
    ("strict", "lax", "words"),
    [
        (
            only_after(refund, Approve, each=True),
            only_after(refund, Approve),
            "only after Approve, each time → only after Approve",
        ),
        (
            only_after(refund, sign_in),
            only_after(refund, [sign_in, Note]),
            "only after sign_in → only after sign_in or Note",
        ),
        (at_most_once(refund), at_most_once(refund, per="order"), "at most once → at most once per order"),
    ],
)
def test_a_diff_tells_weakened_from_tightened(strict, lax, words):
    assert changes([strict], [lax]) == [f"changed rule refund: weakened: {words}"]
    assert changes([lax], [strict]) == [
        f"changed rule refund: tightened: {' → '.join(words.split(' → ')[::-1])}"
    ]


def test_a_diff_goes_by_what_holds_each_tool():
    both, apart = (
        only_after([refund, cancel], sign_in),
        [only_after(each, sign_in) for each in (cancel, refund)],
    )
    assert changes([both], apart) == []
    assert changes([both], apart[:1]) == ["removed rule refund: only after sign_in"]
    assert changes([], [both]) == ["added rule refund, cancel: only after sign_in"]
    assert changes([at_most_once([refund, cancel])], [at_most_once(refund), at_most_once(cancel)]) == [
        "changed rule refund, cancel: weakened: at most once, shared by refund, cancel → at most once"
    ]
    assert changes([only_if(refund, one_customer)], []) == ["removed rule refund: only if one_customer"]


def test_a_diff_shows_a_change_within_a_guard():
    def under(limit):
        def small(log, arguments):
            return arguments["amount"] < limit

        return [only_if(refund, small)]

    assert changes(under(100), under(900)) == ["changed machine assistant: guard small, limit: 100 → 900"]


def test_a_diff_shows_what_became_of_a_rule_on_a_state():
    ask, pay = State("ask"), State("pay")

    def graph(*rules):
        rows = [ask.on(Approve).to(pay), pay.on(Note).to(done), pay.after(1).to(gave_up)]
        return Machine("m", rows, initial=ask, require=rules).to_graph()

    old = graph(only_after(pay, Approve, each=True), followed_by(pay, done), at_most_once(pay))
    change = diagrams.diff(old, graph(only_after(pay, Approve), followed_by(pay, done, gave_up)))
    assert str(change).splitlines() == [
        "changed machine m: require: removed 'pay' is entered at most once",
        "changed rule pay: weakened: entered only after Approve, each time → entered only after Approve",
        "changed rule pay: weakened: always followed by 'done' → always followed by 'done' or 'gave_up'",
    ]
    assert (change.summary, "weakened" in change.render("svg").decode()) == (
        "1 machine changed, 2 rules changed",
        True,
    )
