from stateward.engine import Outcome
from stateward.machines.outage import demo


def test_the_demo_retries_degrades_and_escalates_without_ordering_twice(tmp_path):
    told = list(demo(tmp_path))
    blip, down, lost = (item for item in told if isinstance(item, Outcome))
    assert (blip.path.count("provision"), blip.event.region, blip.degraded) == (3, "eu", False)
    assert (down.event.region, down.degraded) == ("us", True)
    assert lost.path == ["provision", "ask_operator", "done"]
    assert "(eu no reply, pages 201)" in " ".join(item for item in told if isinstance(item, str))
