"""Seeded traffic against providers that fail as they are told to, on virtual time."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist

import trio
import trio.testing

from stateward.engine import Agent, Event, Failure, Final, Machine, Retry, state
from stateward.engine.correction import Chosen, Switch

RETRY = Retry(attempts=3, wait=0.5)
INCIDENT_MINUTES = {"OpenAI": (74, 305), "Anthropic": (46, 252)}
"""The median and the 90th percentile of the providers' own reports, from atlarge-research/llm-service-analysis."""


class Query(Event):
    number: int


class Answered(Event):
    pass


@dataclass
class Traffic:
    """Queries that arrive at random, each with three tries at each provider in turn.

    `error_rate(provider, time)` is the chance that a call fails. A query's tries meet the same dice whatever
    makes them, so two sides differ only by what their breakers do.
    """

    per_second: float
    queries: int
    error_rate: object
    providers: tuple = ("first",)
    success_takes: float = 0.1
    failure_takes: float = 0.1
    seed: int = 1

    def plain_retry(self):
        async def ask(call, number):
            for provider in self.providers:
                for attempt in range(RETRY.attempts):
                    await trio.sleep(attempt and RETRY.wait * RETRY.factor ** (attempt - 1))
                    if await call(provider, number):
                        return True
            return False

        return self._play(ask)

    def with_breakers(self, *hooks, stores=(None,)):
        """With several `stores`, an agent on each takes its share of the queries."""

        def strategy(provider):
            @state(name=provider, dependency=provider)
            async def work(run, chosen: Chosen) -> Answered:
                if not await calls[0](provider, run.log.last(Query).number):
                    raise Failure("transient", "HTTP 500")
                return Answered()

            return work

        calls, ways, done = [], [strategy(provider) for provider in self.providers], Final("done")
        pick = Switch("pick", *ways, retry=RETRY)
        machine = Machine("traffic", pick.rows, [way.on(Answered).to(done) for way in ways], initial=pick)
        agents = [Agent(machine, store=store, hooks=hooks) for store in stores]

        async def ask(call, number):
            calls[:] = [call]
            outcome = await agents[number % len(agents)].arun(Query(number=number), id=f"query-{number}")
            return outcome.status == "done"

        return self._play(ask)

    def _play(self, ask):
        """The number of queries `"completed"`, and of `"failed calls"` to the first provider."""
        counts, tries = Counter(), Counter()

        async def call(provider, number):
            tries[provider, number] += 1
            dice = random.Random(f"{self.seed} {provider} {number} {tries[provider, number]}")
            fails = dice.random() < self.error_rate(provider, trio.current_time())
            await trio.sleep((self.failure_takes if fails else self.success_takes) * dice.uniform(0.5, 1.5))
            counts["failed calls"] += fails and provider == self.providers[0]
            return not fails

        async def query(number):
            if await ask(call, number):
                counts["completed"] += 1

        async def arrive():
            dice = random.Random(f"arrivals {self.seed}")
            times = sorted(dice.uniform(0, self.queries / self.per_second) for _ in range(self.queries))
            async with trio.open_nursery() as nursery:
                for number, time in enumerate(times):
                    await trio.sleep_until(time)
                    nursery.start_soon(query, number)

        trio.run(arrive, clock=trio.testing.MockClock(autojump_threshold=0))
        return counts


def steady(rate):
    return lambda provider, time: rate


def incident(start, seconds, rate=1.0, *, otherwise=0.0):
    """The first provider fails at `rate` for a time. At other times, and at other providers, `otherwise`."""
    return lambda provider, time: rate if provider == "first" and 0 <= time - start < seconds else otherwise


def long_incident_seconds(provider, dice):
    """One of over an hour, from the log-normal curve through the provider's median and 90th percentile."""
    median, p90 = INCIDENT_MINUTES[provider]
    spread = math.log(p90 / median) / NormalDist().inv_cdf(0.9)
    while (minutes := dice.lognormvariate(math.log(median), spread)) < 60:
        pass
    return 60 * minutes
