"""A retried group and a chat with one refund, for the tests that carry on what the first release stored.

tests/fixtures/repeats-1.db.gz was made by that release, with `python -m tests.support.repeats`, and is never
made again. repeats-1.json lists the effects that had happened by then, with their keys.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import anyio

from stateward.engine import (
    Agent,
    Approve,
    Failure,
    Final,
    Group,
    Machine,
    Retry,
    Run,
    ToolCallSucceeded,
    UserQueryReceived,
    hook,
    recover,
    state,
    tool,
)
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant
from tests.support.kit import Go, Ok

FIXTURE = Path(__file__).parents[1] / "fixtures" / "repeats-1.db.gz"


class Outside:
    """What was really done. The tests fail `failures` times, and `crash_at` names the effect to stop after."""

    def __init__(self, failures=0, crash_at=None):
        self.effects, self.failures, self.crash_at, self.scope = [], failures, crash_at, None

    async def do(self, run, what):
        self.effects.append([run.id, what, run.key])
        if self.crash_at == (what, sum(effect[1] == what for effect in self.effects)):
            self.scope.cancel()
            await anyio.sleep_forever()

    def keys(self, what):
        return [key for _, done, key in self.effects if done == what]


async def git_commit(run: Run) -> str:
    await run.deps.do(run, "commit")
    return "abc123"


@state(repeatable=True)
async def commit(run: Run, go: Go) -> Ok:
    await run.call(git_commit)
    await run.deps.do(run, "committed")
    return Ok()


@state(repeatable=True)
async def check(run: Run, ok: Ok) -> Ok:
    await run.deps.do(run, "check")
    if run.deps.failures:
        run.deps.failures -= 1
        raise Failure("transient", "the test runner is busy")
    return Ok()


release = Group("release", commit, check)
releasing = Machine(
    "releasing",
    commit.on(Ok).to(check),
    check.on(Ok).to(Final("done")),
    recover(release, retry=Retry(wait=0, attempts=4)),
    initial=release,
)


@tool(approval=lambda args: args.amount > 100)
async def refund(run: Run, amount: int) -> str:
    """Pay back."""
    await run.deps.do(run, f"refund {amount}")
    return f"paid {amount}"


@hook("before", "tool", only="refund")
def one_refund_a_chat(call):
    if any(made.name == "refund" for made in call.run.log.all(ToolCallSucceeded)):
        raise Failure("denied", "one refund a chat")


def refunding(request):
    """A model that asks for a refund of each number in the query."""
    last = request.messages[-1]
    return (
        [tool_call("refund", amount=int(n)) for n in last.content.split()] if last.role == "user" else "Done."
    )


def refunds(**options):
    return assistant(ScriptedModel(default=refunding), **{"tools": [refund], **options})


def query(*amounts):
    return UserQueryReceived(content=" ".join(map(str, amounts)))


async def make(path):
    effects = []
    for id, crash_at in (("in-first-try", ("check", 1)), ("in-second-try", ("committed", 2))):
        async with Agent(releasing, store=path, deps=(outside := Outside(1, crash_at))) as agent:
            with anyio.CancelScope() as outside.scope:
                await agent.arun(Go(), id=id)
        effects += outside.effects
    async with Agent(refunds(), store=path, deps=(outside := Outside())) as agent:
        for id in ("answered", "pending"):
            await agent.asend(id, Approve(call=(await agent.arun(query(500), id=id)).pending[0].id))
            await agent.asend(id, query(20))
        await agent.asend("pending", query(600))
        await agent.afork("answered", new_id="fork")
    return effects + outside.effects


if __name__ == "__main__":
    assert not FIXTURE.exists()
    sys.tracebacklimit = 0  # no path of the host that made it
    with tempfile.TemporaryDirectory() as folder:
        effects = anyio.run(make, path := Path(folder, "runs.db"))
        FIXTURE.write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    FIXTURE.with_name("repeats-1.json").write_text("[\n" + ",\n".join(map(json.dumps, effects)) + "\n]\n")
