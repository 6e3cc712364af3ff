import contextlib
import secrets
import shutil

import pytest
from anyio.from_thread import start_blocking_portal

from stateward.engine import Agent
from stateward.engine.temporal import TemporalAgent
from tests.support.temporal import Server, ask


@pytest.fixture(scope="session")
def program():
    if shutil.which("temporal") is None:
        pytest.skip("the temporal program is not on PATH")


@pytest.fixture(scope="session")
def server(program, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal"), prompt=True) as running:
        yield running


class Cluster:
    """Agents on one store and one task queue. Workflows that a test leaves open are ended, to free their ids."""

    def __init__(self, server, folder, stack):
        self.server, self.folder, self.stack = server, folder, stack
        self.store, self.queue = folder / "runs.db", secrets.token_hex(4)

    def client(self, machine, **options):
        options = {"store": self.store, "queue": self.queue, **options}
        agent = self.stack.enter_context(TemporalAgent(machine, self.server.address, **options))
        self.stack.callback(self._terminate, agent)
        return agent

    @contextlib.contextmanager
    def serving(self, machine, *, backend="trio", concurrency=1_000, grace=1, **options):
        options = {"store": self.store, "queue": self.queue, **options}
        agent = TemporalAgent(machine, self.server.address, **options)
        self.stack.callback(self._terminate, agent)
        serving = agent.serving(concurrency=concurrency, grace=grace)
        with start_blocking_portal(backend) as portal, agent, portal.wrap_async_context_manager(serving):
            yield agent

    def __call__(self, machine, **options):
        """An agent that is its own worker until the test ends."""
        return self.stack.enter_context(self.serving(machine, **options))

    def history(self, agent, id, execution=None):
        return ask(agent, lambda client: client.get_workflow_handle(id, run_id=execution).fetch_history())

    def _terminate(self, agent):
        for run in agent.runs(children=True):
            with contextlib.suppress(Exception):
                ask(agent, lambda client, run=run: client.get_workflow_handle(run.id).terminate())


@pytest.fixture
def cluster(server, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(server, tmp_path, stack)


_SAME = ("seq", "kind", "type", "source", "target", "row", "origin", "cause", "actor", "key", "metadata")


def story(outcome):
    """All of a run and its children that does not depend on the clock."""
    steps = [
        [getattr(record, name) for name in _SAME]
        + [record.data.get(name) for name in ("kind", "code", "key")]
        for record in outcome.records
    ]
    return (
        outcome.status,
        outcome.state,
        outcome.degraded,
        steps,
        [story(child) for child in outcome.children],
    )


@pytest.fixture
def both(cluster, tmp_path):
    """Plays a scene with a local agent and then on Temporal, and requires the same journals and results."""

    def play(scene, tell=story):
        def local(machine, **options):
            return cluster.stack.enter_context(Agent(machine, store=tmp_path / "local.db", **options))

        def told(make):
            agents = []
            result = scene(lambda *args, **options: agents.append(make(*args, **options)) or agents[-1])
            return result, {run.id: tell(run) for run in agents[-1].runs()}

        here, there = told(local), told(cluster)
        assert there == here
        return there[0]

    return play
