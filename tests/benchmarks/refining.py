"""Whether feedback helps a real model: `python -m tests.benchmarks.refining [--quick] [STORE]`.

It needs the model server that STATEWARD_LIVE_URL names. Each arm answers the same questions in SQL. There is no target:
the figures are a finding. With a STORE the runs are kept, and a second call carries on where the first stopped. Use a
new one for another model or prompt. `--quick` takes three of the pilot's tasks.
"""

import math
import random
import sys
from contextlib import ExitStack
from typing import NamedTuple

from stateward.engine import Agent, LLMResponseReceived
from tests.benchmarks import progress, scaled
from tests.support.sql_tasks import PILOT, SCORED, TASKS, fault, is_solved
from tests.support.sql_tasks.writer import LIVE_URL, NO_SERVER, Query, Question, live_model, writer

ONE_TRY, BLIND, REFINE, UNSTOPPED = "one_try", "blind_retries", "refine", "refine_past_repeats"
ARMS = {
    ONE_TRY: {"attempts": 1},
    BLIND: {"tell": False, "stops_on_repeat": False},
    REFINE: {},
    UNSTOPPED: {"stops_on_repeat": False},
}


class SharedReplies:
    """A model that is asked each request once. So the arms share their first attempt, and each is charged for it."""

    def __init__(self, model):
        self.name, self._model, self._replies = model.name, model, {}

    async def complete(self, request, on_chunk=None):
        if _identity(request) not in self._replies:
            self._replies[_identity(request)] = await self._model.complete(request)
        return self._replies[_identity(request)]

    def recall(self, outcome):
        for request, response in zip(
            outcome.prompts.values(), outcome.log.all(LLMResponseReceived), strict=True
        ):
            self._replies[_identity(request)] = response.reply


def _identity(request):
    return request.settings["seed"], *(message.content for message in request.messages)


class Attempt(NamedTuple):
    """One call of the model, and what came of it."""

    sql: str
    passed: bool
    solved: bool
    input_tokens: int
    output_tokens: int


def attempts_of(outcome):
    # The log ends with one more query: the one that the check hands on.
    pairs = zip(outcome.log.all(Query)[:-1], outcome.log.all(LLMResponseReceived), strict=True)
    return [
        Attempt(
            query.sql,
            not fault(TASKS[query.task], query.sql),
            is_solved(TASKS[query.task], query.sql),
            response.usage.input_tokens,
            response.usage.output_tokens,
        )
        for query, response in pairs
    ]


def play(model, tasks, store=None):
    """For each arm, each task's attempts. A task goes through all arms in turn, which suits the server's cache."""
    shared, results = SharedReplies(model), {arm: {} for arm in ARMS}
    with ExitStack() as stack:
        agents = {
            arm: stack.enter_context(Agent(writer(shared, arm, **ARMS[arm]), store=store)) for arm in ARMS
        }
        stored = {}
        for arm, agent in agents.items():
            for outcome in agent.runs(status="done"):
                stored[arm, outcome.log.last(Question).task] = outcome
                shared.recall(outcome)
        for number, task in enumerate(tasks, 1):
            for arm, agent in agents.items():
                progress(f"task {number} of {len(tasks)}, {arm}")
                outcome = stored.get((arm, task.name)) or agent.run(Question(task=task.name))
                if outcome.status != "done":
                    raise RuntimeError(f"{arm} failed on {task.name!r}: {outcome.event}")
                results[arm][task.name] = attempts_of(outcome)
    return results


def solved(arm):
    return {name for name, attempts in arm.items() if any(attempt.solved for attempt in attempts)}


def tokens(arm):
    return sum(each.input_tokens + each.output_tokens for attempts in arm.values() for each in attempts)


def within(arm, budget):
    """The attempts that a budget of tokens pays for: every first one, then the second ones, and so on.

    Each round takes the tasks in one shuffled order, since they are listed from easy to hard.
    """
    names = random.Random(0).sample(sorted(arm), len(arm))
    kept = {name: [] for name in names}
    for number in range(max(map(len, arm.values()))):
        for name in names:
            for attempt in arm[name][number : number + 1]:
                budget -= attempt.input_tokens + attempt.output_tokens
                if budget < 0:
                    return kept
                kept[name].append(attempt)
    return kept


def sign_test(wins, losses):
    """The chance of a split as uneven as this, either way, if neither arm is better. It is McNemar's exact test."""
    total = wins + losses
    return min(1, 2 * sum(math.comb(total, k) for k in range(min(wins, losses) + 1)) / 2**total)


def paired(name, arm, blind):
    wins, losses = len(solved(arm) - solved(blind)), len(solved(blind) - solved(arm))
    return (
        f"{name} solves {len(solved(arm))} and {BLIND} {len(solved(blind))}; "
        f"only {name} {wins}, only {BLIND} {losses}, p = {sign_test(wins, losses):.2g}"
    )


def report(results):
    print(f"{len(results[ONE_TRY])} tasks. A repeat is a further attempt that gives an earlier query again.")
    print(
        f"{'':20}" + "".join(f"{h:>9}" for h in ("passed", "solved", "calls", "repeats", "input", "output"))
    )
    for name, arm in results.items():
        calls = [attempt for attempts in arm.values() for attempt in attempts]
        figures = (
            sum(attempt.passed for attempt in calls),
            len(solved(arm)),
            len(calls),
            len(calls) - sum(len({attempt.sql for attempt in attempts}) for attempts in arm.values()),
            sum(attempt.input_tokens for attempt in calls),
            sum(attempt.output_tokens for attempt in calls),
        )
        print(f"{name:20}" + "".join(f"{figure:>9,}" for figure in figures))
    blind = results[BLIND]
    for name in (REFINE, UNSTOPPED):
        budget = min(tokens(results[name]), tokens(blind))
        print(f"As run: {paired(name, results[name], blind)}")
        print(
            f"At {budget:,} tokens each: {paired(name, within(results[name], budget), within(blind, budget))}"
        )


def main(store=None):
    if not LIVE_URL:
        return print(f"Skipped: {NO_SERVER}.")
    report(play(live_model(), scaled(SCORED, PILOT[:3]), store))


if __name__ == "__main__":
    main(*sys.argv[1:])
