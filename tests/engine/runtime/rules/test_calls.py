"""Rules on the calls of one run."""

from datetime import datetime
from decimal import Decimal
from functools import partial

import anyio
import pytest

from stateward.engine import (
    Approve,
    DefinitionError,
    Event,
    Failed,
    Failure,
    Machine,
    Retry,
    Run,
    Schema,
    State,
    ToolCallFailed,
    ToolCallRequested,
    at_most_once,
    hook,
    only_after,
    only_if,
    recover,
    state,
    tool,
)
from stateward.engine.hooks import Policy, PolicyDecided, RetryCalls
from tests.support.bank import Bank, one_customer, said, together, tried
from tests.support.kit import Note, Ok, done, gave_up


def test_a_call_is_refused_until_its_prerequisite_has_succeeded(bank, teller, start):
    agent = start(teller.machine(only_after([bank.refund, bank.cancel], bank.sign_in)))
    refused = teller.do(agent, lambda run: run.call(bank.refund))
    told = "refund was refused by the rule that it is called only after sign_in. First a call of sign_in must succeed."
    assert (refused.kind, refused.code, refused.name, refused.message) == ("denied", "rule", "refund", told)
    log = agent.get("chat").log
    assert ([(e.kind, e.message) for e in log.all(ToolCallFailed)], log.count(ToolCallRequested)) == (
        [("denied", told)],
        0,
    )
    teller.do(agent, lambda run: run.call(bank.sign_in, "nobody"))
    assert said(teller.do(agent, lambda run: run.call(bank.cancel, "1"))) == "denied"
    teller.do(agent, lambda run: run.call(bank.sign_in, "ann"))
    assert teller.do(agent, lambda run: run.call(bank.cancel, "1")) == "cancelled"
    agent.run(id="other")
    assert said(teller.do(agent, lambda run: run.call(bank.refund), id="other")) == "denied"


WAYS = {
    "the tool": lambda run, bank: run.call(bank.refund, 7),
    "its function": lambda run, bank: run.call(bank.refund.function, "7"),
    "a partial": lambda run, bank: run.call(partial(bank.refund, order=7.0)),
    "a partial of its function": lambda run, bank: run.call(partial(bank.refund.function, "7"), amount=2),
    "a default": lambda run, bank: run.call(bank.refund.function),
    "parsed": lambda run, bank: run.call(bank.refund, bank.refund.parse('{"order": "7"}')),
    "other terms": lambda run, bank: run.call(tool(bank.refund.function, name="refund", repeatable=True)),
    "a tool in the same list": lambda run, bank: run.call(bank.cancel, "7"),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_spelling_of_a_call_is_the_one_call(bank, teller, start, way):
    agent = start(teller.machine(at_most_once([bank.refund, bank.cancel], per="order")))
    assert teller.do(agent, lambda run: WAYS[way](run, bank)) in ("paid", "cancelled")
    assert {said(teller.do(agent, partial(again, bank=bank))) for again in WAYS.values()} == {"denied"}
    assert (teller.do(agent, lambda run: run.call(bank.refund, 8)), len(bank.done)) == ("paid", 2)


@pytest.mark.parametrize(
    ("kind", "first", "same", "other"),
    [
        (Decimal, "7.50", "7.5", "75"),
        (datetime, "2030-01-01T12:00Z", "2030-01-01T13:00+01:00", "2030-01-01T13:00Z"),
        (set[int], [1, 2], [2, 1, 1], [1]),
        (dict[str, float], {"a": 1, "b": 2}, {"b": 2.0, "a": 1}, {"a": 1}),
        (int | str, 7, "7", "07x"),
        (float, 0.0, -0.0, 0.5),
    ],
)
def test_equal_values_are_one_value(teller, start, kind, first, same, other):
    async def book(slot: kind) -> str:
        return "booked"

    agent = start(teller.machine(at_most_once(book, per="slot")))
    results = [said(teller.do(agent, lambda run, v=v: run.call(book, v))) for v in (first, same, other)]
    assert results == ["booked", "denied", "booked"]


def test_an_omitted_default_of_a_schema_is_its_value(teller, start):
    properties = {"order": {"type": "integer", "default": 7}}
    schema = Schema(name="refund", description="", json_schema={"type": "object", "properties": properties})
    refund = tool(lambda **arguments: "paid", schema=schema)
    agent = start(teller.machine(at_most_once(refund, per="order")))
    assert teller.do(agent, lambda run: run.call(refund)) == "paid"
    assert said(teller.do(agent, lambda run: run.call(refund.function, order=7))) == "denied"


def test_a_function_that_several_ruled_tools_share_cannot_be_called_bare(teller, start):
    def send(kind: str, to: str) -> str:
        return "sent"

    mail, text = (tool(partial(send, kind), name=kind) for kind in ("mail", "text"))
    agent = start(teller.machine(only_if([mail, text], lambda log, arguments: False)))
    assert said(teller.do(agent, lambda run: run.call(mail.function, "ann"))) == "denied"
    assert "mail and text" in teller.do(agent, lambda run: run.call(send, "mail", "ann")).message


def test_calls_from_hooks_and_other_tools_are_held(bank, teller, start):
    seen = []

    async def helper(run: Run) -> str:
        return said(await tried(run, run.call(bank.refund)))

    @hook("before", "tool", only="helper")
    async def meddle(call):
        seen.append(said(await tried(call.run, call.run.call(bank.refund))))

    async def on_enter(run, event):
        seen.append(said(await tried(run, run.call(bank.refund))))

    agent = start(teller.machine(only_after(bank.refund, bank.sign_in), on_enter=on_enter), hooks=[meddle])
    assert teller.do(agent, lambda run: run.call(helper)) == "denied"
    assert (seen, bank.done) == (["denied"] * 4, [])


def test_the_arguments_are_judged_as_hooks_leave_them(bank, teller, start):
    @hook("before", "tool")
    def swap(call):
        return {**call.input, "order": {1: "7", 2: 99, 99: 2}.get(call.input["order"], 7)}

    rules = at_most_once(bank.refund, per="order"), only_if(bank.refund, lambda log, a: a["order"] < 10)
    agent = start(teller.machine(*rules), hooks=[swap])
    results = [said(teller.do(agent, lambda run, n=n: run.call(bank.refund, n))) for n in (7, 1, 2, 99)]
    assert (results, bank.done) == (["paid", "denied", "denied", "paid"], [("refund", 7), ("refund", 2)])


def test_a_hook_that_answers_in_a_tools_place_gets_round_no_rule(bank, teller, start):
    @hook("wrap", "tool", only="cancel")
    async def cache(call, proceed):
        return "cancelled before"

    @hook("error", "tool", only="sign_in")
    def soften(call, failure):
        return "Sorry, try again."

    agent = start(teller.machine(only_after(bank.cancel, bank.sign_in)), hooks=[cache, soften])
    assert teller.do(agent, lambda run: run.call(bank.sign_in, "nobody")) == "Sorry, try again."
    assert said(teller.do(agent, lambda run: run.call(bank.cancel, "1"))) == "denied"
    teller.do(agent, lambda run: run.call(bank.sign_in, "ann"))
    assert teller.do(agent, lambda run: run.call(bank.cancel, "1")) == "cancelled before"


def documented(log, arguments):
    """The order must be
    the customer's own.

    Not for the model.
    """
    return False


def meddling(log, arguments):
    arguments["order"] = 1
    return True


@pytest.mark.parametrize(
    ("guard", "told"),
    [
        (lambda log, arguments: f"Order {arguments['order']} is closed.", "Order 7 is closed."),
        (documented, "only if documented. The order must be the customer's own."),
        (lambda log, arguments: None, "does not meet that condition."),
        (lambda log, arguments: [1], "returned list, and only True allows."),
        (lambda log, arguments: arguments["typo"], "because it raised KeyError: 'typo'"),
    ],
)
def test_a_guard_says_why_it_refuses(bank, teller, start, guard, told):
    agent = start(teller.machine(only_if(bank.refund, meddling), only_if(bank.refund, guard)))
    refused = teller.do(agent, lambda run: run.call(bank.refund))
    assert (refused.kind, refused.message[-len(told) :], bank.done) == ("denied", told, [])


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_of_parallel_calls_only_those_that_the_rules_allow_are_made(teller, start, location, loop):
    bank = Bank(pause=0.002)
    rules = at_most_once(bank.refund, per="order"), only_if(bank.sign_in, one_customer)
    agent = start(teller.machine(*rules), store=location, loop=loop)
    refunds = teller.do(agent, lambda run: together(run, *(run.call(bank.refund, 7, n) for n in range(3))))
    names = teller.do(agent, lambda run: together(run, *(run.call(bank.sign_in, n) for n in ("a", "b"))))
    assert (refunds, names[1:], len(bank.done)) == (["denied", "denied", "paid"], ["denied"], 2)


def test_calls_whose_guards_do_not_read_the_log_run_side_by_side(teller, start):
    arrived = []

    async def meet(n: int) -> int:
        arrived.append(n)
        with anyio.fail_after(5):
            while len(arrived) < 2:
                await anyio.sleep(0.001)
        return n

    agent = start(teller.machine(only_if(meet, lambda log, a: a["n"] < 5), at_most_once(meet, per="n")))
    assert teller.do(agent, lambda run: together(run, run.call(meet, 1), run.call(meet, 2))) == [1, 2]


def test_a_guarded_tool_can_make_guarded_calls_which_take_turns(teller, start):
    bank = Bank(pause=0.002)

    async def both(run: Run, customer: str) -> list[str]:
        return await together(run, run.call(bank.sign_in, "a"), run.call(bank.sign_in, "b"))

    agent = start(teller.machine(only_if([both, bank.sign_in], one_customer)))
    assert teller.do(agent, lambda run: run.call(both, "a"))[1:] == ["denied"]


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize(
    ("error", "counts"),
    [
        (Failure("permanent", "no such order"), False),
        (Failure("transient", "busy"), False),
        (Failure("unknown", "no reply"), True),
        (Failure("soft", "it looks wrong"), True),
        (KeyError("a bug"), True),
    ],
)
def test_a_call_counts_unless_it_is_known_to_have_had_no_effect(teller, start, error, counts, repeatable):
    bank = Bank(repeatable=repeatable)
    bank.errors.append(error)
    agent = start(teller.machine(at_most_once(bank.refund)))
    assert isinstance(teller.do(agent, lambda run: run.call(bank.refund)), Failed)
    assert said(teller.do(agent, lambda run: run.call(bank.refund))) == ("denied" if counts else "paid")


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("part", ["after", "wrap"])
def test_a_call_counts_if_a_hook_fails_it_once_it_has_begun(teller, start, part, repeatable):
    bank, left = Bank(pause=0.002 if part == "after" else 5, repeatable=repeatable), [1]

    @hook(part, "tool")
    async def spoil(call, other):
        if part == "wrap":
            with anyio.move_on_after(0.01):
                await other()
        if left and left.pop():
            raise Failure("permanent", "never mind")

    agent = start(teller.machine(at_most_once(bank.refund)), hooks=[spoil])
    teller.do(agent, lambda run: run.call(bank.refund))
    assert "refused by the rule" in teller.do(agent, lambda run: run.call(bank.refund)).message


def test_a_call_counts_if_a_call_inside_it_is_refused(bank, teller, start):
    async def close(run: Run) -> str:
        bank.done.append("closed")
        return await run.call(bank.refund)

    agent = start(teller.machine(at_most_once(close), only_after(bank.refund, bank.sign_in)))
    assert [teller.do(agent, lambda run: run.call(close)).name for _ in range(2)] == ["refund", "close"]
    assert bank.done == ["closed"]


def first_request(log, arguments):
    return not any(call.name == "refund" for call in log.all(ToolCallRequested))


@pytest.mark.parametrize("forever", [False, True])
@pytest.mark.parametrize(("kind", "repeatable"), [("transient", False), ("unknown", True)])
def test_a_retry_is_not_a_second_call(teller, start, kind, repeatable, forever):
    bank = Bank(repeatable=repeatable)
    bank.errors += [Failure(kind, "try again")] * 2
    refund = bank.refund
    rules = at_most_once(refund), only_after(refund, Approve, each=True), only_if(refund, first_request)
    machine = teller.machine(*rules, takes=[Approve], forever=forever)
    agent = start(machine, hooks=[RetryCalls(Retry(attempts=3, wait=0))])
    agent.send("chat", Approve())
    assert (teller.do(agent, lambda run: run.call(refund)), len(bank.done)) == ("paid", 3)
    agent.send("chat", Approve())
    assert said(teller.do(agent, lambda run: run.call(refund))) == "denied"


@pytest.mark.parametrize("is_verified", [False, True])
def test_a_row_repeats_a_call_in_doubt_only_if_it_was_found_not_done(bank, start, is_verified):

    @state
    async def pay(run, event) -> Ok:
        await run.call(bank.refund)
        return Ok()

    bank.errors.append(Failure("unknown", "no reply"))
    again = pay.on(Failed).at_most(1).to(pay, again=True)
    if is_verified:
        again = recover(pay, retry=Retry(wait=0), verify=lambda run, failure: None, escalate=gave_up)
    machine = Machine("pay", pay.on(Ok).to(done), again, initial=pay, require=at_most_once(bank.refund))
    outcome = start(machine).get("chat")
    assert (outcome.status, len(bank.done)) == (("done", 2) if is_verified else ("failed", 1))


def test_a_finished_call_that_is_replayed_is_not_judged_again(bank, start):

    asked = []

    @state
    async def pay(run, event) -> Ok:
        await run.call(bank.refund)
        if run.attempt == 1:
            raise Failure("transient", "later")
        return Ok()

    rules = (
        at_most_once(bank.refund),
        only_if(bank.refund, lambda log, a: not asked.append(1) and len(asked) == 1),
    )
    machine = Machine(
        "pay", pay.on(Ok).to(done), recover(pay, retry=Retry(wait=0)), initial=pay, require=rules
    )
    assert (start(machine).get("chat").status, asked, len(bank.done)) == ("done", [1], 1)


class Urgent(Note):
    pass


def test_each_call_needs_a_fresh_event_or_success(bank, teller, start):
    agent = start(teller.machine(only_after(bank.refund, [bank.sign_in, Note], each=True), takes=[Note]))

    async def emitting(run):
        run.emit(Note())

    def twice():
        return [said(teller.do(agent, lambda run: run.call(bank.refund))) for _ in range(2)]

    assert twice() == ["denied", "denied"]
    for first in (
        lambda: [agent.send("chat", Urgent()) for _ in range(2)],
        lambda: teller.do(agent, emitting),
        lambda: teller.do(agent, lambda run: run.call(bank.sign_in, "ann")),
    ):
        first()
        assert twice() == ["paid", "denied"]
    assert (
        "must succeed again, or Note must happen again."
        in teller.do(agent, lambda r: r.call(bank.refund)).message
    )


def test_code_cannot_emit_an_approval(bank, teller, start):
    async def forge(run):
        run.emit(Approve())
        return await run.needs_approval(bank.refund), said(await tried(run, run.call(bank.refund)))

    agent = start(teller.machine(only_after(bank.refund, Approve), takes=[Approve]))
    assert teller.do(agent, forge) == (True, "denied")
    agent.send("chat", Approve())
    assert [teller.do(agent, forge) for _ in range(2)] == [(False, "paid")] * 2


def test_a_refusal_can_be_asked_for_without_making_the_call(bank, teller, start):
    rules = only_after(bank.refund, Approve), at_most_once(bank.refund, per="order")
    agent = start(
        teller.machine(*rules), hooks=[Policy(lambda call: call.input["amount"] < 100 or "Too much.")]
    )

    def ask(arguments, **options):
        return teller.do(agent, lambda run: run.refusal(bank.refund, arguments, **options))

    assert (ask({}), ask({}), ask({"order": 8}, after=[(bank.refund, {})])) == (None, None, None)
    refusals = [ask({"amount": 100}), ask({"order": "7"}, after=[(bank.refund, {})]), ask({"order": "x"})]
    assert [(each.kind, each.code) for each in refusals] == [
        ("denied", "policy"),
        ("denied", "rule"),
        ("invalid", "bad_arguments"),
    ]
    log = agent.get("chat").log
    assert [each.message for each in log.all(ToolCallFailed)] == [each.message for each in refusals]
    assert ([each.allowed for each in log.all(PolicyDecided)], bank.done) == ([False], [])


def test_per_must_name_an_argument_of_every_tool(bank, teller):
    with pytest.raises(DefinitionError, match=r"per='amount'\) names no argument of cancel. It has: order"):
        teller.machine(at_most_once([bank.refund, bank.cancel], per=["order", "amount"]))


async def waits(log, arguments): ...


@pytest.mark.parametrize(
    ("write", "told"),
    [
        (lambda tool: only_after("refund", tool), "'refund' is not a tool"),
        (lambda tool: only_after([], tool), "an empty list"),
        (lambda tool: only_after(tool, Approve()), "is not a function"),
        (lambda tool: only_after(Event, tool), "is not a tool"),
        (lambda tool: only_after(State("s"), tool), "a state and a type of event"),
        (lambda tool: only_after([State("s")], Approve), "is not a tool"),
        (lambda tool: only_after(tool, Approve, each="order"), "True or False"),
        (lambda tool: only_if(State("s"), one_customer), r"\.when\(guard\)"),
        (lambda tool: only_if(tool, waits), "plain function of"),
        (lambda tool: only_if(tool, lambda arguments: True), "plain function of"),
        (lambda tool: at_most_once(tool, per=7), "name of an argument"),
        (lambda tool: at_most_once(State("s"), per="order"), "per= is for tools"),
    ],
)
def test_a_rule_that_makes_no_sense_says_how_to_write_it(bank, write, told):
    with pytest.raises(TypeError, match=told):
        write(bank.refund)
