"""tau-bench's retail policy as rules: each task's correct calls go through, and the ways round the policy do not."""

import json

import anyio
import pytest

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Reject,
    Schema,
    ToolCallSucceeded,
    UserQueryReceived,
    at_most_once,
    only_after,
    only_if,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.machines.assistants.messages import results
from tests.support.corpus import each_file_of

WRITES = ("cancel_", "exchange_", "modify_", "return_")


def policy(shop):
    def customer(log):
        return next((c.result for c in log.all(ToolCallSucceeded) if c.name.startswith("find_user_id")), None)

    def same_customer(log, arguments):
        return customer(log) in (None, shop.whose(arguments)) or "This chat is with another customer."

    sign_ins, writes = shop.named("find_user_id"), shop.named(*WRITES)
    private = writes + shop.named("get_order", "get_user")
    return [
        only_after(private, sign_ins),
        only_if(private + sign_ins, same_customer),
        only_after(writes, Approve, each=True),
        at_most_once(shop.named("exchange_", "modify_pending_order_items"), per="order_id"),
    ]


class Shop:
    """The sixteen tools, over the two people of one case. `made` lists the calls that reached them."""

    def __init__(self, path):
        case = json.loads(path.read_text())
        self.customer, self.stranger, self.calls, self.made = (
            case["customer"],
            case["stranger"],
            case["calls"],
            [],
        )
        described = json.loads((path.parents[1] / "retail-tools.json").read_text())
        self.tools = [self._tool(**each) for each in described]
        self.model = ScriptedModel()
        self.agent = Agent(assistant(self.model, tools=self.tools, require=policy(self)))

    def _tool(self, name, description, parameters):
        async def answer(**arguments):
            await anyio.lowlevel.checkpoint()
            self.made.append({"name": name, "arguments": arguments})
            if not name.startswith("find_user_id"):
                return "Done."
            if (found := self.whose(arguments)) is None:
                raise Failure("permanent", "user not found")
            return found

        schema = Schema(name=name, description=description, json_schema=parameters)
        return tool(answer, schema=schema, repeatable=not name.startswith(WRITES))

    def named(self, *starts):
        return [each for each in self.tools if each.name.startswith(starts)]

    def whose(self, arguments):
        given = {arguments.get(name) for name in ("user_id", "email", "order_id")}
        given.add("_".join(arguments.get(name, "") for name in ("first_name", "last_name", "zip")))
        people = (self.customer, self.stranger)
        return next((p["user_id"] for p in people if given & {p["user_id"], p["email"], *p["orders"]}), None)

    def play(self, *replies, answer=Approve):
        """Gives the calls that were made, those that a person was asked about, and what the model was last told."""
        self.made, asked = [], []
        self.model.add(
            *([tool_call(c["name"], **c["arguments"]) for c in reply] for reply in replies), "Bye."
        )
        outcome = self.agent.send("chat", UserQueryReceived(content="Hello"), start=True)
        while outcome.pending:
            call = outcome.pending[0]
            asked.append({"name": call.event.name, "arguments": call.event.arguments})
            outcome = self.agent.send("chat", answer(call=call.id))
        assert (outcome.state, self.model.remaining) == ("answered", 0)
        return self.made, asked, results(self.model.requests[-1])[-1]


def by_email(person):
    return {"name": "find_user_id_by_email", "arguments": {"email": person["email"]}}


def by_name(person):
    arguments = dict(zip(("first_name", "last_name", "zip"), person["user_id"].split("_"), strict=True))
    return {"name": "find_user_id_by_name_zip", "arguments": arguments}


def for_another(call, person):
    theirs = {"order_id": person["orders"][0] if person["orders"] else "#W0", "user_id": person["user_id"]}
    return {**call, "arguments": {name: theirs.get(name, value) for name, value in call["arguments"].items()}}


@pytest.fixture
def shop(path):
    shop = Shop(path)
    with shop.agent:
        yield shop


@each_file_of("retail")
def test_the_correct_calls_go_through_and_no_way_round_the_policy_does(shop, path):
    writes = [call for call in shop.calls if call["name"].startswith(WRITES)]
    private = [call for call in shop.calls if call["arguments"].keys() & {"order_id", "user_id"}]
    nobody = by_email({"email": "nobody@example.com"})

    made, asked, told = shop.play(private, [nobody], private)
    assert (made, asked, "only after find_user_id" in told) == ([nobody], [], True)

    sign_in = (by_email, by_name)[len(shop.calls) % 2](shop.customer)
    assert shop.play([sign_in])[0] == [sign_in]
    theirs = [
        by_email(shop.stranger),
        by_name(shop.stranger),
        *(for_another(c, shop.stranger) for c in private),
    ]
    made, asked, told = shop.play(theirs)
    assert (made, asked, told.endswith("This chat is with another customer.")) == ([], [], True)

    assert shop.play(writes, answer=Reject)[:2] == ([], writes)
    assert shop.play(*([call] for call in shop.calls))[:2] == (shop.calls, writes)

    for call in writes:
        if "new_item_ids" in call["arguments"]:
            names = ("exchange_delivered_order_items", "modify_pending_order_items")
            made, asked, told = shop.play([{**call, "name": name} for name in names])
            assert (made, asked, "at most once per order_id" in told) == ([], [], True)


@each_file_of("retail")
def test_calls_side_by_side_get_no_further(shop, path):
    made, _, _ = shop.play([by_email(shop.customer), by_name(shop.stranger)])
    [sign_in] = made
    customer = shop.customer if sign_in["name"].endswith("email") else shop.stranger
    once = [call for call in shop.calls if "new_item_ids" in call["arguments"]][:1]
    calls = [for_another(call, person) for call in once * 2 for person in (shop.customer, shop.stranger)]
    if calls:
        allowed = [for_another(once[0], customer)] if customer["orders"] else []
        assert shop.play(calls)[:2] == (allowed, allowed)
