import random
from datetime import timedelta

import anyio
import pytest

from stateward.engine import Agent, Failure, MemoryStore, Retry
from stateward.engine.correction import Breaker
from stateward.machines import publisher
from stateward.machines.publishing import Mastodon, Post, Receipt, TryAgain, Webhook
from stateward.machines.publishing.practice import HOOK, STATUSES
from tests.support.time import virtual

POST = Post(text="Fish & <chips>\n\ntonight")


@pytest.fixture
def agent(social, blog, told):
    client = social.client()
    outlets = {
        "mastodon": Mastodon(social.url, token=social.token, client=client),
        "webhook": Webhook(f"{blog.url}/hook", feed=f"{blog.url}/feed", client=client),
    }
    with Agent(publisher(retry=Retry(wait=0), lag=0.02, notify=told.append), deps=outlets) as agent:
        yield agent


def posts(platform):
    return [request for request in platform.requests if request.method == "POST"]


@pytest.mark.parametrize(
    ("status", "retry_after", "checks"), [(429, None, 0), (503, 0.001, 0), (500, None, 2)]
)
def test_an_api_error_backs_off_and_keeps_its_key(agent, social, status, retry_after, checks):
    social.fail(STATUSES, status, times=2, retry_after=retry_after)
    outcome = agent.run(POST)
    assert (outcome.state, outcome.degraded) == ("published", False)
    assert outcome.event.url == social.posts[0]["url"]
    assert (outcome.path.count("mastodon.retry"), outcome.path.count("mastodon.verify")) == (2, checks)
    assert len({request.headers["idempotency-key"] for request in posts(social)}) == len(social.posts) == 1


@pytest.mark.parametrize(("handled", "requests"), [(True, 1), (False, 2)])
def test_a_lost_reply_is_settled_by_the_feed_without_a_second_post(agent, social, blog, handled, requests):
    social.fail(STATUSES, 422)
    blog.add(POST.text)
    blog.drop(HOOK, handled=handled)
    assert agent.run(POST).state == "published_elsewhere"
    assert (len(posts(blog)), len(blog.posts)) == (requests, 2)


def test_a_lost_reply_with_no_feed_to_read_goes_to_a_person(agent, social, blog):
    social.drop(STATUSES)
    add = social.add
    social.add = lambda text: social.fail("GET /api/v1/accounts/7/statuses", 502) or add(text)
    waiting = agent.run(POST)
    assert (waiting.state, len(posts(social)), posts(blog)) == ("ask_editor", 1, [])
    assert agent.send(waiting.id, TryAgain()).state == "ask_editor"
    assert posts(blog) == []
    social.mend()
    assert (agent.send(waiting.id, TryAgain()).state, len(posts(social))) == ("published", 1)


def test_a_post_that_never_shows_is_withdrawn_and_goes_elsewhere(agent, social, blog):
    social.add(POST.text)
    social.silent = True
    outcome = agent.run(POST)
    assert (outcome.event.outlet, outcome.degraded) == ("webhook", True)
    assert len(social.posts) == len(blog.posts) == 1


def test_when_all_are_silent_a_person_is_asked_and_a_late_post_is_not_repeated(agent, social, blog, told):
    social.silent = blog.silent = True
    waiting = agent.run(POST)
    assert [line.split(": ")[1] for line in told[0].tried] == ["soft", "soft", "unavailable"]
    social.silent = blog.posts[0]["hidden"] = False
    assert agent.send(waiting.id, TryAgain()).event.outlet == "webhook"
    assert (social.posts, len(blog.posts)) == ([], 1)


class Unreliable:
    """An outlet with no idempotency, a feed that lags, and every fault at random."""

    def __init__(self, dice):
        self.dice, self.shown, self.down_until = dice, [], 0

    async def mark(self, text):
        return ()

    async def post(self, text, key):
        await anyio.sleep(1)
        fault = self.dice.choice(["none", "refused", "silent", "lost", "lost before"])
        if fault in ("none", "lost"):
            self.shown.append(anyio.current_time() + self.dice.uniform(0, 9))
        self.down_until = anyio.current_time() + self.dice.choice([0, 0, 40])
        await anyio.sleep(1)
        if fault not in ("none", "silent"):
            raise Failure("transient" if fault == "refused" else "unknown", fault)
        return Receipt()

    async def find(self, text, mark, id):
        await anyio.sleep(0.1)
        if self.dice.random() < 0.1 or anyio.current_time() < self.down_until:
            raise ConnectionError
        return Receipt() if any(time <= anyio.current_time() for time in self.shown) else None


@pytest.mark.slow
@virtual
async def test_no_mix_of_faults_crashes_and_second_tries_posts_twice_or_claims_falsely():
    machine, endings = publisher(lag=timedelta(seconds=10)), []
    for seed in range(30):
        dice, store = random.Random(seed), MemoryStore()
        outlets = {"mastodon": Unreliable(dice), "webhook": Unreliable(dice)}
        agent = Agent(machine, deps=outlets, store=store, hooks=[Breaker(failures=99)])
        for _ in range(3):
            with anyio.move_on_after(dice.uniform(0, 5)):
                await agent.arun(POST, id="r")
        outcome = await agent.arun(POST, id="r")
        for _ in range(2):
            outcome = await agent.asend("r", TryAgain()) if outcome.status == "waiting" else outcome
        copies = sum(len(outlet.shown) for outlet in outlets.values())
        assert copies == 1 if outcome.status == "done" else copies <= 1, (seed, outcome.path)
        endings.append(outcome.state)
    assert set(endings) == {"published", "published_elsewhere", "ask_editor"}
