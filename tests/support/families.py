"""Parents and children for tests of `Each`."""

from stateward.engine import Each, Joined, Machine, State, state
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
