"""Self-correction beside plain retry with backoff: four kinds of trouble, then the default breaker, on virtual time.

Run it as `python -m tests.benchmarks.self_correction [SEED]`. It exits 1 if a target is missed. Both sides
meet the same arrivals and fault rates, and try each service three times. Truth is what the fake service holds.
"""

import json
import logging
import random
import sys
from collections import Counter

import httpx
import trio
import trio.testing

from stateward.engine import Agent, Event, Final, Machine, state
from stateward.engine.correction import Breaker, Chosen, Switch
from stateward.machines import publisher
from stateward.machines.publishing import Post, Webhook
from tests.benchmarks import progress, scaled
from tests.support.traffic import INCIDENT_MINUTES, RETRY, Traffic, incident, long_incident_seconds, steady

QUERIES = scaled(1_000, 300)
SPAN = 900
"""The seconds over which they arrive."""
OUTAGE = (150, 750)
HOSTS = ("eu", "us")
PER_SECOND = scaled((0.3, 2, 20, 200), (0.3,))


class Served(Event):
    pass


class Services:
    """Two hosts that take posts, show them in a feed up to 5 s later, and know nothing of idempotency.

    `fault(host, dice)` says how each POST goes: "ok", "silent", "500", "late 500" (after storing) or "lost".
    """

    def __init__(self, seed, fault):
        self.dice, self.fault = random.Random(seed), fault
        self.stored = {host: [] for host in HOSTS}
        self.posts = []
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self.answer))

    async def answer(self, request):
        await trio.sleep(0.1)
        host, now = request.url.host.partition(".")[0], trio.current_time()
        if request.method == "GET":
            return httpx.Response(
                200, json=[post for post in self.stored[host][-40:] if post["shown"] <= now]
            )
        fault = self.fault(host, self.dice)
        self.posts.append((now, host, fault))
        if fault in ("ok", "late 500", "lost"):
            text, shown = json.loads(request.content)["text"], now + self.dice.uniform(0, 5)
            self.stored[host].append({"id": len(self.posts), "text": text, "shown": shown})
        if fault == "lost":
            raise httpx.ReadError("connection reset", request=request)
        return httpx.Response(500 if "500" in fault else 200, json={})

    async def post(self, host, text):
        (await self.client.post(f"https://{host}.example.com", json={"text": text})).raise_for_status()


def retrying(*hosts):
    """Plain retry with backoff, at one host or at each in turn."""

    def make(services):
        async def ask(text):
            for host in hosts:
                for attempt in range(RETRY.attempts):
                    await trio.sleep(attempt and RETRY.wait * RETRY.factor ** (attempt - 1))
                    try:
                        await services.post(host, text)
                        return True
                    except httpx.HTTPError:
                        continue
            return False

        return ask

    return make


def switching(*, breakers, learn=False):
    def strategy(host):
        @state(name=host, dependency=host if breakers else None)
        async def post(run, chosen: Chosen) -> Served:
            await run.deps.post(host, run.log.last(Post).text)
            return Served()

        return post

    def make(services):
        ways, done = [strategy(host) for host in HOSTS], Final("done")
        pick = Switch("pick", *ways, retry=RETRY, learn=learn)
        machine = Machine("switching", pick.rows, [way.on(Served).to(done) for way in ways], initial=pick)
        return asking(Agent(machine, deps=services))

    return make


def publishing():
    def make(services):
        urls = {host: f"https://{host}.example.com" for host in HOSTS}
        outlets = {host: Webhook(url, feed=url, client=services.client) for host, url in urls.items()}
        return asking(Agent(publisher(HOSTS, retry=RETRY, lag=10), deps=outlets))

    return make


def asking(agent):
    async def ask(text):
        return (await agent.arun(Post(text=text), id=text)).status == "done"

    return ask


def measure(seed, fault, side):
    async def play():
        services, claimed = Services(seed, fault), set()
        ask, arrivals = side(services), random.Random(f"arrivals {seed}")

        async def query(text, at):
            await trio.sleep_until(at)
            if await ask(text):
                claimed.add(text)

        async with trio.open_nursery() as nursery:
            for number in range(QUERIES):
                nursery.start_soon(query, f"query {seed}-{number}", arrivals.uniform(0, SPAN))
        effects = Counter(post["text"] for posts in services.stored.values() for post in posts)
        return {
            "completed": len(claimed & set(effects)),
            "false successes": len(claimed - set(effects)),
            "duplicates": effects.total() - len(effects),
            "posts": len(services.posts),
            "failed posts": sum(fault != "ok" for _, _, fault in services.posts),
        }

    return trio.run(play, clock=trio.testing.MockClock(autojump_threshold=0))


def outage(host, dice):
    return "500" if host == "eu" and OUTAGE[0] <= trio.current_time() < OUTAGE[1] else "ok"


def silent(host, dice):
    return "silent" if dice.random() < 0.2 else "ok"


def intermittent(host, dice):
    return dice.choices(["ok", "500", "late 500", "lost"], [75, 10, 5, 10])[0]


def changing(host, dice):
    best = "eu" if trio.current_time() < SPAN / 2 else "us"
    return "ok" if dice.random() < (0.9 if host == best else 0.3) else "500"


def compare(title, seed, fault, sides):
    results = {}
    for name, side in sides.items():
        progress(f"{title}: {name}")
        results[name] = figures = measure(seed, fault, side)
        if len(results) == 1:
            print(f"\n{title}\n{'':34}" + "".join(f"{column:>17}" for column in figures))
        print(f"{name:34}" + "".join(f"{figure:>17,}" for figure in figures.values()))
    return results


def row(*cells):
    print("".join(f"{cell:>20,}" if isinstance(cell, int) else f"{cell:>20}" for cell in cells))


def mostly_working(seed):
    """The worst ratio of queries completed with the default breaker to those completed with none."""
    print(f"\nA service that mostly works: completed, of {QUERIES:,}")
    progress("a service that mostly works")
    row("queries a second", "calls failing", "a success takes", "no breaker", "default", "failures=5")
    cases = [(per_second, failing, 0.1) for per_second in PER_SECOND for failing in (0.05, 0.3)]
    ratios = []
    for per_second, failing, takes in [*cases, (20, 0.3, 10)]:
        traffic = Traffic(per_second, QUERIES, steady(failing), success_takes=takes, seed=seed)
        sides = traffic.plain_retry(), traffic.with_breakers(), traffic.with_breakers(Breaker(failures=5))
        row(per_second, f"{failing:.0%}", f"{takes} s", *(side["completed"] for side in sides))
        ratios.append(sides[1]["completed"] / sides[0]["completed"])
    return min(ratios)


def going_down(seed):
    """The worst ratio of failed calls with the default breaker to those of plain retry."""
    print("\nA service that goes down at once: failed calls")
    progress("a service that goes down")
    row("queries a second", "seconds down", "plain retry", "default")
    ratios = []
    for per_second, start, seconds in zip(PER_SECOND, (150, 150, 20, 5), (600, 600, 120, 15), strict=False):
        traffic = Traffic(
            per_second, round(per_second * (start + seconds)), incident(start, seconds), seed=seed
        )
        plain, default = traffic.plain_retry()["failed calls"], traffic.with_breakers()["failed calls"]
        row(per_second, seconds, plain, default)
        ratios.append(default / plain)
    return max(ratios)


def long_incidents(seed):
    """The least share of queries completed. The lengths are the providers'; the error rates are assumed."""
    print("\nHours-long incidents at 0.3 queries a second. Otherwise, and at the fallback, 2% of calls fail")
    progress("hours-long incidents")
    row("lengths of", "minutes", "calls failing", "queries", "no fallback", "completed", "failed calls")
    dice, shares = random.Random(f"incidents {seed}"), []
    for provider, failing in zip([*INCIDENT_MINUTES] * 2, scaled((1, 0.8, 0.5, 0.2), (1,)), strict=False):
        seconds = long_incident_seconds(provider, dice)
        queries, faults = round(0.3 * (seconds + 600)), incident(300, seconds, failing, otherwise=0.02)
        alone = Traffic(0.3, queries, faults, seed=seed).plain_retry()
        both = Traffic(0.3, queries, faults, ("first", "second"), seed=seed).with_breakers()
        figures = queries, alone["completed"], both["completed"], both["failed calls"]
        row(provider, round(seconds / 60), f"{failing:.0%}", *figures)
        shares.append(both["completed"] / queries)
    return min(shares)


def main(seed):
    logging.getLogger("stateward").setLevel(logging.ERROR)
    plain = {"plain retry": retrying("eu"), "plain retry, then us": retrying(*HOSTS)}
    checked = {"publisher, default breaker": publishing()}
    orders = {"fixed order": switching(breakers=False), "learning": switching(breakers=False, learn=True)}

    down = compare("eu is down for ten minutes", seed, outage, plain | {"switch": switching(breakers=True)})
    unseen = compare("20% of posts are accepted and never appear", seed, silent, plain | checked)
    flaky = compare(
        "15% get a 500, a third of them after storing; 10% lose the reply",
        seed,
        intermittent,
        plain | checked,
    )
    moved = compare(
        "eu works 90% of the time and us 30%; half way, they swap", seed, changing, plain | orders
    )

    completed = down["switch"]["completed"] / QUERIES
    share = down["switch"]["failed posts"] / down["plain retry"]["failed posts"]
    false = sum(unseen[name]["false successes"] for name in checked)
    duplicates = sum(flaky[name]["duplicates"] for name in checked)
    wasted = moved["learning"]["failed posts"] / moved["fixed order"]["failed posts"]
    kept, futile, carried = mostly_working(seed), going_down(seed), long_incidents(seed)
    targets = {
        f"outage: {completed:.1%} completed (at least 99%)": completed >= 0.99,
        f"outage: {share:.1%} of plain retry's calls to the dead region (at most 5%)": share <= 0.05,
        f"silent failures: {false} false successes (none)": false == 0,
        f"500s and lost replies: {duplicates} duplicates (none)": duplicates == 0,
        f"a change midway: learning makes {wasted:.0%} of the fixed order's failed calls (fewer)": wasted < 1,
        f"mostly working: {kept:.1%} of what no breaker completes (at least 99%)": kept >= 0.99,
        f"going down: {futile:.1%} of plain retry's failed calls (at most 5%)": futile <= 0.05,
        f"long incidents: {carried:.2%} completed (at least 99.9%)": carried >= 0.999,
    }
    print("", *(f"{'met   ' if met else 'MISSED'} {target}" for target, met in targets.items()), sep="\n")
    return all(targets.values())


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 1))
