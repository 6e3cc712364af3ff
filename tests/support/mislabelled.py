"""Machines whose rows the first release labelled wrongly.

`python -m tests.support.mislabelled FILE`, on that release, wrote the store in fixtures/mislabelled-1.db.gz.
"""

import sys
from datetime import UTC, datetime

from stateward.engine import Agent, Machine, State
from stateward.engine.testing import VirtualClock
from tests.support.kit import Answer, Go, Note, Ok, done

START = datetime(2030, 1, 1, tzinfo=UTC)


def machine(name="mislabelled", numbers=(1, 2), **options):
    ask = State("ask")
    # Each of these lambdas is inside another, on the same line.
    notes = lambda: ask.on(Note).when(lambda log, note: note.text == "hi").at_most(2).stay()  # noqa: E731
    reminder = lambda: ask.after(lambda log, event: 60).stay()  # noqa: E731
    deadline = lambda: ask.after(lambda log, event: 600 + 600 * log.count(Go)).to(done)  # noqa: E731
    ask.on_enter((lambda: lambda run, event: None)())
    return Machine(
        name,
        [ask.on(Go).when(lambda log, go, n=n: go.n == n).at_most(2).stay() for n in numbers],
        notes(),
        reminder(),
        deadline(),
        ask.on(Ok).stay(),
        ask.on(Answer).to(done),
        initial=ask,
        **options,
    )


def monitor():
    return machine("monitor", forever=True, keep=5)


def write(path):
    with VirtualClock(start=START) as clock:
        for id, table, filler in (("monitor", monitor(), 1_000), ("run", machine(), 0)):
            with Agent(table, store=path) as agent:
                agent.run(id=id)
                for event in (Go(n=1), Go(n=2), Go(n=2), Note(text="hi"), *[Ok()] * filler):
                    agent.send(id, event)
                if id == "run":
                    clock.advance(100, agent)


if __name__ == "__main__":
    write(sys.argv[1])
