"""The chat protocols, served by a process that is not the worker."""

import pytest

from stateward.engine.web import web_app
from tests.engine.web.test_front_ends import AgUi, AiSdk, paying, text
from tests.support.web import client, identify, served

pytestmark = pytest.mark.temporal


@pytest.mark.parametrize("wire", [AgUi(), AiSdk()], ids=["ag_ui", "ai_sdk"])
def test_a_query_and_its_approval_each_count_once(cluster, wire):
    machine, paid = paying()
    cluster(machine)
    with served(web_app(cluster.client(machine), identify=identify)) as url, client(url, "ana") as http:
        first, again = (
            wire.waits(http.post(wire.path, json=wire.body(wire.message("Pay")))) for _ in range(2)
        )
        assert first == again
        assert [text(http.post(wire.path, json=wire.approval(*first))) for _ in range(2)] == [
            "Done.",
            "Done.",
        ]
    assert paid == [5]
