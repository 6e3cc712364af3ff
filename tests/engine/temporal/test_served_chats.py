"""The web app in front of a `TemporalAgent`."""

import anyio
import pytest

from stateward.engine.web import web_app
from tests.engine.web.test_mcp import YES, connected, say, text
from tests.support.desk import desk, paid
from tests.support.web import identify, served

pytestmark = pytest.mark.temporal


def test_a_chat_is_started_approved_and_repeated_over_mcp(cluster, tmp_path):
    machine = desk(tmp_path, store=None).machine
    cluster(machine)
    agent = cluster.client(machine)
    agent.redeliver()  # a blocking call binds it to its own loop, and not to the server's

    async def call(url, name, message, **more):
        async with connected(url, name, answer=lambda form: YES) as client:
            return await say(client, message, **more)

    with served(web_app(agent, identify=identify)) as url:
        for _ in range(2):
            result = anyio.run(lambda: call(url, "ana", "refund 40 50", chat_id="served", request_id="1"))
            assert text(result) == "Refunded 40. | Refunded 50."
        assert anyio.run(lambda: call(url, "ben", "hello", chat_id="served")).is_error
    assert paid(tmp_path) == [40, 50]
