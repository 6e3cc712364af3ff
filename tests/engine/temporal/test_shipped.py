"""The ready-made agents, as they are, on Temporal."""

from datetime import UTC, datetime, timedelta

import pytest

from stateward.engine import Approve, Failure, Reject, Retry, UserQueryReceived, tool
from stateward.engine.testing import ScriptedModel, tool_call
from stateward.machines import assistant, fleet, inbox, provisioner, publisher
from stateward.machines.fleets import Offline
from stateward.machines.fleets.practice import ALERT, PracticeSite
from stateward.machines.mail import Desk, MailReceived, read_mail
from stateward.machines.mail.demo import SAMPLES
from stateward.machines.provisioning import HttpCloud, Reading, UsageReported
from stateward.machines.provisioning.practice import PracticeCloud
from stateward.machines.publishing import Mastodon, Post, PostedByHand, Webhook
from stateward.machines.publishing.practice import STATUSES, PracticePlatform
from tests.support.temporal import ask

pytestmark = pytest.mark.temporal


def paths(outcome):
    """A state that polls is entered as often as time allows, so a loop counts once."""
    return (
        outcome.status,
        outcome.degraded,
        list(dict.fromkeys(outcome.path)),
        [*map(paths, outcome.children)],
    )


def exact(outcome):
    return outcome.status, outcome.degraded, outcome.path, [*map(exact, outcome.children)]


def test_the_assistant_retries_asks_for_approval_and_chats_on(both):
    def scene(make):
        paid = []

        @tool(approval=lambda args: args.amount > 100)
        async def refund(amount: float) -> str:
            """Pay back."""
            paid.append(amount)
            return "paid"

        calls = [tool_call(refund, amount=amount) for amount in (5, 250, 900)]
        model = ScriptedModel(Failure("transient", "busy"), calls, "Two of three.", "Goodbye.")
        agent = make(assistant(model, tools=[refund], retry=Retry(wait=0.01)))
        first, second = agent.run(UserQueryReceived(content="Refund them"), id="chat").pending
        agent.send("chat", Approve(call=first.id), actor="ana")
        answer = agent.send("chat", Reject(call=second.id, reason="too much")).event.content
        last = agent.send("chat", UserQueryReceived(content="Thanks"))
        return paid, answer, last.event.content, last.usage, [m.content for m in model.requests[-1].messages]

    assert both(scene, exact)[:3] == ([5, 250], "Two of three.", "Goodbye.")


@pytest.mark.slow
def test_the_inbox_drafts_waits_for_approval_and_writes_one_reply(both, tmp_path_factory):
    def scene(make):
        outbox = tmp_path_factory.mktemp("outbox")
        agent = make(inbox(), deps=Desk(articles=SAMPLES / "articles", outbox=outbox))
        mails = list(read_mail(SAMPLES / "mail"))
        for n, mail in enumerate(mails):
            agent.run(MailReceived(mail=mail), id=f"mail-{n}")
        agent.send("mail-0", Approve(), actor="ana")
        agent.run(MailReceived(mail=mails[0]), id="copy")
        return len(list(outbox.rglob("*.eml")))

    assert both(scene, exact) == 1


@pytest.mark.slow
def test_the_provisioner_leaves_a_region_that_fails(both):
    def scene(make):
        with PracticeCloud("eu", "us") as cloud:
            cloud.fail("POST /eu/servers", 500)
            machine = provisioner(retry=Retry(wait=0.01), boot=0.06, notify=lambda notice: None)
            agent, now = make(machine, deps=HttpCloud(cloud.url, client=cloud.client())), datetime.now(UTC)
            rising = (Reading(time=now - timedelta(minutes=15 * n), load=100 - 10 * n) for n in range(4))
            outcome = agent.run(UsageReported(readings=tuple(rising)), id="review")
            return outcome.status, outcome.event.region

    assert both(scene, paths) == ("done", "us")


@pytest.mark.slow
def test_the_publisher_reads_the_feed_after_a_lost_reply_and_escalates_when_all_fails(both):
    def scene(make):
        with PracticePlatform() as social, PracticePlatform() as blog:
            client = social.client()
            outlets = {
                "mastodon": Mastodon(social.url, token=social.token, client=client),
                "webhook": Webhook(f"{blog.url}/hook", feed=f"{blog.url}/feed", client=client),
            }
            agent = make(publisher(retry=Retry(wait=0.01), lag=0.1, notify=lambda notice: None), deps=outlets)
            social.drop(STATUSES)
            agent.run(Post(text="First"), id="lost")
            shown = len(social.shown())
            social.silent = blog.silent = True
            return (
                shown,
                agent.run(Post(text="Second"), id="stuck").status,
                agent.send("stuck", PostedByHand()).status,
            )

    assert both(scene, paths) == (1, "waiting", "done")


@pytest.mark.slow
def test_the_fleet_alerts_then_power_cycles_and_ignores_readings_that_come_again(both):
    def scene(make):
        with PracticeSite() as site:
            site.fail(ALERT, 503, times=1)
            agent = make(fleet(retry=Retry(wait=0.01)), deps=site.webhooks())
            for n in (*range(6), 0):
                reading = Offline(device="pump", at=datetime(2024, 3, 1, 9, 5 * n, tzinfo=UTC))
                agent.send("pump", reading, key=str(n), start=True)
            return [body["action"] for body in site.done]

    assert len(set(both(scene, exact))) > 1


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_an_assistant_run_of_200_tool_turns_and_200_kb_of_context_finishes_in_small_histories(cluster):
    @tool
    async def read(page: int) -> str:
        """Read a page."""
        return f"page {page} " + "lorem ipsum " * 90

    model = ScriptedModel(*(tool_call(read, page=n) for n in range(200)), "Read it all.")
    agent = cluster(assistant(model, tools=[read], rounds=200, chat=False))
    outcome = agent.run(UserQueryReceived(content="Read the book. " * 1_000), id="long")
    assert (outcome.status, outcome.event.content, outcome.usage.calls) == ("done", "Read it all.", 201)
    assert sum(len(message.content) for message in model.requests[-1].messages) > 200_000

    histories, execution = [], ask(agent, lambda client: client.get_workflow_handle("long").describe()).run_id
    while execution:
        histories.append(events := cluster.history(agent, "long", execution).events)
        execution = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    assert len(histories) > 1 and all(len(events) < 2_100 for events in histories)
    assert all(sum(event.ByteSize() for event in events) < 1_500_000 for events in histories)
    assert not any(b"lorem ipsum" in event.SerializeToString() for events in histories for event in events)
