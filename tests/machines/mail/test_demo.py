from stateward.machines.mail.demo import demo
from tests.machines.mail.letters import text_of


def test_the_demo_writes_the_reply_that_it_tells_of(tmp_path):
    *told, outcome = demo(tmp_path)
    [reply] = (tmp_path / "outbox").iterdir()
    assert "Rooftop Bees" in text_of(reply.read_bytes())
    assert any(str(reply) in line for line in told) and any("auto-reply" in line for line in told)
    assert (outcome.state, outcome.degraded) == ("answered", True)
