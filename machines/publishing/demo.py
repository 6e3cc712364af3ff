"""For `stateward demo`: the publisher against two practice platforms that misbehave."""

from collections.abc import Iterator
from pathlib import Path

from stateward.engine import Agent, Outcome, Retry
from stateward.engine.correction import Breaker, Notice
from stateward.machines import publisher
from stateward.machines.publishing import Mastodon, Post, PostedByHand, Webhook
from stateward.machines.publishing.practice import STATUSES, PracticePlatform


def demo(out: Path) -> Iterator[str | Outcome]:
    """The publisher believes the feed, not the API, and never posts twice."""
    notices: list[Notice] = []
    machine = publisher(retry=Retry(wait=0.01), lag=0.1, notify=notices.append)
    with PracticePlatform() as social, PracticePlatform() as blog:
        client = social.client()
        outlets = {
            "mastodon": Mastodon(social.url, token=social.token, client=client),
            "webhook": Webhook(f"{blog.url}/hook", feed=f"{blog.url}/feed", client=client),
        }
        with Agent(machine, deps=outlets, store=out / "runs.db", hooks=[Breaker(failures=9)]) as agent:

            def publish(id: str) -> tuple[Outcome, str]:
                outcome = agent.run(Post(text=f"News from {id}"), id=id)
                copies = [sum(id in post["content"] for post in place.shown()) for place in (social, blog)]
                return outcome, f"{outcome.state}; shown {copies[0]}x on Mastodon, {copies[1]}x on the blog"

            social.fail(STATUSES, 429, times=2, retry_after=0.02)
            outcome, result = publish("publisher-busy")
            yield f"Mastodon answers 429, and it backs off {outcome.path.count('mastodon.retry')} times: {result}."
            social.drop(STATUSES)
            yield f"A reply is lost, so it reads the feed before anything else: {publish('publisher-lost')[1]}."
            social.silent = True
            elsewhere, result = publish("publisher-silent")
            yield f"Mastodon says OK and shows nothing, so it withdraws the post and switches: {result}."
            blog.silent = True
            stuck, result = publish("publisher-stuck")
            yield f"Both do that: {result}. A person is told of {len(notices[0].tried)} failures."
            yield f"The person posts it by hand: {agent.send(stuck.id, PostedByHand(), actor='demo').state}."
            yield elsewhere
