from stateward.machines.mail.demo import demo
from tests.machines.mail.letters import text_of


def test_the_demo_writes_the_reply_that_it_tells_of(tmp_path):
    *told, outcome = demo(tmp_path)
    [reply] = (tmp_path / "outbox").iterdir()
    assert "Rooftop Bees" in text_of(reply.read_bytes())
    said = "\n".join(map(str, told))
    assert str(reply) in said and "auto-reply" in said
    assert (outcome.state, outcome.degraded) == ("answered", True)
    [faulty] = (item for item in told if not isinstance(item, str))
    assert (faulty.path.count("draft"), faulty.path[-2:]) == (3, ["propose_times", "review"])
