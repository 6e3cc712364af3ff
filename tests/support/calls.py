"""Doing one thing inside a run, to see what hooks and tools make of it."""

from stateward.engine import Agent, Failed, HookActed
from tests.support.kit import Go, Ok, single


def agent_for(body, *hooks, state_hooks=(), **options):
    """An agent whose one state awaits `body(run)`. `agent.got` lists what that returned."""

    async def activity(run, event):
        agent.got.append(await body(run))
        return Ok()

    agent = Agent(single(activity, hooks=state_hooks), hooks=hooks, **options)
    agent.got = []
    return agent


def result_of(body, *hooks, **options):
    """What `body(run)` returns, and the outcome of a run that must have ended well."""
    agent = agent_for(body, *hooks, **options)
    outcome = agent.run(Go(), actor="ana")
    assert outcome.status == "done", outcome.event
    return agent.got[0], outcome


def failure_of(body, *hooks, **options):
    """The `Failed` that ends the run, and its outcome."""
    outcome = agent_for(body, *hooks, **options).run(Go(), actor="ana")
    assert isinstance(outcome.event, Failed), outcome
    return outcome.event, outcome


def doings(outcome):
    return [(acted.hook, acted.action) for acted in outcome.log.all(HookActed)]


def journal(outcome):
    return "\n".join(record.payload for record in outcome.records)


def through(value, *hooks, **options):
    """What hooks make of a tool that returns `value`, and the outcome."""

    async def look():
        return value

    look.__annotations__["return"] = type(value)
    return result_of(lambda run: run.call(look), *hooks, **options)
