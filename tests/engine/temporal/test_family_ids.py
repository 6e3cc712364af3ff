import pytest

from tests.engine.runtime.test_family_ids import family
from tests.support.kit import Answer

pytestmark = pytest.mark.temporal


def test_a_grandchild_knows_its_parent_and_root(cluster):
    seen = []
    agent = cluster(family(seen))
    agent.run(id="r")
    agent.send("r", Answer())
    assert seen == [("r/1.0/1.0", "r/1.0", "r")] * 2
