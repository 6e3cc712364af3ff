"""What each demo tells is what happened in it."""

from importlib import metadata

import pytest

from stateward.engine import Outcome
from tests.machines.mail.messages import text_of


def play(name, folder):
    """A demo's sentences, and its outcomes."""
    items = list(metadata.entry_points(group="stateward.demos")[name].load()(folder))
    return ([item for item in items if isinstance(item, kind)] for kind in (str, Outcome))


def test_the_outage_is_retried_degraded_and_escalated_without_ordering_twice(tmp_path):
    said, (blip, down, lost) = play("outage", tmp_path)
    assert (blip.path.count("provision"), blip.event.region, blip.degraded) == (3, "eu", False)
    assert (down.event.region, down.degraded) == ("us", True)
    assert lost.path == ["provision", "ask_operator", "done"]
    assert "(eu no reply, pages 201)" in said[2]


@pytest.mark.slow
def test_the_inbox_writes_the_reply_that_it_tells_of(tmp_path):
    said, (faulty, approved) = play("inbox", tmp_path)
    [reply] = (tmp_path / "outbox").iterdir()
    assert "Rooftop Bees" in text_of(reply.read_bytes())
    assert "auto-reply" in said[2] and str(reply) in said[3]
    assert (approved.state, approved.degraded) == ("answered", True)
    assert (faulty.path.count("draft"), faulty.path[-2:]) == (3, ["propose_times", "review"])


def test_the_fleet_says_what_the_site_received(tmp_path):
    said, _ = play("fleet", tmp_path)
    assert said[1].endswith("alert 3x, power_cycle 7x, call_technician 1x.")
    assert said[2].endswith("nothing is sent.")
    assert said[3].endswith("alert 3x, power_cycle 1x, call_technician 1x.")


@pytest.mark.slow
def test_the_provisioner_pauses_a_region_and_returns_to_it(tmp_path):
    said, _ = play("provisioner", tmp_path)
    assert "+1 in eu" in said[3]
    assert "eu is degraded; eu is back" in said[-1]


def test_the_publisher_shows_each_post_at_most_once(tmp_path):
    said, _ = play("publisher", tmp_path)
    assert [line.count("1x") for line in said] == [1, 1, 1, 0, 0]
