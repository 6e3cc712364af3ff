"""A shop whose chat has two phases and a review, for the tests of phases and of all that they must survive."""

from stateward.engine import (
    Event,
    Failed,
    Final,
    Machine,
    Retry,
    Run,
    UserQueryReceived,
    only_after,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, replay, tool_call
from stateward.machines.assistants import ResultReady, Turn

closed, failed = Final("closed"), Final("failed", status="failed")


class SignedIn(Event, internal=True):
    customer: str


class NeedsReview(Event, internal=True):
    order: str


def query(text="Hello"):
    return UserQueryReceived(content=text)


def said(request):
    return [(message.role, message.content) for message in request.messages]


def offered(request):
    return [schema.name for schema in request.tools]


def chats(*turns):
    return [turn.chat_rows(closed=closed, failed=failed) for turn in turns]


def crashes(scenario):
    """A trial for a crash after each record of the clean run."""
    clean = replay(scenario, []).outcome
    for number in range(1, sum(len(run.records) for run in (clean, *clean.children))):
        trial = replay(scenario, [f"record#{number}=crash-after"])
        assert not trial.broken, trial.script
        yield trial


class Store:
    """The tools, what they really did, and a model that works from the conversation alone."""

    def __init__(self):
        self.done = []
        self.model = ScriptedModel(default=self.reply)

        @tool
        async def sign_in(name: str) -> SignedIn | str:
            self.done.append("sign_in")
            return "No such customer." if name == "nobody" else SignedIn(customer=name)

        @tool(approval=True)
        async def subscribe() -> str:
            self.done.append("subscribe")
            return "subscribed"

        @tool(approval=True)
        async def complain(order: str) -> NeedsReview:
            self.done.append("complain")
            return NeedsReview(order=order)

        self.sign_in, self.subscribe, self.complain = sign_in, subscribe, complain

    def reply(self, request):
        called = [call.name for message in request.messages for call in message.tool_calls]
        if not called:
            return [tool_call("sign_in", name="ana"), tool_call("subscribe")]
        if "complain" in offered(request) and "complain" not in called:
            return tool_call("complain", order="7")
        return f"Last: {request.messages[-1].content}"

    def machine(self, **options):
        @state(repeatable=True)
        async def review(run: Run, needed: NeedsReview) -> ResultReady:
            return ResultReady(content=f"Order {needed.order} is upheld.")

        options = {"retry": Retry(wait=0), **options}
        anonymous = Turn(self.model, tools=[self.sign_in, self.subscribe], name="anonymous", **options)
        member = Turn(self.model, tools=[self.complain], name="member", **options)
        return Machine(
            "shop",
            chats(anonymous, member),
            anonymous.on(SignedIn).to(member),
            member.on(NeedsReview).to(review),
            review.on(ResultReady).to(member),
            review.on(Failed).to(failed),
            initial=anonymous,
            require=only_after(member, SignedIn),
        )
