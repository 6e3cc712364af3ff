"""What the check says of tools."""

import json

import pytest

from stateward.engine import Approve, Each, Joined, Machine, at_most_once, only_after, only_if, state, tool
from stateward.engine.testing import ScriptedModel
from stateward.machines import assistant
from tests.support.bank import Bank, Teller, one_customer
from tests.support.kit import Note, Ok, done

bank = Bank()
sign_in, refund, cancel = bank.tools


def check(*rules, tools=bank.tools, **options):
    return assistant(ScriptedModel(), tools=tools, require=rules).check(**options)


def test_the_rule_that_is_suggested_names_every_tool_that_lacks_it():
    tools = [tool(lambda: None, name=name, approval=True) for name in ("pay", "send")]
    assert "require only_after([pay, send], Approve, each=True)" in str(check(tools=tools))


def test_each_tool_is_listed_with_what_holds_it():
    @tool(approval=lambda args: args.amount > 100)
    def pay(amount: int) -> None: ...

    @tool(repeatable=True)
    def look() -> None: ...

    rules = only_after(refund, sign_in), only_if(sign_in, one_customer), at_most_once(refund, per="order")
    report = check(*rules, tools=[*bank.tools, pay, look], strict=True)
    assert str(report).splitlines()[-8:] == [
        "- proved: in 'approval', 'call_tool' is entered at most once",
        "- enforced: sign_in is called only if one_customer",
        "- enforced: refund is called only after sign_in; at most once per order in one chat",
        "- rules on tools see one chat: what another chat has done does not count",
        "- asked when a model calls it: pay needs approval if args.amount > 100",
        "- your own run.call of pay asks nobody: it is denied if approval= gives an Approver, "
        "and made otherwise. To hold every call, require only_after(pay, Approve, each=True)",
        "- no rule or approval, and repeatable: look",
        "- no rule or approval, and not repeatable: cancel",
    ]
    data = json.loads(json.dumps(report.to_dict()))
    assert (data["ok"], data["unguarded"], data["tools"]["cancel"]) == (True, ["cancel"], [])
    assert data["enforced"][0] == "refund is called only after sign_in"


def test_no_approval_is_claimed_when_no_tool_needs_one():
    assert (check().proved, check(only_after(refund, sign_in)).proved) == ((), ())
    assert "only after Approve" in str(check(only_after(refund, Approve)).proved)


def test_an_approval_holds_no_tool_that_only_code_calls():
    @tool(approval=True)
    def pay() -> None: ...

    work = state(name="work", tools=[pay])(lambda run, event: Ok())
    assert Machine("m", work.on(Ok).to(done), initial=work).check().unguarded == ("pay",)


def test_a_childs_rule_holds_the_tool_only_there():
    inner = state(name="inner", tools=[refund])(lambda run, event: Ok())
    each = Each("each", Machine("child", inner.on(Ok).to(done), initial=inner, require=at_most_once(refund)))
    outer = state(name="outer", tools=[refund])(lambda run, event: Ok())
    report = Machine("m", outer.on(Ok).to(each), each.on(Joined).to(done), initial=outer).check()
    assert (report.tools, report.unguarded) == (
        {"refund": (), "child/refund": ("at most once in one run of child",)},
        ("refund",),
    )


@pytest.mark.parametrize(
    ("rules", "stuck"),
    [
        ([only_after(refund, sign_in), only_after(cancel, refund)], []),
        ([only_after(refund, refund)], ["refund"]),
        (
            [only_after([refund, cancel], sign_in), only_after(sign_in, refund)],
            ["sign_in", "refund", "cancel"],
        ),
        ([only_after(refund, [cancel, sign_in]), only_after(cancel, refund)], []),
        ([only_after(refund, [refund, Note])], []),
        ([only_after(refund, cancel), at_most_once([refund, cancel])], ["refund"]),
        ([only_after(refund, cancel), at_most_once([refund, cancel], per="order")], []),
    ],
)
def test_a_tool_that_no_order_of_calls_reaches_is_a_fault(rules, stuck):
    found = [(fault.rule, fault.message.split()[0], fault.path[-1]) for fault in check(*rules).faults]
    assert found == [("unreachable tool", name, "use_tools") for name in stuck]


def test_a_prerequisite_that_the_model_is_not_given_is_a_warning():
    [warning] = check(only_after(refund, sign_in), tools=[refund]).warnings
    assert (
        warning.message == "refund is called only after sign_in, and no state has sign_in. Add it to tools=."
    )
    assert check(only_after(refund, sign_in), tools=lambda run: []).warnings == ()


def test_a_machine_whose_code_calls_its_tools_needs_only_a_row_for_an_approval():
    def unreachable(*rules, **options):
        report = Teller().machine(*rules, **options).check(strict=True)
        return [fault.message for fault in report.faults if fault.rule == "unreachable tool"]

    assert (
        unreachable(only_after(refund, sign_in))
        == unreachable(only_after(refund, Approve), takes=[Approve])
        == []
    )
    assert "no state takes that" in unreachable(only_after(refund, Approve))[0]
