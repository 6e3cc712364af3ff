"""A real change never passes as the same, and finding it does nothing."""

import pytest

from stateward.engine import (
    Agent,
    Each,
    Event,
    Failed,
    Final,
    Joined,
    Machine,
    Run,
    State,
    at_most_once,
    hook,
    only_if,
    state,
)
from stateward.engine.hooks import InjectContext, Redact
from stateward.engine.testing import ScriptedModel, VirtualClock, evaluate, tool_call
from stateward.machines import assistant
from tests.support.evaluated import NoModel, clerk, say, shop, unchanged


@pytest.fixture(scope="module")
def chats():
    with VirtualClock():
        agent = Agent(shop(clerk(), []))
        say(agent, "a", "look", "refund", "refund")
        say(agent, "b", "hello")
        say(agent, "c", "delegate")
    return agent


def found(chats, id="a", hooks=(), model=None, **change):
    effects, model = [], model or NoModel()
    evaluation = evaluate(shop(model, effects, **change), chats, hooks=hooks)
    assert not evaluation and not evaluation.unreplayable
    assert (effects, model.asked) == ([], 0)
    return next(run for run in evaluation.runs if run.id == id).divergence


def test_unchanged_code_passes_with_nothing_done(chats):
    effects, model = [], NoModel()
    evaluation = unchanged(shop(model, effects), chats)
    assert str(evaluation) == "3 stored runs of 'assistant': 3 unchanged."
    assert (effects, model.asked) == ([], 0)


def test_a_prompt(chats):
    change = found(chats, system="Be kind.")
    assert (change.kind, change.difference.part, change.seq) == ("prompt", "system prompt", 2)
    assert (change.difference.first, change.difference.second) == ("Be brief.", "Be kind.")


def test_a_tools_description(chats):
    change = found(chats, look_up="Find an order.")
    assert change.difference.part == "tools"
    assert "Look up an order" in change.summary and "Find an order" in change.summary


def test_the_type_of_a_tools_parameter():
    def adding(model, kind):
        def add(amount: kind) -> str:
            added.append(amount)
            return "added"

        return assistant(model, tools=[add])

    added = []
    agent = Agent(adding(ScriptedModel(tool_call("add", amount=1), "Done."), int))
    say(agent, "a", "Add 1")
    [run] = evaluate(adding(NoModel(), float), agent).failed
    assert (run.divergence.difference.part, added) == ("tools", [1])
    assert "integer" in str(run) and "number" in str(run)


def test_the_model(chats):
    assert found(chats, model=NoModel("other:model")).difference.part == "model"


def test_a_rule_that_now_refuses(chats):
    change = found(
        chats, rules=lambda get_order, refund, note: [only_if(get_order, lambda log, a: a["order"] != "7")]
    )
    assert change.kind == "call" and "get_order was refused by the rule" in change.summary


def test_a_rule_that_no_longer_refuses(chats):
    change = found(chats, rules=lambda get_order, refund, note: [at_most_once(note)])
    assert change.seq > 20  # at the second refund


def test_a_hook_that_changes_a_prompt(chats):
    assert "Today" in found(chats, "b", hooks=[InjectContext("Today is Monday.")]).summary


def test_a_hook_that_changes_a_result(chats):
    change = found(chats, hooks=[Redact(patterns={"total": "slow"}, points=["tool"])])
    assert (change.kind, change.difference.part) == ("call", "result")


def test_a_difference_in_a_sub_agent_names_that_run(chats):
    @hook("before", "model")
    def louder(call):
        return call.input.model_copy(update={"settings": {"seed": 1}}) if call.run.parent else None

    change = found(chats, "c", hooks=[louder])
    assert (change.machine, change.run.count("/"), change.difference.part) == ("helper", 2, "settings")


class Order(Event):
    total: int


class Priced(Event):
    total: int


class Go(Event):
    pass


def double(amount: int) -> int:
    return 2 * amount


def pricing(
    *, over=10, extra=0, amount=0, wait=60, calls=1, remembers="a", takes=Go, ends="done", entered=None
):
    @state
    async def price(run: Run, order: Order) -> Priced:
        totals = [await run.call(double, order.total + amount) for _ in range(calls)]
        await run.memory.write("prices", "last", remembers)
        return Priced(total=2 * order.total + extra if totals else 0)

    review, done, late = State("review"), Final("done", status=ends), Final("late")
    if entered is not None:
        done.on_enter(lambda run, event: entered.append(run.id))
    return Machine(
        "pricing",
        price.on(Priced).when(lambda log, priced: priced.total > over, "large").to(review),
        price.on(Priced).to(done),
        review.on(takes).to(done),
        review.after(wait).to(late),
        initial=price,
    )


@pytest.fixture(scope="module")
def orders():
    with VirtualClock() as clock:
        agent = Agent(pricing())
        for id, total in {"small": 1, "answered": 6, "ignored": 7}.items():
            agent.run(Order(total=total), id=id)
        clock.advance(30)
        agent.send("answered", Go())
        clock.advance(60, agent)
    return agent


def test_a_guard_gives_both_rows_and_the_new_states_hooks_do_not_run(orders):
    entered = []
    evaluation = evaluate(pricing(over=12, entered=entered), orders, ["answered", "ignored"])
    [run] = evaluation.failed
    change = run.divergence
    assert (run.id, change.kind, change.state, entered) == ("answered", "path", "price", [])
    assert (change.stored_target, change.target) == ("review", "done")
    assert "large" in change.stored_row and "large" not in change.row
    stored, replayed = evaluation.pair("answered")
    assert (stored.path, replayed.path) == (["price", "review", "done"], ["price", "done"])
    assert stored.compare(replayed).difference is not None


@pytest.mark.parametrize(
    ("change", "id", "kind", "words"),
    [
        ({"extra": 1}, "small", "answer", "The event Priced differs"),
        ({"amount": 1}, "small", "call", "The arguments of double differ"),
        ({"calls": 2}, "small", "call", "Only one run calls double: nothing"),
        ({"calls": 0}, "small", "call", "Only one run calls double: {"),
        ({"remembers": "b"}, "small", "call", "writes the memory 'prices'"),
        ({"ends": "failed"}, "small", "path", "(done). Now Priced leads to 'done' (failed)"),
        ({"wait": 20}, "answered", "path", "Go leads to 'done' (done). Now Timeout leads to 'late'"),
        ({"wait": 120}, "ignored", "path", "Now no timer fires by then"),
        ({"takes": Order}, "answered", "path", "Now it is refused"),
    ],
)
def test_each_kind_of_change(orders, change, id, kind, words):
    [run] = evaluate(pricing(**change), orders, id).failed
    assert run.divergence.kind == kind
    assert words in str(run)


def test_a_failed_assertion_shows_what_differs(orders):
    with pytest.raises(AssertionError, match=r"3 stored runs of 'pricing': 0 unchanged, 3 changed\."):
        assert evaluate(pricing(extra=1), orders)


def test_the_number_of_children():
    def fanning(count):
        each = Each("each", pricing(), over=lambda log, order: [order] * count)
        return Machine("fan", each.on(Joined).to(Final("done")), initial=each)

    agent = Agent(fanning(2))
    agent.run(Order(total=1))
    unchanged(fanning(2), agent)
    assert "started 2 children. Now it starts 3" in str(evaluate(fanning(3), agent))


def test_a_check_that_now_accepts_what_it_refused():
    def asking(model, check):
        @state(repeatable=True)
        async def ask(run: Run, go: Go) -> Priced:
            return await run.ask(model, "Price it.", output=Priced, check=check)

        rows = ask.on(Priced).to(Final("done")), ask.on(Failed).at_most(2).to(ask, again=True)
        return Machine("asking", rows, initial=ask)

    def positive(priced):
        return priced.total > 0

    agent = Agent(asking(ScriptedModel({"total": 0}, "no JSON", {"total": 1}), positive))
    assert agent.run(Go()).path == ["ask", "ask", "ask", "done"]
    unchanged(asking(NoModel(), positive), agent)
    assert evaluate(asking(NoModel(), None), agent).failed[0].divergence.seq == 3


def test_a_hook_that_changed_a_result_and_is_gone():
    @hook("after", "tool")
    def plus_one(call, result):
        return result + 1

    agent = Agent(pricing(), hooks=[plus_one])
    agent.run(Order(total=1))
    unchanged(pricing(), agent, hooks=[plus_one])
    assert "plus_one changed the result of double" in str(evaluate(pricing(), agent))
