"""Parents and children for tests of `Each`."""

from stateward.engine import Each, Joined, Machine, State, state, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.kit import Answer, Go, Ok, done


def joining(child, *more, name="parent", **options):
    each = Each("each", child, **options)
    return Machine(name, each.on(Joined).to(done), *(make(each) for make in more), initial=each)


def items(*numbers):
    return lambda log, event: [Go(n=n) for n in numbers]


def mixed(worked):
    """A child that adds its number to `worked`, and then ends, or if that is 0 waits for an `Answer`."""

    @state
    async def work(run, go: Go) -> Ok:
        worked.append(go.n)
        return Ok(n=go.n)

    ask = State("ask")
    rows = [work.on(Ok).when(lambda log, ok: ok.n).to(done), work.on(Ok).to(ask), ask.on(Answer).to(done)]
    return Machine("mixed", rows, initial=work)


def nested(machine, depth):
    """`machine` as the only child of an only child, and so on."""
    for level in range(depth):
        machine = joining(machine, name=f"level {level}")
    return machine


def addressed(width):
    """A parent of this many children, each of which waits for an `Answer` whose text is its id."""
    ask = State("ask")
    row = ask.on(Answer).when(lambda log, answer: answer.text == log.run).to(done)
    return joining(Machine("child", row, initial=ask), over=items(*range(width)))


def chat_with_approvals(width):
    """An assistant whose model asks, in every reply, for this many calls that need approval."""

    @tool(approval=True)
    async def refund(order: int) -> str:
        return "refunded"

    calls = [tool_call(refund, order=n) for n in range(width)]
    return assistant(ScriptedModel(default=calls), tools=[refund])
